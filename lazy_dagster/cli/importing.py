"""Import the user's code: a module or a file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

from lazy_dagster.cli import dg_projects
from lazy_dagster.cli.errors import CliError
from lazy_dagster.plan import PlanError


def load(source: str, folder: Path) -> ModuleType:
    """Import a module or a `.py` file, relative to `folder` or to the `dg` project around it.

    A file gets the name that `import` would give it, since a step's fingerprint and the identity
    of its classes must not depend on how the plan was named.
    """
    file = (folder / source).resolve() if source.endswith(".py") else None
    projects = dg_projects.around(file.parent if file else folder)
    roots = [folder, *(project.import_root for project in projects)]
    if file:
        if not file.is_file():
            raise CliError(f"There is no file {file}.")
        # The folder of a component needs no __init__.py.
        packaged = [p.import_root for p in projects if file.is_relative_to(p.package)]
        root = next(up for up in (*packaged, *file.parents) if not (up / "__init__.py").is_file())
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
