import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from lazy_dagster.cli import main
from lazy_dagster.registry import Registry


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def hint(self, purpose):
        """The arguments of a command that it suggested."""
        line = next(line for line in self.err.splitlines() if line.startswith(f"{purpose}:"))
        return shlex.split(line.partition("lazy-dagster ")[2])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, which holds `plans.py`."""
    folder = tmp_path / "project"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("plans.py"), folder)
    monkeypatch.chdir(folder)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


@pytest.fixture
def cli(project, capsys):
    """Runs the command in this process. Like a new process, it imports the user's code afresh."""

    def run(command, *more):
        path, modules = list(sys.path), set(sys.modules)
        with pytest.raises(SystemExit) as exit:
            main([*(shlex.split(command) if isinstance(command, str) else command), *more])
        sys.path[:] = path
        for name in set(sys.modules) - modules:
            if str(project) in str(vars(sys.modules[name]).get("__file__")):
                del sys.modules[name]
        return Ran(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def home(project):
    """The registry that the command finds by default."""
    with Registry() as registry:
        yield registry


@pytest.fixture
def calls(project):
    """Gives the calls that the steps have noted since it was last asked."""

    def taken():
        file = project / "calls"
        noted = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return noted

    return taken


@pytest.fixture
def workspace(project):
    """`fx` deployed in Dagster for January 2015, and `squares` unpartitioned."""
    (project / "workspace.yaml").write_text("load_from:\n  - python_file: deployed.py\n")

    def deploy(arguments=""):
        (project / "deployed.py").write_text(
            "import dagster as dg\nimport plans\nfrom lazy_dagster import build_definitions\n"
            "days = dg.DailyPartitionsDefinition('2015-01-01', end_date='2015-02-01')\n"
            "defs = build_definitions(plans.fx, plans.squares, partitions_def={'fx': days}, "
            f"{arguments})\n"
        )

    deploy()
    return deploy
