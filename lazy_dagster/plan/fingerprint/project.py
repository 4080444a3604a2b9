"""Where the project's own code ends and its libraries begin."""

import importlib.metadata
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from lazy_dagster.plan.fingerprint.names import PACKAGE

# These stay libraries even when one of their functions is itself the step.
_LIBRARIES = frozenset(
    {PACKAGE, "anthropic", "dagster", "duckdb", "numpy", "pandas", "polars", "pyarrow", "pydantic"}
)
SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_ABSOLUTE_PATH = re.compile(r"(?<![\w:/.<])/[\w.]|:///")
_REQUIRES_PACKAGE = re.compile(rb"^Requires-Dist: lazy[-_.]dagster(?![\w.-])", re.I | re.M)


class Project:
    """The code that belongs with one step.

    That is all code that is not installed, such as a checkout, an editable install or a notebook.
    A deployed project is installed, so the step's own package belongs too, and so does any package
    that depends on lazy-dagster.
    """

    def __init__(self, target: Any) -> None:
        self._home = _home(target)
        self._package = _name(self._home).partition(".")[0]
        self.key = id(self._home)

    def owns(self, namespace: dict[str, Any]) -> bool:
        """Whether the module with these globals is the project's."""
        return self._owns(_name(namespace), namespace.get("__file__"))

    def owns_function(self, fn: FunctionType) -> bool:
        """Whether the project wrote this code, whatever name a decorator has given it."""
        return self.owns(fn.__globals__)

    def owns_class(self, cls: type) -> bool:
        """Whether the project defined this class."""
        name = str(cls.__module__)
        if name == "types" and hasattr(cls, "__dataclass_fields__"):  # From `make_dataclass`.
            return True
        module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
        return self.owns(vars(module)) if module else self._owns(name, None)

    def owns_package(self, name: str) -> bool:
        """Whether a top-level package is the project's, found without importing it."""
        if name in sys.modules:
            return self.owns(vars(sys.modules[name]))
        spec = importlib.util.find_spec(name)
        return spec is not None and self._owns(name, spec.origin)

    def relative(self, path: PurePath) -> tuple[bool, str]:
        """Whether a path is inside the project's folder, and how to get there from that folder."""
        if file := self._home.get("__file__"):
            root = _import_root(file, self._home.get("__package__"))
            if path.is_relative_to(root):
                return True, str(path.relative_to(root))
        return False, str(path)

    def folders(self, namespaces: Iterable[dict[str, Any]] = ()) -> tuple[str, ...]:
        """The folders that the step's own module and these, all the project's, are deployed in."""
        home = [self._home] if self.owns(self._home) else []
        places = ((each.get("__file__"), each.get("__package__")) for each in (*home, *namespaces))
        found = (folder for file, package in places if file for folder in _folders(file, package))
        return tuple(dict.fromkeys(found))

    def folder_named_in(self, texts: Iterable[str]) -> tuple[str, ...]:
        """The innermost folder of any loaded module of the project that a path in them is under."""
        if not (paths := list(filter(_ABSOLUTE_PATH.search, texts))):
            return ()
        loaded = (vars(each) for each in sys.modules.copy().values() if type(each) is ModuleType)
        folders = self.folders(each for each in loaded if each.get("__file__") and self.owns(each))
        named = (each for each in folders if any(each + os.sep in path for path in paths))
        return tuple(sorted(named, key=len)[-1:])

    def _owns(self, module: str, file: str | None) -> bool:
        package, origin = _origin(module, file)
        return origin == "project" or (origin == "installed" and package == self._package)


def _import_root(file: str, package: str | None) -> Path:
    folders = Path(os.path.abspath(file)).parents
    return folders[min(package.count(".") + 1 if package else 0, len(folders) - 1)]


@cache
def _folders(file: str, package: str | None) -> tuple[str, ...]:
    """Where a module is imported from, then the checkout around that, if there is one."""
    root = _import_root(file, package)
    if root.name in SITE_FOLDERS:
        return (str(root / package.partition(".")[0]),) if package else ()
    marked = (each for each in (root, *root.parents) if os.path.isfile(each / "pyproject.toml"))
    return str(root), str(root.parent if root.name == "src" else next(marked, root))


def _name(namespace: dict[str, Any]) -> str:
    # Under `python -m`, `__name__` does not say which package a module is in.
    return str(namespace.get("__package__") or namespace.get("__name__"))


def _home(target: Any) -> dict[str, Any]:
    """The globals of the module that defines a step, or the first of a tuple."""
    for _ in range(100):  # Wrappers can form a cycle.
        if type(target) is FunctionType:
            if "__wrapped__" not in vars(target):
                return target.__globals__
            target = vars(target)["__wrapped__"]
        elif type(target) is tuple and target:
            target = target[0]
        elif isinstance(target, MethodType | partial):
            target = target.func if isinstance(target, partial) else target.__func__
        elif inner := inspect.getattr_static(target, "__wrapped__", None):
            target = inner
        else:
            break
    cls = target if isinstance(target, type) else type(target)
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


@cache
def _origin(module: str, file: str | None) -> tuple[str, str]:
    package = module.partition(".")[0]
    if package in _LIBRARIES:
        return package, "library"
    if file in (None, "built-in", "frozen"):
        if package in sys.stdlib_module_names:
            return package, "library"
        file = _namespace_folder(package)
    path = Path(file or "")
    site = next((folder for folder in path.parents if folder.name in SITE_FOLDERS), None)
    if site:
        return package, "project" if package in _dependants(site) else "installed"
    in_python = package in sys.stdlib_module_names and path.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    return package, "library" if in_python else "project"


def _namespace_folder(package: str) -> str | None:
    if package in sys.modules or not package.isidentifier():
        folders = getattr(sys.modules.get(package), "__path__", None)
    else:
        folders = getattr(importlib.util.find_spec(package), "submodule_search_locations", None)
    return next(iter(folders or ()), None)


@cache
def _dependants(site: Path) -> frozenset[str]:
    # Parsing every distribution's metadata would add a fifth of a second to each process.
    return frozenset(
        file.parts[0].removesuffix(".py")
        for metadata in site.glob("*.dist-info/METADATA")
        if _REQUIRES_PACKAGE.search(metadata.read_bytes().partition(b"\n\n")[0])
        for file in importlib.metadata.Distribution.at(metadata.parent).files or ()
    )
