"""A query as a step's target."""

import inspect
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.runtime.context import Context


class Sql:
    """`Step(Sql("select ... from rates"), name="wide")`: a query over earlier values.

    Each table that it names is a parameter, wired like any other, and DuckDB scans it in place. A
    name in the registry comes in through `inputs={"rates": from_artifact("fx/rates")}`. `$key` is
    the key, and other `$names` come from `params`. The result is stored a batch at a time, is
    the same for the same input, and later steps may read it as any kind of table.
    Raises `ValueError` if the query cannot be a step.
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
        from lazy_dagster.registry.query.repeatable import Repeatable

        known = {"key": _ctx.key, **self.params}
        params = {name: known[name] for name in self._placeholders}
        rows = _ctx.registry.sql(Repeatable(self.query), params or None, tables=tables)
        return _ctx.registry.put(rows)


def _parse(query: str) -> tuple[list[str], set[str]]:
    """The tables and the `$names` of a query."""
    import duckdb

    from lazy_dagster.registry.query.references import references

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        try:
            statements = connection.extract_statements(query)
        except duckdb.Error as error:
            raise ValueError(f"Sql cannot parse its query: {error}") from None
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ValueError("Sql takes one SELECT.")
        paths = references(connection, query, None)
    for path in paths:
        if len(path) > 1 or not path[0].isidentifier():
            name = "/".join(path)
            raise ValueError(
                f"Sql reads {'.'.join(path)}, which its step would not know to be an input. Give "
                f"it a plain name, and wire that: inputs={{'t': from_artifact({name!r})}}."
            )
    return [name for (name,) in paths], set(statements[0].named_parameters)
