"""A query as a step's target."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.runtime.context import Context


class Sql:
    """`Step(Sql("select ... from rates"), name="wide")`: a query over earlier values.

    Each table that it names is a parameter, wired like any other, and DuckDB scans it in place. A
    name in the registry comes in through `inputs={"rates": from_artifact("fx/rates")}`. `$key` is
    the key, and other `$names` come from `params`. The result is stored a batch at a time, and
    later steps may read it as any kind of table. Raises `ValueError` if the query cannot be a step.
    """

    __name__ = "sql"

    def __init__(self, query: str, **params: Any) -> None:
        self.query, self.params = query, params
        self.__doc__ = f"```sql\n{inspect.cleandoc(query)}\n```"
        self._tables, self._placeholders = _parse(query)
        if unfilled := sorted(self._placeholders - {"key", *params}):
            raise ValueError(f"Sql has no value for ${unfilled[0]}. Pass {unfilled[0]}=.")

    def __fingerprint__(self) -> Any:
        return self.query, self.params

    @property
    def __signature__(self) -> inspect.Signature:
        import pyarrow as pa

        wanted = {**dict.fromkeys(self._tables, ArtifactRef[Any]), "_ctx": Context}
        params = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            for name, annotation in wanted.items()
        ]
        return inspect.Signature(params, return_annotation=pa.Table)

    def __call__(self, /, *, _ctx: Context, **tables: ArtifactRef[Any]) -> Any:
        known = {"key": _ctx.key, **self.params}
        params = {name: known[name] for name in self._placeholders}
        return _ctx.registry.put(_ctx.registry.sql(self.query, params or None, tables=tables))


def _parse(query: str) -> tuple[list[str], set[str]]:
    """The tables and the `$names` of a query."""
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        try:
            statements = connection.extract_statements(query)
        except duckdb.Error as error:
            raise ValueError(f"Sql cannot parse its query: {error}") from None
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ValueError("Sql takes one SELECT.")
        [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    paths = dict.fromkeys(_tables(json.loads(tree), frozenset()))
    for path in paths:
        if len(path) > 1 or not path[0].isidentifier():
            name = "/".join(path)
            raise ValueError(
                f"Sql reads {'.'.join(path)}, which its step would not know to be an input. Give "
                f"it a plain name, and wire that: inputs={{'t': from_artifact({name!r})}}."
            )
    return [name for (name,) in paths], set(statements[0].named_parameters)


def _tables(node: Any, defined: frozenset[str]) -> Iterator[tuple[str, ...]]:
    """The tables in a syntax tree, apart from those that a WITH around them defines."""
    if isinstance(node, list):
        for child in node:
            yield from _tables(child, defined)
    elif isinstance(node, dict):
        if node.get("type") == "RECURSIVE_CTE_NODE":
            defined |= {node["cte_name"].lower()}
        for entry in node.get("cte_map", {}).get("map", ()):
            yield from _tables(entry["value"], defined)
            defined |= {entry["key"].lower()}
        if node.get("type") == "BASE_TABLE":
            path = tuple(node["qualified_name"]["path"])
            if len(path) > 1 or path[0].lower() not in defined:
                yield path
        yield from _tables([child for name, child in node.items() if name != "cte_map"], defined)
