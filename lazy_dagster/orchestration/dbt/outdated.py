"""When a model fails, keep its last good head from being read as if it were today's."""

import re
from contextlib import suppress
from dataclasses import replace

from lazy_dagster.plan import Step
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan, PlanFailed

_STEP = "build"


def mark_outdated(registry: Registry, name: str, order: float) -> None:
    """Make steps refuse the head of `name` until it is published again. SQL still sees it.

    Steps refuse a head whose producer's latest launch has failed, so this records such a launch
    and names it as the producer. A build that was pinned after `order` keeps its head as it is.
    """
    if registry.head(name) is None:
        return

    def build() -> bool:
        raise RuntimeError(f"dbt did not build and test {name}")

    producer = "dbt_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    with suppress(PlanFailed):
        Plan(producer, Step(build, _STEP)).run(registry=registry)
    with registry.catalog.write() as tx:
        if head := registry.revisions.one(tx, name, None):
            made = replace(head.provenance, plan=producer, step=_STEP, order=order)
            registry.commit(tx, head.ref, name, provenance=made)
