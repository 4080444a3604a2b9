"""How a library's classes and functions are spelt. Ours are spelt the same wherever they move."""

from functools import cache
from importlib.resources import files
from typing import Any

PACKAGE = "lazy_dagster"


def qualified_name(value: Any) -> str:
    """The name of a library's class or function, which is all that a fingerprint takes of it."""
    name = getattr(value, "__qualname__", value.__name__)
    return "{}:{}".format(*spelling(getattr(value, "__module__", ""), name))


def spelling(module: Any, qualname: str) -> tuple[Any, str]:
    """A module and a name in it. One of ours is as version 0.1 had it, or else has no module."""
    if not str(module).startswith(f"{PACKAGE}."):
        return module, qualname
    name, dot, inside = qualname.partition(".")
    places = _released().get(name, {"": (PACKAGE, name)})
    module, name = places.get(module.split(".")[1]) or next(iter(places.values()))
    return module, name + dot + inside


@cache
def _released() -> dict[str, dict[str, tuple[str, str]]]:
    """By today's name, then by top-level package: the module and the name in version 0.1."""
    found: dict[str, dict[str, tuple[str, str]]] = {}
    for line in files(__package__).joinpath("released_names.txt").read_text().splitlines():
        module, *entries = line.partition("#")[0].split() or [""]
        for entry in entries:
            name, _, old_name = entry.partition("=")
            places = found.setdefault(name, {})
            places[module.partition(".")[0]] = f"{PACKAGE}.{module}", old_name or name
    return found
