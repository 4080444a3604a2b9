"""Import the user's code: a module, a file, or the code locations of a `workspace.yaml`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from lazy_dagster.cli.errors import CliError
from lazy_dagster.plan import PlanError

_FIELDS = {
    "python_module": "module_name",
    "python_package": "package_name",
    "python_file": "relative_path",
}


def find_workspace() -> Path | None:
    """The nearest `workspace.yaml`, here or above."""
    files = (folder / "workspace.yaml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next(filter(Path.is_file, files), None)


def load(source: str, folder: Path) -> ModuleType:
    """Import a module or a `.py` file, relative to `folder`.

    A file gets the name that `import` would give it, since a step's fingerprint and the identity
    of its classes must not depend on how the plan was named.
    """
    file = (folder / source).resolve() if source.endswith(".py") else None
    roots = [folder]
    if file:
        if not file.is_file():
            raise CliError(f"There is no file {file}.")
        root = next(up for up in file.parents if not (up / "__init__.py").is_file())
        source = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        roots.insert(0, root)
    sys.path[:0] = map(str, roots)
    with users_code(f"Importing {source}"):
        try:
            module = import_module(source)
        except ModuleNotFoundError as error:
            if f"{source}.".startswith(f"{error.name}."):
                raise CliError(f"There is no module {source!r} here or installed.") from None
            raise
    if file and not os.path.samefile(module.__file__ or folder, file):
        raise CliError(f"{file} has the name of another module, {source!r}. Rename the file.")
    return module


def code_locations(workspace: Path) -> Iterator[tuple[ModuleType, str | None]]:
    """Each module that the workspace loads, with its `attribute` if it names one."""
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
            yield load(source, folder), terms.get("attribute")


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """What it prints stays out of our output, and what it raises keeps its traceback."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (CliError, PlanError):
        raise
    except (Exception, SystemExit) as error:
        raise CliError(f"{doing} failed: {type(error).__name__}: {error}") from error
