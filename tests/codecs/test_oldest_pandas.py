"""The codecs' tests again, on the oldest pandas that the package accepts."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NEEDED = ("blake3", "duckdb", "hypothesis", "polars", "pyarrow", "pydantic", "pytest")


def run(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.slow
def test_values_come_back_exactly_on_pandas_2_2(tmp_path):
    python = tmp_path / "venv/bin/python"
    pins = [f"{name}=={version(name)}" for name in (*NEEDED, "pytest-timeout")]
    run("uv", "venv", "--python", sys.executable, tmp_path / "venv")
    run("uv", "pip", "install", "--python", python, "pandas==2.2.*", *pins)
    assert run(python, "-c", "import pandas; print(pandas.__version__)").startswith("2.2.")
    run(python, "-m", "pytest", "-q", "-m", "not slow", "-p", "no:cacheprovider", "tests/codecs")
