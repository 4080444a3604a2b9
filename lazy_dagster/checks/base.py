"""What the ready checks share."""

import re
from dataclasses import dataclass
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from lazy_dagster.checks.table import Table
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.runtime import Context

# Opening a table in DuckDB takes longer than most checks. Those of one value have one context.
_opened: WeakKeyDictionary[Context, dict[str, Table]] = WeakKeyDictionary()


class Options(TypedDict, total=False):
    """The settings that every ready check takes, as `Check` does."""

    name: str
    blocking: bool


@dataclass(frozen=True)
class Rule:
    """A check's function. Its fields are its fingerprint, so a changed bound checks again."""

    def __call__(self, value: ArtifactRef[Any], ctx: Context) -> CheckResult:
        tables = _opened.setdefault(ctx, {})
        if value.hash not in tables:
            tables[value.hash] = Table(ctx.registry, value)
        return self.judge(tables[value.hash], ctx)

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        raise NotImplementedError

    def named(self, words: tuple[str | None, ...], options: Options) -> Check:
        """This rule as a check, named after `words` unless the options name it."""
        # A misspelt bound would otherwise be dropped, and the check would pass.
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{words[0]}() got an unexpected keyword argument {unknown[0]!r}")
        if odd := [word for word in words if not isinstance(word, str | None)]:
            raise TypeError(f"{words[0]}() takes each column's name as text, not {odd[0]!r}")
        name = re.sub(r"\W+", "_", "_".join(filter(None, words)), flags=re.ASCII)[:128]
        return Check(self, options.get("name", name), options.get("blocking", True))
