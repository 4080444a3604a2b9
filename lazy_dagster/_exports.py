"""A package lists each public name once, as `from module import name as name`."""

import ast
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType


def public_names(namespace: dict[str, object]) -> list[str]:
    """The `__all__` of a package that has imported its names."""
    return sorted(
        name
        for name, value in namespace.items()
        if not (name[0] == "_" or isinstance(value, ModuleType) or value is public_names)
    )


def exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that imports each name on first use.

    Its imports are under `TYPE_CHECKING`, and are read from its source.
    """

    @cache
    def modules() -> dict[str, str]:
        tree = ast.parse(pkgutil.get_data(package, "__init__.py") or "")
        imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        return {a.name: str(i.module) for i in imports for a in i.names if a.asname == a.name}

    def names() -> list[str]:
        return sorted(modules())

    def find(name: str) -> object:
        if name == "__all__":
            return names()
        if name not in modules():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules()[name]), name)

    return find, names
