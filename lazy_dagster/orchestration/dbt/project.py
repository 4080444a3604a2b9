"""A dbt project on disk: its profile, and how to start dbt on it without sharing any file."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jinja2
import yaml

from lazy_dagster._extras import require_extra

PROJECT_KEY = "lazy_dagster/dbt_project"
Folder = str | os.PathLike[str]
_SHOWN_CHARACTERS = 4000


class DbtError(RuntimeError):
    """dbt could not be started on a project, or gave no results."""


class Project:
    """The project in `folder`, with one `target` of its profile, by default the profile's own.

    With no profiles.yml anywhere, the target is DuckDB in memory.
    """

    def __init__(self, folder: Folder, target: str | None = None) -> None:
        self.folder = Path(folder).resolve()
        if not (self.folder / "dbt_project.yml").is_file():
            raise DbtError(f"{self.folder} has no dbt_project.yml. Give the dbt project's folder.")
        require_extra("A dbt project", "dbt", "dagster_dbt", "dbt.adapters.duckdb", error=DbtError)
        self.settings = _read(self.folder / "dbt_project.yml")
        self.packages = self.folder / self.settings.get("packages-install-path", "dbt_packages")
        self.profile = _render(self.settings.get("profile", "default"))
        self.target, self.output = self._output(target)

    @property
    def warehouse(self) -> Path | None:
        """The DuckDB file that the profile keeps between builds, if it names one."""
        path = _render(self.output.get("path", ":memory:"))
        if path.startswith(("md:", "motherduck:")) or "://" in path:
            raise DbtError(f"{self.folder}: target {self.target!r} needs a local DuckDB file.")
        return None if path == ":memory:" else self.folder / Path(path).expanduser()

    def private_database(self, scratch: Path) -> Path:
        """A file for one build alone. DuckDB names a database after its file, so that is kept."""
        return scratch / (self.warehouse.name if self.warehouse else "memory.duckdb")

    def invoke(self, arguments: list[str], scratch: Path, database: Path) -> str:
        """Run a dbt command, with its target folder and logs in `scratch`, and give its output."""
        output = {**self.output, "path": str(database)}
        profile = {self.profile: {"target": self.target, "outputs": {self.target: output}}}
        (scratch / "profiles.yml").write_text(yaml.safe_dump(profile), encoding="utf-8")
        environment = os.environ | {
            "DBT_PROJECT_DIR": str(self.folder),
            "DBT_PROFILES_DIR": str(scratch),
            "DBT_TARGET": self.target,
            "DBT_TARGET_PATH": str(scratch),
            "DBT_LOG_PATH": str(scratch),
            "DBT_LOG_LEVEL_FILE": "none",
            "DBT_USE_COLORS": "false",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
            "DO_NOT_TRACK": "1",
        }
        # This interpreter's dbt, whatever is on PATH. -P keeps the project's folders unimportable.
        finished = subprocess.run(
            [sys.executable, "-P", "-c", "from dbt.cli.main import cli; cli()", *arguments],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        # 1 means that a model or a test failed, and the results have the details.
        if finished.returncode and not (finished.returncode == 1 and run_results(scratch)):
            raise DbtError(
                f"dbt {arguments[0]} failed on {self.folder} with exit code {finished.returncode}:"
                f"\n{finished.stdout[-_SHOWN_CHARACTERS:]}"
            )
        return finished.stdout

    def _output(self, target: str | None) -> tuple[str, dict[str, Any]]:
        places = [os.environ.get("DBT_PROFILES_DIR"), self.folder, Path.home() / ".dbt"]
        files = (Path(place, "profiles.yml") for place in places if place)
        if not (file := next((file for file in files if file.is_file()), None)):
            return target or "default", {"type": "duckdb"}
        profile = _read(file).get(self.profile, {})
        target = target or os.environ.get("DBT_TARGET") or _render(profile.get("target", "default"))
        output = profile.get("outputs", {}).get(target, {})
        if output.get("type") != "duckdb":
            raise DbtError(
                f"{file} has no target {target!r} of type duckdb in profile {self.profile!r}. Add "
                "one, and name it with target=."
            )
        return target, output


def run_results(scratch: Path) -> list[dict[str, Any]]:
    """What dbt reported for each node that it ran there."""
    file = scratch / "run_results.json"
    return json.loads(file.read_bytes())["results"] if file.exists() else []


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(file.read_bytes()) or {})
    except yaml.YAMLError as error:
        raise DbtError(f"{file} is not valid YAML: {error}") from None


def _render(setting: str) -> str:
    """A setting as dbt reads it. The rest of the profile is left for dbt to render."""

    def env_var(name: str, default: str | None = None) -> str:
        if (value := os.environ.get(name, default)) is None:
            raise DbtError(f"the dbt project reads the environment variable {name}. Set it.")
        return value

    return str(jinja2.Template(setting).render(env_var=env_var))
