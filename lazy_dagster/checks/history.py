"""Checks that compare a table with the one before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, localcontext
from itertools import chain, islice
from statistics import mean, median
from typing import Any, ClassVar, Literal, Unpack, get_args

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.table import Table
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.runtime import Context

Aggregate = Literal["sum", "avg", "min", "max", "median", "count"]
LOOK_BACK = 31
_IN_PYTHON: dict[str, Any] = {"sum": sum, "avg": mean, "min": min, "max": max, "median": median}
# A file holds these types as the others, and a table from an earlier version shows only those.
_STORED_AS = {
    **dict.fromkeys(["hugeint", "uhugeint", "interval"], "decimal"),
    **dict.fromkeys(["timestamp_s", "timestamp_ms"], "timestamp"),
    "uuid": "varchar",
    "enum": "varchar",
    "geometry": "blob",
    "array": "list",
}


def no_schema_drift(*, allow_new: bool = False, **options: Unpack[Options]) -> Check:
    """The columns and their types are those of the previous partition, in any order."""
    return _NoDrift(allow_new).named(("no_schema_drift",), options)


def max_change(
    fraction: float, column: str | None = None, of: Aggregate = "sum", **options: Unpack[Options]
) -> Check:
    """The row count, or an aggregate of `column`, is within `fraction` of the previous one."""
    if of not in get_args(Aggregate):
        raise ValueError(f"of= is one of {get_args(Aggregate)}, not {of!r}")
    return _MaxChange(fraction, column, of).named(("max_change", column and of, column), options)


@dataclass(frozen=True)
class _Comparison(Rule):
    reads_history: ClassVar[bool] = True

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        history = _history(ctx)
        if not (previous := next(history, None)):
            return CheckResult(True, "there is no earlier value to compare with")
        tables = (Table(ctx.registry, ref) for _, ref in chain([previous], history))
        return self.compare(table, tables, previous[0])

    def compare(self, table: Table, history: Iterator[Table], label: str) -> CheckResult:
        """`history` is the earlier tables, nearest first, and `label` names the nearest."""
        raise NotImplementedError


def _history(ctx: Context) -> Iterator[tuple[str, ArtifactRef[Any]]]:
    """The earlier partitions that have a value, nearest first; unpartitioned, earlier launches."""
    if ctx.artifact is None:
        raise LookupError("a step in a Map, Loop or Fallback has no history to compare with")
    if ctx.partition is None:
        history = sorted(ctx.registry.history(ctx.artifact), key=lambda made: -made.revision)
        earlier = (made for made in history if made.provenance.key != ctx.key)
        return islice(((f"revision {m.revision}", m.ref) for m in earlier if m.ref), LOOK_BACK)
    keys = ctx.calendar.preceding(ctx.key, LOOK_BACK)
    heads = ctx.registry.heads(ctx.artifact, keys)
    return ((key, heads[key].ref) for key in reversed(keys) if key in heads)


@dataclass(frozen=True)
class _NoDrift(_Comparison):
    allow_new: bool

    def compare(self, table: Table, history: Iterator[Table], label: str) -> CheckResult:
        earlier = next(history)
        shared = earlier.data.keys() & table.data.keys()
        names = earlier.data if self.allow_new else earlier.data | table.data
        before = {name: earlier.data.get(name) for name in names if name not in shared}
        # A blank column has no true type: the last table in which it had values says what it was.
        unknown = {part for part in table.typed if part[0] in shared}
        for past in chain([earlier], history):
            for part in unknown & past.typed.keys():
                if _family(past.typed[part]) != _family(table.typed[part]):
                    before.setdefault(part[0], past.types[part[0]])
            if not (unknown := unknown - past.typed.keys()):
                break
        drift = [
            {"column": name, "before": before[name], "now": table.data.get(name)}
            for name in names
            if name in before
        ]
        changed = ", ".join(repr(change["column"]) for change in drift) or "no column"
        return CheckResult(not drift, f"{changed} changed since {label}", len(drift), drift)


def _family(kind: Any) -> Any:
    """A type without the types nested in it, or the digits that only the day's values decide."""
    if kind.id in ("struct", "tuple"):
        return [name or f"element{n}" for n, (name, _) in enumerate(kind.children, 1)]
    return _STORED_AS.get(kind.id, kind.id)


@dataclass(frozen=True)
class _MaxChange(_Comparison):
    fraction: float
    column: str | None
    of: Aggregate

    def compare(self, table: Table, history: Iterator[Table], label: str) -> CheckResult:
        before, now = self._measure(next(history)), self._measure(table)
        what = f"the {self.of} of {self.column}" if self.column else "the row count"
        if before is None or now is None:
            passed = before is now
        else:
            are_exact = isinstance(now, Decimal) and isinstance(before, Decimal)
            change = float(now - before) if are_exact else float(now) - float(before)
            passed = abs(change) <= self.fraction * abs(float(before))
        allowed = f"{self.fraction:.1%} is allowed"
        return CheckResult(passed, f"{what} went from {before} ({label}) to {now}; {allowed}")

    def _measure(self, table: Table) -> Any:
        if not self.column:
            return table.scalar("count(*)")
        if table.is_wide(self.column) and self.of in _IN_PYTHON:
            column = table.column(self.column)
            texts = table.scalar(f"list({column}) FILTER ({column} NOTNULL)")
            with localcontext(prec=100):
                return _IN_PYTHON[self.of](map(Decimal, texts)) if texts else None
        values = table.values(self.column)
        # The sum of decimals with that many places would overflow.
        cast = "::DOUBLE" if (table.scale(self.column) or 0) > 18 else ""
        if table.types[self.column] == "VARCHAR" and self.of != "count":
            cast = "::DOUBLE"  # As text, 9 would follow 120.
        return table.scalar(f"{self.of}({values}{cast})")
