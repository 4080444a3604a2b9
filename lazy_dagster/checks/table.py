"""A stored table as the checks see it: queried in place by DuckDB, and never loaded whole."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Context, Decimal
from functools import cached_property
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.codecs.values import mixed_columns
from lazy_dagster.plan import CheckResult
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.registry import Registry
from lazy_dagster.registry.query.text import identifier

_SAMPLE_COLUMNS = 12
_BATCH_ROWS = 8192
_EXACT = Context(prec=100)


class Table:
    """Queries name it `value`. `types` maps each column to its DuckDB type."""

    def __init__(self, registry: Registry, ref: ArtifactRef[Any]) -> None:
        if not ref.is_table:
            raise TypeError(f"this check is for tables, and the value is {ref.codec}")
        self._registry, self._ref = registry, ref
        self._rows = registry.sql("FROM stored", tables={"stored": ref})
        self.types = dict(zip(self._rows.columns, map(str, self._rows.types), strict=True))

    @cached_property
    def data(self) -> dict[str, str]:
        """`types` without the row numbers that a filter or a sort left in a frame's index."""
        from lazy_dagster.registry.query.diff import data_columns

        return data_columns(self._registry, self._ref, self.types)

    @cached_property
    def mixed(self) -> list[str]:
        """A frame's columns of objects that are text only to SQL."""
        with self._registry.artifacts.reading({"": self._ref}, whole=False) as stored:
            return mixed_columns(stored[""])

    def column(self, name: str) -> str:
        """A column as SQL, in which NaN is missing, as it is to pandas."""
        if name not in self.types:
            raise LookupError(f"there is no column {name!r}; the table has {list(self.types)[:50]}")
        quoted = identifier(name)
        return f"nullif({quoted}, 'NaN')" if self.types[name] in ("FLOAT", "DOUBLE") else quoted

    @cached_property
    def blank(self) -> set[str]:
        """The columns with no values, whose type is only their reader's guess."""
        from lazy_dagster.registry.query.widening import blank_in

        cells = ", ".join(f"{self.column(name)} AS {identifier(name)}" for name in self.types)
        return set(blank_in(self._rows.project(cells), list(self.types)))

    def values(self, name: str) -> str:
        """A column as SQL to compute with. A blank one has no type, and a duration is seconds."""
        column = self.column(name)
        if name in self.blank:
            return "NULL"
        is_interval = self.types[name] == "INTERVAL"
        return f"(epoch_us({column})::DECIMAL(19, 0) * 0.000001)" if is_interval else column

    def scale(self, name: str) -> int | None:
        """The decimal places of `values(name)`, if it is a decimal."""
        kind = self.types[name].replace("INTERVAL", "DECIMAL(26,6)")
        return int(kind[:-1].partition(",")[2]) if kind.startswith("DECIMAL(") else None

    def constant(self, name: str, value: Any, rounding: str) -> str:
        """A Python value as SQL, to compare with `values(name)`.

        A number is rounded to a decimal column's own scale, since DuckDB finds no common type for
        many digits before the point and many after it.
        """
        from duckdb import ConstantExpression

        scale = self.scale(name)
        if isinstance(value, Decimal) and self.types[name].endswith(("INT", "INTEGER")):
            scale = 0
        if isinstance(value, timedelta) and scale is not None:
            micros = timedelta.__floordiv__(value, timedelta(microseconds=1))
            value = Decimal(micros * 1000 + getattr(value, "nanoseconds", 0)).scaleb(-9, _EXACT)
        if scale is None or type(value) not in (int, float, Decimal):
            return str(ConstantExpression(value))
        number = Decimal(str(value))
        if not number.is_finite() or number.adjusted() >= 38 - scale:
            return str(ConstantExpression(float(number) * 2))  # It is beyond every value.
        rounded = number.quantize(Decimal(1).scaleb(-scale), rounding, _EXACT)
        return f"'{rounded:f}'::DECIMAL(38, {scale})"

    def scalar(self, expression: str) -> Any:
        return self._rows.aggregate(expression).fetchall()[0][0]

    def rows(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Each row as Python values, with NaN as `None`. Only `mixed` columns are loaded whole."""
        import pandas as pd
        import pyarrow as pa
        import pyarrow.compute as pc

        from lazy_dagster.codecs.tables.physical import as_duration

        def cells(column: pa.Array) -> Any:
            if pa.types.is_floating(column.type):
                column = column.cast(pa.float64())
                column = pc.if_else(pc.is_nan(column), None, column)
            maps = "strict" if column.type.num_fields else None  # Without it, Arrow is faster.
            return as_duration(column).to_pylist(maps_as_pydicts=maps)

        objects = {}
        for name in set(columns) & set(self.mixed):
            series = self._registry.get(self._ref, pd.Series, [name])
            objects[name] = iter(series.where(series.notna(), None))
        for batch in self._registry.get(self._ref, pa.RecordBatchReader, columns):
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                for row in zip(*map(cells, batch.slice(start, _BATCH_ROWS).columns), strict=True):
                    own = {name: next(each) for name, each in objects.items()}
                    yield dict(zip(columns, row, strict=True)) | own

    def forbid(self, clause: str, problem: str, columns: Sequence[str]) -> CheckResult:
        """Fail if `clause`, a WHERE or a QUALIFY, finds rows. The sample leads with `columns`."""
        found = f"(SELECT * FROM value {clause})"
        ((count,),) = self._query(f"SELECT count(*) FROM {found}")
        shown = list(dict.fromkeys([*columns, *self.types]))[:_SAMPLE_COLUMNS]
        cells = ", ".join(f"CAST({identifier(name)} AS VARCHAR)" for name in shown)
        rows = self._query(f"SELECT {cells} FROM {found} LIMIT {MAX_SAMPLE_ROWS}") if count else []
        return offending(count, problem, (), [dict(zip(shown, row, strict=True)) for row in rows])

    def _query(self, sql: str) -> list[tuple[Any, ...]]:
        found = self._rows.query("value", sql)
        return [] if found is None else found.fetchall()


def offending(
    count: int, problem: str, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]
) -> CheckResult:
    """The verdict when `count` rows have a problem. The sample leads with `columns`."""
    if not count:
        return CheckResult(True, count=0)
    shown = [name for name in dict.fromkeys([*columns, *rows[0]]) if name in rows[0]]
    sample = [
        {name: None if row[name] is None else str(row[name]) for name in shown[:_SAMPLE_COLUMNS]}
        for row in rows
    ]
    return CheckResult(False, f"{count:,} row{'s' * (count > 1)} with {problem}", count, sample)
