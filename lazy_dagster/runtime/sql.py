"""A query as a step's target."""

import inspect
from functools import cached_property
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.runtime.context import Context


class Sql:
    """`Step(Sql("select ... from rates"), name="wide")`: a query over earlier values.

    Each table that it names is a parameter, wired like any other, and DuckDB scans it in place.
    `$key` is the key, and other `$names` come from `params`. Later steps may read the result as any
    kind of table.
    """

    __name__ = "sql"

    def __init__(self, query: str, **params: Any) -> None:
        self.query, self.params = query, params
        self.__doc__ = f"```sql\n{inspect.cleandoc(query)}\n```"

    def __fingerprint__(self) -> Any:
        return self.query, self.params

    @cached_property
    def _parsed(self) -> tuple[list[str], set[str]]:
        import duckdb

        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            statements = connection.extract_statements(self.query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise ValueError("Sql takes one SELECT")
            return sorted(connection.get_table_names(self.query)), statements[0].named_parameters

    @property
    def __signature__(self) -> inspect.Signature:
        import pyarrow as pa

        tables = dict.fromkeys(self._parsed[0], ArtifactRef[Any])
        params = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            for name, annotation in {**tables, "_ctx": Context}.items()
        ]
        return inspect.Signature(params, return_annotation=pa.Table)

    def __call__(self, *, _ctx: Context, **tables: ArtifactRef[Any]) -> Any:
        known = {"key": _ctx.key, **self.params}
        params = {name: known[name] for name in self._parsed[1]}
        return _ctx.registry.sql(self.query, params or None, tables=tables).to_arrow_table()
