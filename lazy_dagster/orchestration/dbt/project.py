"""A dbt project on disk: its profile, and how to start dbt on it without sharing any file."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import yaml

from lazy_dagster._extras import require_extra
from lazy_dagster.orchestration.dbt.dry_run import NOT_A_FILE
from lazy_dagster.registry.secrets import mask_secrets, remember_secret

PROJECT_KEY = "lazy_dagster/dbt_project"
SETTINGS_KEY = "lazy_dagster/dbt_settings"
"""Holds the `Project` itself. Dagster does not store an object, so its vars stay out of sight."""
Folder = str | os.PathLike[str]
Vars = Mapping[str, Any]
_SHOWN_CHARACTERS = 4000
# dbt reads each of its options from two variables, in this order.
_PREFIXES = ("DBT_ENGINE_", "DBT_")


class DbtError(RuntimeError):
    """dbt could not be started on a project, or gave no results."""

    def __init__(self, message: str) -> None:
        super().__init__(mask_secrets(message))


class Project:
    """The project in `folder`, with one `target` of its profile, by default the profile's own.

    With no profiles.yml anywhere, the target is DuckDB in memory. Every dbt command gets `vars`.
    """

    def __init__(self, folder: Folder, target: str | None = None, vars: Vars | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.vars_yaml = _as_yaml(vars or {})
        self.vars = dict(vars or {})
        if not (self.folder / "dbt_project.yml").is_file():
            raise DbtError(f"{self.folder} has no dbt_project.yml. Give the dbt project's folder.")
        require_extra("A dbt project", "dbt", "dagster_dbt", "dbt.adapters.duckdb", error=DbtError)
        self.settings = _read(self.folder / "dbt_project.yml")
        self.packages = self.folder / self.settings.get("packages-install-path", "dbt_packages")
        self.profile = _option("PROFILE") or self._render(self.settings.get("profile", "default"))
        self.target, self.output = self._output(target)
        self._remember_secrets(self.output, "password|secret|token|key")
        # A var such as `sort_key` names a column.
        self._remember_secrets(self.vars, "password|secret|token|(api|access|private)_?key")

    @property
    def warehouse(self) -> Path | None:
        """The DuckDB file that the profile keeps between builds, if it names one."""
        path = self._render(self.output.get("path", ":memory:"))
        if NOT_A_FILE.match(path):
            raise DbtError(f"{self.folder}: target {self.target!r} needs a local DuckDB file.")
        return None if path == ":memory:" else self.folder / Path(path).expanduser()

    @property
    def transient_databases(self) -> set[str]:
        """The names of the profile's databases that do not outlive a build."""
        attached = (each for each in self.output.get("attach") or () if isinstance(each, dict))
        in_memory = (each for each in attached if self._render(each.get("path", "")) == ":memory:")
        names = {self._render(each.get("alias", "memory")) for each in in_memory}
        return names if self.warehouse else names | {"memory"}

    def private_database(self, scratch: Path) -> Path:
        """A file for one build alone. DuckDB names a database after its file, so that is kept."""
        return scratch / (self.warehouse.name if self.warehouse else "memory.duckdb")

    def invoke(self, arguments: list[str], scratch: Path, database: Path, dry: bool = False) -> str:
        """Run a dbt command, with its target folder and logs in `scratch`, and give its output.

        The SQL of a `dry` run writes nothing outside the folder of `database`.
        """
        output = {**self.output, "path": str(database)}
        profile = {self.profile: {"target": self.target, "outputs": {self.target: output}}}
        (scratch / "profiles.yml").write_text(yaml.safe_dump(profile), encoding="utf-8")
        options = {
            "PROJECT_DIR": str(self.folder),
            "PROFILES_DIR": str(scratch),
            "PROFILE": self.profile,
            "TARGET": self.target,
            "TARGET_PATH": str(scratch),
            "WRITE_JSON": "true",
            "LOG_PATH": str(scratch),
            "LOG_LEVEL_FILE": "none",
            "USE_COLORS": "false",
            "SEND_ANONYMOUS_USAGE_STATS": "false",
            # With these, tests would pass on a part of the rows, and that part would be published.
            "EMPTY": "false",
            "SAMPLE": "",
            "FULL_REFRESH": "false",  # It would drop rows in every build, even in a restatement.
        }
        environment = os.environ | {"DO_NOT_TRACK": "1"}
        program = ["-c", "from dbt.cli.main import cli; cli()"]
        if dry:
            options |= {"UPLOAD_TO_ARTIFACTS_INGEST_API": "false"}
            program = [str(Path(__file__).with_name("dry_run.py")), str(database)]
        for prefix in _PREFIXES:
            environment |= {prefix + name: value for name, value in options.items()}
        if self.vars:
            arguments = [*arguments, "--vars", self.vars_yaml]
        # This interpreter's dbt, whatever is on PATH. -P keeps the project's folders unimportable.
        finished = subprocess.run(
            [sys.executable, "-P", *program, *arguments],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        printed = mask_secrets(finished.stdout)
        # 1 means that a model or a test failed, and the results have the details.
        if finished.returncode and not (finished.returncode == 1 and run_results(scratch)):
            raise DbtError(
                f"dbt {arguments[0]} failed on {self.folder} with exit code {finished.returncode}:"
                f"\n{printed[-_SHOWN_CHARACTERS:]}"
            )
        return printed

    def _output(self, target: str | None) -> tuple[str, dict[str, Any]]:
        places = [_option("PROFILES_DIR"), self.folder, Path.home() / ".dbt"]
        files = (Path(place, "profiles.yml") for place in places if place)
        if not (file := next((file for file in files if file.is_file()), None)):
            return target or "default", {"type": "duckdb"}
        profile = _read(file).get(self.profile, {})
        target = target or _option("TARGET") or self._render(profile.get("target", "default"))
        output = profile.get("outputs", {}).get(target, {})
        if output.get("type") != "duckdb":
            raise DbtError(
                f"{file} has no target {target!r} of type duckdb in profile {self.profile!r}. Add "
                "one, and name it with target=."
            )
        return target, output

    def _remember_secrets(self, setting: object, secret_names: str, name: str = "") -> None:
        """dbt and DuckDB quote settings in their errors."""
        if isinstance(setting, dict):
            for key, value in setting.items():
                self._remember_secrets(value, secret_names, str(key))
        elif isinstance(setting, list):
            for value in setting:
                self._remember_secrets(value, secret_names, name)
        elif isinstance(setting, str) and re.search(secret_names, name, re.IGNORECASE):
            with suppress(DbtError, jinja2.TemplateError):  # dbt reports what it cannot render.
                remember_secret(self._render(setting))

    def _render(self, setting: str) -> str:
        """A setting as dbt reads it. The rest of the profile is left for dbt to render."""

        def env_var(name: str, default: str | None = None) -> str:
            if (value := os.environ.get(name, default)) is None:
                raise DbtError(f"the dbt project reads the environment variable {name}. Set it.")
            return value

        def var(name: str, default: object = "") -> object:
            return self.vars.get(name, default)

        jinja = jinja2.Environment()
        jinja.filters |= dict.fromkeys(("as_text", "as_native"), str)
        return jinja.from_string(setting).render(env_var=env_var, var=var)


def run_results(scratch: Path) -> list[dict[str, Any]]:
    """What dbt reported for each node that it ran there."""
    file = scratch / "run_results.json"
    return json.loads(file.read_bytes())["results"] if file.exists() else []


def _option(name: str) -> str | None:
    return next(filter(None, (os.environ.get(prefix + name) for prefix in _PREFIXES)), None)


def _as_yaml(vars: Vars) -> str:
    if not isinstance(vars, Mapping) or not all(isinstance(name, str) for name in vars):
        raise DbtError("dbt's vars must be a mapping from names to values.")
    try:
        return str(yaml.safe_dump(dict(vars)))
    except yaml.representer.RepresenterError as error:
        raise DbtError(
            f"dbt's vars hold a value of type {type(error.args[1]).__name__}. Give text, numbers, "
            "dates, lists and dicts. dbt reads an environment variable with env_var()."
        ) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:  # An error in a stream quotes no line, so no password.
            return dict(yaml.safe_load(stream) or {})
    except yaml.YAMLError as error:
        raise DbtError(f"{file} is not valid YAML: {error}") from None
