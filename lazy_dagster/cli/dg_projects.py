"""The projects that a `dg.toml`, or `[tool.dg]` in a `pyproject.toml`, describes.

These are read here because `dg`'s own package is no dependency, and is slow to import.
"""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from lazy_dagster.cli.errors import CliError


class DgProject(NamedTuple):
    """`target_module` is the one that holds its definitions."""

    folder: Path
    root_module: str
    target_module: str

    @property
    def import_root(self) -> Path:
        return self.folder / "src" if (self.folder / "src").is_dir() else self.folder

    @property
    def package(self) -> Path:
        return self.import_root.joinpath(*self.root_module.split("."))


def find_config(start: Path) -> Path | None:
    """The file of the nearest `dg` project or workspace, in this folder or above."""
    return next(filter(None, map(_config_in, (start, *start.parents))), None)


def around(start: Path) -> list[DgProject]:
    """The project that this folder is in, or else those of the `dg` workspace that it is in."""
    return listed_in(config) if (config := find_config(start)) else []


def listed_in(config: Path) -> list[DgProject]:
    """The file's own project, or those of its workspace."""
    settings = _settings(config)
    if settings.get("directory_type") != "workspace":
        return [_project(config)]
    projects = []
    for entry in settings.get("workspace", {}).get("projects", ()):
        folder = (config.parent / entry.get("path", "")).resolve()
        if not (file := _config_in(folder)):
            raise CliError(f"{config} lists {folder}, which is no dg project.")
        projects.append(_project(file))
    return projects


def _project(config: Path) -> DgProject:
    settings = _settings(config).get("project", {})
    if not isinstance(root := settings.get("root_module"), str):
        raise CliError(f"{config} needs a root_module in its dg project's settings.")
    target = settings.get("code_location_target_module", f"{root}.definitions")
    return DgProject(config.parent, root, target)


def _config_in(folder: Path) -> Path | None:
    files = filter(Path.is_file, (folder / "dg.toml", folder / "pyproject.toml"))
    return next((file for file in files if "directory_type" in _settings(file)), None)


def _settings(file: Path) -> dict[str, Any]:
    content = file.read_bytes()
    if b"directory_type" not in content:  # A file that is not dg's need not be valid.
        return {}
    try:
        settings = tomllib.loads(content.decode())
    except ValueError as error:
        raise CliError(f"{file} is not valid TOML: {error}") from None
    return settings if file.name == "dg.toml" else settings.get("tool", {}).get("dg", {})
