"""Stale values as the commands show them: a row for each step, with its keys as ranges."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from lazy_dagster.cli.formats import count
from lazy_dagster.cli.output import hint, lines, print_table, text
from lazy_dagster.cli.targets import is_import_path
from lazy_dagster.cli.workspace import find_workspace
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import producers, sources
from lazy_dagster.registry.provenance.sources import Mark
from lazy_dagster.runtime.staleness import Stale

_RANGES_SHOWN = 3


def marks_by_step(registry: Registry, plan: str, partition: str) -> dict[str, Mark]:
    """The steps of one key whose values are stale."""
    catalog = registry.catalog
    steps = producers.of_plan(catalog, plan)
    return {
        steps[name]: mark
        for name in sources.stale_among(catalog, steps, partition)
        for mark in sources.marks(catalog, name, [partition]).values()
    }


def marks_by_key(registry: Registry, plan: str, partitions: Sequence[str]) -> dict[str, str]:
    """A reason for each of these partitions that has a stale value."""
    return {
        partition: mark.why
        for name in producers.of_plan(registry.catalog, plan)
        for partition, mark in sources.marks(registry.catalog, name, partitions).items()
    }


def print_stale(registry: Registry, found: Iterable[Stale]) -> None:
    print_grouped(registry, "cause", ((item, item.cause, item.reason) for item in found))


def print_grouped(registry: Registry, heading: str, rows: Iterable[tuple[Stale, str, str]]) -> None:
    """Each value comes with a word, which is shown under `heading`, and a reason."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for item, word, reason in rows:
        groups[item.name, word][item.key or ""] = reason
    listing = []
    for (name, word), reasons in groups.items():
        first, *others = dict.fromkeys(reasons.values())
        more = f" (and {count(len(others), 'other reason')})" if others else ""
        keys = ranges(reasons, producers.last_keys(registry.catalog, name, sys.maxsize))
        number = f"{len(reasons):,}" if keys else ""
        listing.append(
            (text(name, "bold"), keys, number, text(word, "yellow"), lines(first + more))
        )
    print_table(["name", "keys", "count", heading, "reason"], listing, "wwrlw")


def ranges(keys: Collection[str], among: Iterable[str]) -> str:
    """The first few runs of `keys` that no other key of `among` interrupts."""
    runs = groupby(sorted({*among, *keys} - {""}), keys.__contains__)
    found = [list(run) for is_wanted, run in runs if is_wanted]
    shown = [f"{run[0]} to {run[-1]}" if run[1:] else run[0] for run in found[:_RANGES_SHOWN]]
    more = sum(map(len, found[_RANGES_SHOWN:]))
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def print_restate_hint(registry: Registry, *plans: str, code: bool = False) -> None:
    """In a workspace it names no plan, since those that a plan reads may be stale too."""
    named = [plan for plan in plans if is_import_path(plan)]
    if not (named or find_workspace()):
        named = ["MODULE:PLAN"]
    hint("Bring up to date", "restate", *named, *["--code"] * code, registry=registry)
