"""A stored table as the checks see it: queried in place by DuckDB, and never loaded whole."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Context, Decimal
from functools import cached_property
from numbers import Real
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.codecs.tables.sql_types import Path, array, identifier, literal, parts
from lazy_dagster.codecs.values import mixed_columns
from lazy_dagster.plan import CheckResult
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.registry import Registry

_SAMPLE_COLUMNS = 12
_MAX_FLOAT = 3.4e38
_EXACT = Context(prec=100)
_BEYOND = Decimal("1e76")  # No wide decimal has that many of its last place.


class Table:
    """`types` maps each column to its DuckDB type."""

    def __init__(self, registry: Registry, ref: ArtifactRef[Any]) -> None:
        from lazy_dagster.registry.query.diff import type_names, wide_decimals
        from lazy_dagster.registry.query.session import plain_rows

        if not ref.is_table:
            raise TypeError(f"this check is for tables, and the value is {ref.codec}")
        self._registry, self._ref = registry, ref
        self._rows = plain_rows(registry, ref)
        self._kinds = dict(zip(self._rows.columns, self._rows.types, strict=True))
        self._wide = wide_decimals(registry, ref)
        self.types = type_names(self._kinds, self._wide)

    def is_wide(self, name: str) -> bool:
        """Whether a column is a decimal of over 38 digits, which `column` gives as text."""
        return (name, ()) in self._wide

    @cached_property
    def data(self) -> dict[str, str]:
        """`types` without the row numbers that a filter or a sort left in a frame's index."""
        from lazy_dagster.registry.query.diff import data_columns

        return data_columns(self._registry, self._ref, self.types)

    def column(self, name: str) -> str:
        """A column as SQL, in which NaN is missing, as it is to pandas."""
        if name not in self.types:
            raise LookupError(f"there is no column {name!r}; the table has {list(self.types)[:50]}")
        quoted = identifier(name)
        return f"nullif({quoted}, 'NaN')" if self.types[name] in ("FLOAT", "DOUBLE") else quoted

    @cached_property
    def typed(self) -> dict[tuple[str, Path], Any]:
        """The columns, and the parts nested in them, that have values, with their DuckDB types.

        The type of one with no values is only its reader's guess.
        """
        from duckdb import decimal_type

        from lazy_dagster.registry.query.widening import blank_in

        cells = ", ".join(f"{self.column(name)} AS {identifier(name)}" for name in self.types)
        found = {(n, at): part for n, kind in self._kinds.items() for at, part in parts(kind)}
        found |= dict.fromkeys(self._wide, decimal_type(38, 0))
        blank = blank_in(self._rows.project(cells), list(found))
        return {place: kind for place, kind in found.items() if place not in blank}

    def values(self, name: str) -> str:
        """A column as SQL to compute with. A blank one has no type, and a duration is seconds.

        A wide decimal is a whole number of its last place.
        """
        column = self.column(name)
        if (name, ()) not in self.typed:
            return "NULL"
        if self.is_wide(name):
            return f"replace({column}, '.', '')::BIGNUM"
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

        kind: Any = self._kinds[name]
        if kind.id == "enum" and value in dict(kind.children)["values"]:
            return f"{literal(value)}::{kind}"  # As text, it would be compared by its spelling.
        scale = self.scale(name)
        if type(value) in (Decimal, float) and self.types[name].endswith(("INT", "INTEGER")):
            scale = 0
        if isinstance(value, float) and self.types[name] == "FLOAT" and abs(value) < _MAX_FLOAT:
            return f"'{value:.17g}'::FLOAT"  # As a double, 0.1 is below the column's own 0.1.
        if isinstance(value, timedelta) and scale is not None:
            micros = timedelta.__floordiv__(value, timedelta(microseconds=1))
            value = Decimal(micros * 1000 + getattr(value, "nanoseconds", 0)).scaleb(-9, _EXACT)
        is_number = type(value) in (int, float, Decimal) or self.is_wide(name)
        if scale is None or not is_number:
            return str(ConstantExpression(value))
        number = Decimal(str(value))
        if self.is_wide(name):
            number = Decimal("inf") if number.is_nan() else number  # As DuckDB orders it.
            units = min(max(number.scaleb(scale, _EXACT), -_BEYOND), _BEYOND)
            return f"'{int(units.to_integral_value(rounding))}'::BIGNUM"
        if not number.is_finite() or number.adjusted() >= 38 - scale:
            return str(ConstantExpression(float(number) * 2))  # It is beyond every value.
        rounded = number.quantize(Decimal(1).scaleb(-scale), rounding, _EXACT)
        return f"'{rounded:f}'::DECIMAL(38, {scale})"

    def scalar(self, expression: str) -> Any:
        return self._rows.aggregate(expression).fetchall()[0][0]

    def batches(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """The table in pieces, each with an Arrow array for a column, in which NaN is missing.

        A frame's column whose cells share no type is loaded whole, and is a NumPy array of them.
        """
        import pyarrow as pa

        mixed, end = self._mixed(columns), 0
        for batch in self._registry.get(self._ref, pa.RecordBatchReader, columns):
            start, end = end, end + len(batch)
            yield dict(zip(columns, map(_plain, batch.columns), strict=True)) | {
                name: cells.iloc[start:end].to_numpy(na_value=None) for name, cells in mixed.items()
            }

    def repeats(self, columns: Sequence[str]) -> str:
        """The clause that finds the rows which agree with another on these columns."""
        keys, joins = {name: self.column(name) for name in columns}, ""
        for at, (name, cells) in enumerate(self._mixed(columns).items()):
            # As text, 1 is "1" and is not 1.0. So each row gets its number's code, or its kind.
            codes: dict[Any, int] = {}
            kinds = [
                codes.setdefault(cell, len(codes) + 2)
                if _is_number(cell)
                else int(type(cell) is str)
                for cell in cells.astype(object).where(cells.notna(), None)
            ]
            joins += f"POSITIONAL JOIN (SELECT unnest({array(kinds, 'BIGINT')})) k{at}(_kind_{at}) "
            keys[name] = f"k{at}._kind_{at}, if(k{at}._kind_{at} < 2, {keys[name]}, NULL)"
        return f"{joins}QUALIFY count(*) OVER (PARTITION BY {', '.join(keys.values())}) > 1"

    def _mixed(self, columns: Sequence[str]) -> dict[str, Any]:
        """Those of a frame's columns whose cells share no type, each as a Series."""
        with self._registry.artifacts.reading({"": self._ref}, whole=False) as stored:
            names = [name for name in mixed_columns(stored[""]) if name in columns]
        if not names:
            return {}
        import pandas as pd

        return {name: self._registry.get(self._ref, pd.Series, [name]) for name in names}

    def forbid(self, clause: str, problem: str, columns: Sequence[str]) -> CheckResult:
        """Fail if `clause`, which follows a FROM, finds rows. The sample leads with `columns`."""
        shown = list(dict.fromkeys([*columns, *self.types]))[:_SAMPLE_COLUMNS]
        cells = ", ".join(f"CAST({identifier(name)} AS VARCHAR)" for name in shown)
        found = self._rows.query("value", f"SELECT * FROM value {clause}")
        assert found is not None
        ((count,),) = found.aggregate("count(*)").fetchall()
        rows = found.project(cells).limit(MAX_SAMPLE_ROWS).fetchall() if count else []
        return offending(count, problem, (), [dict(zip(shown, row, strict=True)) for row in rows])


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)


def _plain(column: Any) -> Any:
    """An Arrow column in which NaN is missing, and categories and intervals are plain values."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from lazy_dagster.codecs.tables.physical import as_duration, physical_type

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if str(column.type).startswith(("string_view", "binary_view", "decimal")):
        column = column.cast(physical_type(column.type))  # Arrow cannot compute on every width.
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    return pa.chunked_array(as_duration(column)).combine_chunks()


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
