"""The tutorial's commands print what it says they do, in the project that it builds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, parse


def follow(project):
    """Do as a reader does. Code goes into its file; `sh` blocks install or serve, and are left."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("LAZY_DAGSTER_", "DAGSTER_"))}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "COLUMNS": "120"}

    def shell(command):
        done = subprocess.run(command, shell=True, cwd=project, env=env, capture_output=True)
        return (done.stdout + done.stderr).decode()

    shell("lazy-dagster init .")
    for block in parse(ROOT / "docs/tutorial.md"):
        if block.info == "python":
            with (project / "pipeline/payouts.py").open("a") as module:
                module.write(block.content)
        elif block.info == "py":
            (project / "pipeline/definitions.py").write_text(block.content)
        elif block.info == "console":
            for exchange in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                command, *promised = exchange.splitlines()
                yield command, promised, shell(command)


def pattern(line):
    """Any run of spaces stands for another, and `...` for anything."""
    return r"\s*".join(".*" if word == "..." else re.escape(word) for word in line.split())


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path):
    for command, promised, printed in follow(tmp_path):
        for line in promised:
            assert re.search(rf"^{pattern(line)}\s*$", printed, re.MULTILINE), (command, printed)
    assert (tmp_path / "ledger.txt").read_text() == "2025-01-02 2800\n"
