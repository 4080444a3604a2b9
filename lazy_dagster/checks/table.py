"""A stored table as the checks see it: queried in place by DuckDB, never loaded."""

from collections.abc import Iterable, Sequence
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import CheckResult
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.registry import Registry
from lazy_dagster.registry.query.text import identifier

_SAMPLE_COLUMNS = 12


class Table:
    """Queries name it `value`. `types` maps each column to its DuckDB type."""

    def __init__(self, registry: Registry, ref: ArtifactRef[Any]) -> None:
        if not ref.is_table:
            raise TypeError(f"this check is for tables, and the value is {ref.codec}")
        self._rows = registry.sql("FROM stored", tables={"stored": ref})
        self.types = dict(zip(self._rows.columns, map(str, self._rows.types), strict=True))

    def column(self, name: str) -> str:
        """A column as SQL, in which NaN is missing, as it is to pandas."""
        if name not in self.types:
            raise LookupError(f"there is no column {name!r}; the table has {list(self.types)[:50]}")
        quoted = identifier(name)
        return f"nullif({quoted}, 'NaN')" if self.types[name] in ("FLOAT", "DOUBLE") else quoted

    def scalar(self, expression: str) -> Any:
        return self._rows.aggregate(expression).fetchall()[0][0]

    def forbid(self, clause: str, problem: str, columns: Sequence[str]) -> CheckResult:
        """Fail if `clause`, a WHERE or a QUALIFY, finds rows. The sample leads with `columns`."""
        found = f"(SELECT * FROM value {clause})"
        ((count,),) = self._query(f"SELECT count(*) FROM {found}")
        if not count:
            return CheckResult(True, count=0)
        shown = list(dict.fromkeys([*columns, *self.types]))[:_SAMPLE_COLUMNS]
        cells = ", ".join(f"CAST({identifier(name)} AS VARCHAR)" for name in shown)
        rows = self._query(f"SELECT {cells} FROM {found} LIMIT {MAX_SAMPLE_ROWS}")
        sample = [dict(zip(shown, row, strict=True)) for row in rows]
        return CheckResult(False, f"{count:,} row{'s' * (count > 1)} with {problem}", count, sample)

    def _query(self, sql: str) -> list[tuple[Any, ...]]:
        found = self._rows.query("value", sql)
        return [] if found is None else found.fetchall()


def constant(value: Any) -> str:
    """A Python value as SQL, quoted and typed by DuckDB itself."""
    from duckdb import ConstantExpression

    return str(ConstantExpression(value))


def one_of(column: str, values: Iterable[Any]) -> str:
    """SQL that is true for these values, false for others and NULL for a missing one."""
    listed = ", ".join(constant(value) for value in values if value is not None)
    return f"{column} IN ({listed})" if listed else f"{column} <> {column}"
