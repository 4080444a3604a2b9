"""Let a package offer names without importing their modules until they are used."""

import ast
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module


def exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that lists its names for type checkers alone.

    The names are those of each `from module import name as name` in the package's source.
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
