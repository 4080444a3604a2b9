"""Checks that compare a table with the one before it."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Unpack, get_args

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.table import Table
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.runtime import Context

Aggregate = Literal["sum", "avg", "min", "max", "median", "count"]
LOOK_BACK = 31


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
        if not (previous := _previous(ctx)):
            return CheckResult(True, "there is no earlier value to compare with")
        label, ref = previous
        return self.compare(table, Table(ctx.registry, ref), label)

    def compare(self, table: Table, earlier: Table, label: str) -> CheckResult:
        raise NotImplementedError


def _previous(ctx: Context) -> tuple[str, ArtifactRef[Any]] | None:
    """The nearest earlier partition that has a value; unpartitioned, the last launch's value."""
    if ctx.artifact is None:
        raise LookupError("a step in a Map, Loop or Fallback has no history to compare with")
    if ctx.partition is None:
        history = sorted(ctx.registry.history(ctx.artifact), key=lambda made: -made.revision)
        earlier = (made for made in history if made.provenance.key != ctx.key)
        return next(((f"revision {made.revision}", made.ref) for made in earlier if made.ref), None)
    keys = ctx.calendar.preceding(ctx.key, LOOK_BACK)
    heads = ctx.registry.heads(ctx.artifact, keys)
    return next(((key, heads[key].ref) for key in reversed(keys) if key in heads), None)


@dataclass(frozen=True)
class _NoDrift(_Comparison):
    allow_new: bool

    def compare(self, table: Table, earlier: Table, label: str) -> CheckResult:
        names = earlier.types if self.allow_new else earlier.types | table.types
        drift = [
            {"column": name, "before": earlier.types.get(name), "now": table.types.get(name)}
            for name in names
            if earlier.types.get(name) != table.types.get(name)
        ]
        changed = ", ".join(repr(change["column"]) for change in drift) or "no column"
        return CheckResult(not drift, f"{changed} changed since {label}", len(drift), drift)


@dataclass(frozen=True)
class _MaxChange(_Comparison):
    fraction: float
    column: str | None
    of: Aggregate

    def compare(self, table: Table, earlier: Table, label: str) -> CheckResult:
        before, now = self._measure(earlier), self._measure(table)
        what = f"the {self.of} of {self.column}" if self.column else "the row count"
        if before is None or now is None:
            passed = before is now
        else:
            passed = abs(float(now) - float(before)) <= self.fraction * abs(float(before))
        allowed = f"{self.fraction:.1%} is allowed"
        return CheckResult(passed, f"{what} went from {before} ({label}) to {now}; {allowed}")

    def _measure(self, table: Table) -> Any:
        return table.scalar(
            f"{self.of}({table.column(self.column)})" if self.column else "count(*)"
        )
