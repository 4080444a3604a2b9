"""A new user's first minutes: install into a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


def run(*command, cwd, **more):
    inherited = ("LAZY_DAGSTER_", "PYTHON", "PYTEST_", "VIRTUAL_ENV", "DAGSTER_HOME", "GIT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    done = subprocess.run(command, cwd=cwd, env=env | more, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def uv(*arguments, cwd):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return run("uv", "--quiet", *arguments, cwd=cwd, PATH=path)


@pytest.fixture
def source(tmp_path):
    """What a clone would hold if the working tree were committed."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "lazy_dagster", copy / "lazy_dagster")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(source):
    uv("build", "--out-dir", source.parent / "dist", cwd=source)
    return str(next(source.parent.glob("dist/*.whl")))


def git_url(source):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *author, "commit", "--quiet", "--no-gpg-sign", "--message", "All", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_starter_runs_passes_its_test_and_loads_in_dagster(package, source, tmp_path):
    programs, shop = tmp_path / "venv/bin", tmp_path / "shop"
    install = ("pip", "install", "--python", programs / "python", "-c", ROOT / "constraints.txt")
    uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    uv(*install, package(source), cwd=tmp_path)
    command = programs / "lazy-dagster"

    run(command, "init", "shop", cwd=tmp_path)
    run(command, "run", "sales", "--from", "2025-01-01", "--to", "2025-01-03", cwd=shop)
    assert (
        run(command, "sql", "select count(*) n from sales.note", "-f", "csv", cwd=shop) == "n\n3\n"
    )

    uv(*install, "--editable", ".", "pytest", cwd=shop)
    assert "2 passed" in run(programs / "pytest", cwd=shop)
    dagster = {"cwd": shop, "DAGSTER_HOME": str(shop)}
    run(programs / "dagster", "definitions", "validate", "-w", "workspace.yaml", **dagster)
    materialise = ("asset", "materialize", "-m", "pipeline.definitions", "--select", "sales/orders")
    run(programs / "dagster", *materialise, "--partition", "2025-02-01", **dagster)
    assert "20 rows" in run(command, "show", "sales/orders", "2025-02-01", cwd=shop)
    where = run(programs / "python", "-c", "import lazy_dagster as l; print(l.__file__)", cwd=shop)
    assert where.startswith(str(programs.parent))
