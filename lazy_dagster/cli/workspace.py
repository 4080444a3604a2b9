"""Where the code locations are: in a `workspace.yaml`, a `dg` project or a `dg` workspace."""

import os
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

from lazy_dagster.cli import dg_projects
from lazy_dagster.cli.errors import CliError
from lazy_dagster.registry.backends.location import absolute

_YAML = "workspace.yaml"
_FIELDS = {
    "python_module": "module_name",
    "python_package": "package_name",
    "python_file": "relative_path",
}


class CodeLocation(NamedTuple):
    """A module or file, the folder to import it from, and the attribute if one is named."""

    source: str
    folder: Path
    attribute: str | None = None

    def is_in(self, project: dg_projects.DgProject) -> bool:
        is_module = f"{self.source}.".startswith(f"{project.root_module}.")
        return is_module or (self.folder / self.source).resolve().is_relative_to(project.folder)


def find_workspace() -> Path | None:
    """The nearest `workspace.yaml`, unless `dg`'s file is nearer and has projects of its own."""
    here = Path.cwd()
    listing = next(filter(Path.is_file, (up / _YAML for up in (here, *here.parents))), None)
    config = dg_projects.find_config(here)
    if not (listing and config):
        return listing or config
    if listing.is_relative_to(config.parent):
        return listing
    projects = dg_projects.listed_in(config)
    is_listed = any(each.is_in(p) for each in code_locations(listing) for p in projects)
    return listing if is_listed else config


def dg_folder() -> Path | None:
    """The folder that `dg dev` works in, if the workspace is `dg`'s."""
    config = dg_projects.find_config(Path.cwd())
    return config.parent if config and config == find_workspace() else None


def load_env_file() -> None:
    """Set the unset variables from a `dg` project's `.env`, which may name its registry or key."""
    if not (folder := dg_folder()) or not (file := folder / ".env").is_file():
        return
    from dotenv import dotenv_values

    with chdir(folder):
        for name, value in dotenv_values(file).items():
            if value is not None and name not in os.environ:
                is_path = value and name == "LAZY_DAGSTER_HOME"
                os.environ[name] = absolute(value) if is_path else value


def code_locations(workspace: Path) -> Iterator[CodeLocation]:
    if workspace.name != _YAML:
        yield from (
            CodeLocation(p.target_module, p.folder) for p in dg_projects.listed_in(workspace)
        )
        return
    import yaml

    with workspace.open("rb") as file:
        content = yaml.safe_load(file)
    entries = content.get("load_from") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise CliError(f"{workspace} needs a list of code locations under load_from.")
    for entry in entries:
        for kind in entry.keys() & _FIELDS:
            field = _FIELDS[kind]
            terms: Any = entry[kind] if isinstance(entry[kind], dict) else {field: entry[kind]}
            if not isinstance(source := terms.get(field), str):
                raise CliError(f"{workspace}: {kind} needs a {field}.")
            folder = workspace.parent / terms.get("working_directory", ".")
            source = str(workspace.parent / source) if kind == "python_file" else source
            yield CodeLocation(source, folder, terms.get("attribute"))
