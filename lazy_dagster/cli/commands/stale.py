"""`stale`: the values that are out of date."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from lazy_dagster.cli import staleness, targets
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import note, print_json
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.staleness import Stale, Survey, wirings_of


def stale(
    plans: Annotated[
        list[str] | None,
        Argument(help="By default all that the registry has, with dbt models and other assets."),
    ] = None,
    code: Annotated[
        bool, Option("--code", help="Also edited steps, and all that was made from them.")
    ] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """List the values that are out of date, and why. Nothing runs.

    Without `--code`, a bare name or no plan imports none of your code.
    """
    found = [
        (registry, [item for item in items if not plans or item.plan in names])
        for registry, names, items in (_with_code if code else _on_record)(plans or [], home)
    ]
    found = [(registry, items) for registry, items in found if items]
    if json:
        print_json([item for _, items in found for item in items])
    elif not found:
        note("Nothing is stale.")
    else:
        for registry, items in found:
            staleness.print_stale(registry, items)
            staleness.print_restate_hint(registry, *plans or (), code=code)


def _on_record(
    plans: list[str], home: str | None
) -> Iterator[tuple[Registry, set[str], list[Stale]]]:
    located = [targets.locate(plan, home) for plan in plans]
    registries = [registry for _, registry in located] or [existing_registry(home)]
    for location, registry in {each.location: each for each in registries}.items():
        names = {name for name, own in located if own.location == location}
        yield registry, names, Survey({}, registry, code=False).stale


def _with_code(
    plans: list[str], home: str | None
) -> Iterator[tuple[Registry, set[str], list[Stale]]]:
    chosen = [*map(targets.find, plans)] or targets.in_workspace()
    for registry, named in targets.by_registry(chosen, home).values():
        wirings = wirings_of([target.on_record(registry).plan for target in named.values()])
        yield registry, set(wirings), Survey(wirings, registry, code=True).stale
