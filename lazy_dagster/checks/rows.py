"""Checks on the rows of one table."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR
from enum import Enum
from functools import partial
from typing import Any, Unpack

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.table import Table
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.runtime import Context


def not_null(*columns: str, **options: Unpack[Options]) -> Check:
    """No value is missing, or NaN, in these columns; with none named, in any column."""
    return _NotNull(columns).named(("not_null", *columns), options)


def unique(*columns: str, **options: Unpack[Options]) -> Check:
    """No two rows agree on all these columns; with none named, on every column."""
    return _Unique(columns).named(("unique", *columns), options)


def in_range(column: str, min: Any = None, max: Any = None, **options: Unpack[Options]) -> Check:
    """Every value is between the bounds, both included. Missing values pass: see `not_null`."""
    if min is None and max is None:
        raise ValueError(f"in_range({column!r}) needs min=, max= or both")
    return _InRange(column, min, max).named(("in_range", column), options)


def accepted_values(column: str, values: Iterable[Any], **options: Unpack[Options]) -> Check:
    """Every value is one of `values`. Missing values pass: see `not_null`."""
    if isinstance(values, str):
        raise TypeError(f"accepted_values({column!r}) takes a list of values, not one string")
    plain = frozenset(value.value if isinstance(value, Enum) else value for value in values)
    return _Accepted(column, plain).named(("accepted_values", column), options)


def row_count(min: int = 1, max: int | None = None, **options: Unpack[Options]) -> Check:
    """The number of rows is between the bounds, both included. By default, there is a row."""
    return _RowCount(min, max).named(("row_count",), options)


def fresh(column: str, within: timedelta, **options: Unpack[Options]) -> Check:
    """The newest date or time in `column` is at most `within` old.

    Age counts from the start of the key's day, so that a backfill is judged as of its own date;
    if the key is no date, from now. A time with no zone is taken as UTC.
    """
    if not isinstance(within, timedelta):
        raise TypeError(f"fresh({column!r}) takes a timedelta, not {within!r}")
    return _Fresh(column, within).named(("fresh", column), options)


@dataclass(frozen=True)
class _NotNull(Rule):
    columns: tuple[str, ...]

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        missing = ", ".join(f"{table.column(name)} IS NULL" for name in self.columns or table.data)
        problem = f"no {' or '.join(self.columns) or 'value in some column'}"
        return table.forbid(f"WHERE list_bool_or([{missing}])", problem, self.columns)


@dataclass(frozen=True)
class _Unique(Rule):
    columns: tuple[str, ...]

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        problem = f"a repeated {' and '.join(self.columns) or 'row'}"
        return table.forbid(table.repeats([*(self.columns or table.data)]), problem, self.columns)


@dataclass(frozen=True)
class _InRange(Rule):
    column: str
    min: Any
    max: Any

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        limits = [("<", "below", self.min, ROUND_CEILING), (">", "above", self.max, ROUND_FLOOR)]
        limits = [limit for limit in limits if limit[2] is not None]
        column = table.values(self.column)
        outside = " OR ".join(
            f"{column} {sign} {table.constant(self.column, bound, rounding)}"
            for sign, _, bound, rounding in limits
        )
        problem = f"{self.column} {' or '.join(f'{word} {bound}' for _, word, bound, _ in limits)}"
        return table.forbid(f"WHERE {outside}", problem, [self.column])


@dataclass(frozen=True)
class _Accepted(Rule):
    column: str
    values: frozenset[Any]

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        column, spell = table.values(self.column), partial(table.constant, self.column)
        # A value that the column's scale would have to round is equal to none of its own.
        listed = ", ".join(
            sql
            for value in self.values - {None}
            if (sql := spell(value, ROUND_FLOOR)) == spell(value, ROUND_CEILING)
        )
        clause = f"WHERE {column} NOT IN ({listed})" if listed else f"WHERE {column} IS NOT NULL"
        problem = f"a {self.column} that is not accepted"
        return table.forbid(clause, problem, [self.column])


@dataclass(frozen=True)
class _RowCount(Rule):
    min: int
    max: int | None

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        rows = table.scalar("count(*)")
        wanted = f"at least {self.min:,}" if self.max is None else f"{self.min:,} to {self.max:,}"
        passed = self.min <= rows and (self.max is None or rows <= self.max)
        return CheckResult(passed, f"{rows:,} rows; expected {wanted}", rows)


@dataclass(frozen=True)
class _Fresh(Rule):
    column: str
    within: timedelta

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        newest = table.scalar(f"max(CAST({table.values(self.column)} AS TIMESTAMPTZ)::TIMESTAMP)")
        if newest is None:
            return CheckResult(False, f"{self.column} has no values")
        try:
            as_of = datetime.combine(ctx.date, time())
        except ValueError:
            as_of = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
        oldest = as_of - self.within
        return CheckResult(newest >= oldest, f"the newest is {newest}; expected {oldest} or later")
