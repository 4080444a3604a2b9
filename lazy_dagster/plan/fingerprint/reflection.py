"""What a step reaches without naming it in its code: through text, or by reflection."""

import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from types import FunctionType
from typing import Any

from lazy_dagster import codecs
from lazy_dagster.plan.fingerprint import definitions
from lazy_dagster.plan.fingerprint.bytecode import Import, Reading, reading
from lazy_dagster.plan.fingerprint.node import Part, fixed
from lazy_dagster.plan.fingerprint.project import Project

_EXPRESSIONS = frozenset({"query", "eval"})
_STATEMENTS = frozenset({"sql", "execute", "executemany", "query", "from_query"})
_NAMESPACES = frozenset({"__globals__", "f_globals"})
_IMPORTS = frozenset({"import_module", "__import__"})
_ALL = _EXPRESSIONS | _STATEMENTS | _NAMESPACES | _IMPORTS | {"exec", "modules", "__subclasses__"}

_VARIABLE = re.compile(rf"(?<!\w)@({definitions.DOTTED_NAME.pattern})")
_BEFORE_TABLE = r"\b(?:from|join|using|pivot|unpivot|describe|summarize)\b"
_TABLES = re.compile(rf"{_BEFORE_TABLE}(.*)", re.IGNORECASE | re.DOTALL)
_TABLE_LEFT_OPEN = re.compile(r"\b(?:from|join)\s+(?:$|[{%$])", re.IGNORECASE)


def may_reflect(fn: FunctionType) -> bool:
    """A quick test that most functions fail."""
    return not reading(fn.__code__).names.isdisjoint(_ALL)


class Reflection:
    """Looks at the project's `functions` and `classes` that a step reaches, and at all its text.

    Any of that text may be handed to any function that evaluates some, which then looks the
    names up among its own globals.
    """

    def __init__(
        self,
        project: Project,
        functions: Iterable[FunctionType],
        classes: Iterable[type],
        values: Callable[[], Iterable[str]],
    ) -> None:
        self._project, self._classes, self._values = project, classes, values
        self._functions = {fn: reading(fn.__code__) for fn in functions}

    def parts(self) -> Iterator[Part]:
        for fn, code in self._functions.items():
            if may_reflect(fn):
                yield from self._of(fn.__globals__, code)
        if any("__subclasses__" in code.names for code in self._functions.values()):
            for cls in self._classes:
                yield from fixed(*_subclasses(cls))

    @cached_property
    def _texts(self) -> list[str]:
        literals = (text for code in self._functions.values() for text in code.texts)
        return list(dict.fromkeys((*literals, *self._values())))

    def _of(self, namespace: dict[str, Any], code: Reading) -> Iterator[Part]:
        names: list[str] = []
        if _evaluates_python(namespace, code):
            names += self._found(definitions.DOTTED_NAME)
        elif code.names & _EXPRESSIONS:
            names += self._found(_VARIABLE)
        if code.names & _STATEMENTS:
            names += self._tables(namespace, code)
        for dotted in sorted(set(names)):
            root, *attributes = dotted.split(".")
            yield from definitions.global_(namespace, root, tuple(attributes), self._project)
        if code.names & _NAMESPACES or _looks_up_itself(code):
            yield from definitions.members(namespace)
        if code.names & _IMPORTS:
            yield from self._modules(code)

    def _found(self, pattern: re.Pattern[str]) -> list[str]:
        return [found for text in self._texts for found in pattern.findall(text)]

    def _tables(self, namespace: dict[str, Any], code: Reading) -> list[str]:
        """DuckDB takes a table that it does not have from the variables of its caller."""
        tables = [name for name, value in list(namespace.items()) if _is_table(value)]
        if not tables:
            return []
        clauses = self._found(_TABLES)
        # The text comes from a file, or has the table's name put in later.
        is_unknown = not clauses or self._found(_TABLE_LEFT_OPEN)
        if is_unknown and code.names & {"sql", "execute"} and _has_duckdb(namespace, code):
            return tables
        words = set(re.findall(r"\w+", " ".join(clauses)))
        return [name for name in tables if name in words]

    def _modules(self, code: Reading) -> Iterator[Part]:
        """The project's modules that a text names in full."""
        for text in filter(definitions.DOTTED_NAME.fullmatch, self._texts):
            # Importing a script, such as `setup`, because a word matches it would run the script.
            if text in code.texts or "." in text:
                with suppress(Exception):  # The step meets the same error, if it gets that far.
                    if self._project.owns_package(text.partition(".")[0]):
                        yield from fixed(importlib.import_module(text))


def _looks_up_itself(code: Reading) -> bool:
    """As in `sys.modules[__name__]`."""
    paths = {(root, *attributes[:1]) for root, _, attributes in code.reads}
    finds_modules = any(path[1:] == ("modules",) for path in paths) or code.names & _IMPORTS
    return ("__name__",) in paths and bool(finds_modules)


def _evaluates_python(namespace: dict[str, Any], code: Reading) -> bool:
    """Whether it calls `eval` or `pandas.eval`. In a frame's `eval`, a bare name is a column."""
    return any(
        (root in ("eval", "exec") and not captured)
        or (
            attributes[:1] == ("eval",)
            and (isinstance(root, Import) or definitions.is_module(namespace.get(root)))
        )
        for root, captured, attributes in code.reads
    )


def _has_duckdb(namespace: dict[str, Any], code: Reading) -> bool:
    imports = (root.module for root, *_ in code.reads if isinstance(root, Import))
    duckdb = sys.modules.get("duckdb", NotImplemented)
    return "duckdb" in imports or any(
        value is duckdb or "duckdb" in str(type(value).__module__) for value in namespace.values()
    )


def _is_table(value: Any) -> bool:
    kind = type(value)
    return str(kind.__module__).startswith(("pandas", "polars", "pyarrow")) and (
        codecs.is_table_type(kind)
    )


def _subclasses(cls: type) -> Iterable[type]:
    """Without those that were defined again, which linger until they are collected."""
    found: dict[object, type] = {}
    for each in type.__subclasses__(cls):
        is_local = "<locals>" in each.__qualname__
        found[id(each) if is_local else (each.__module__, each.__qualname__)] = each
    return found.values()
