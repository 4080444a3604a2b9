"""Which steps of one key a restatement runs, what is at stake, and what the run needs."""

from collections.abc import Iterable, Sequence

from lazy_dagster.journal import approvals, checkpoints, effects, passes
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import FromAsset, Wiring
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.renaming import recorded_name
from lazy_dagster.runtime.request import Request
from lazy_dagster.runtime.staleness import Stale


def selection(
    registry: Registry, wiring: Wiring, pass_: Pass, stale: set[str], waiting: set[str]
) -> list[str]:
    """The stale steps, those after them that the key has reached, and all that these need.

    The engine keeps what is unchanged. An effect that the key has never reached is left out,
    unless the key was cut off before it: adding one to a plan must not send it for past dates.
    """
    order = wiring.selectable
    reached = checkpoints.owners(registry, pass_)
    last = max((place for place, name in enumerate(order) if name in reached), default=-1)
    # A restatement that has lifted a stop, and then failed, still wants what lay behind it.
    is_cut_off = stale and (pass_.ended_early or pass_.restating)
    cut_off = set(order[last + 1 :] if is_cut_off else ()) & set(pass_.wanted or order)
    unsent = {n for n in order if n not in reached and n not in cut_off and wiring.acts(n)}
    wanted = stale | (wiring.downstream(stale) & reached) | cut_off
    needed = wiring.upstream(wanted - waiting - wiring.downstream(unsent))
    return [name for name in order if name in needed and (name in wanted or not wiring.acts(name))]


def at_stake(
    wiring: Wiring, registry: Registry, partition: str, items: Sequence[Stale]
) -> tuple[int, int]:
    """How many requests and effects of a key rest on these values."""
    plan = recorded_name(wiring, registry)
    may_have_any = any(map(wiring.asks_or_acts, wiring.selectable))
    if not (may_have_any and (pass_ := passes.latest(registry, plan, partition))):
        return 0, 0
    rows, listed = checkpoints.of_pass(registry, pass_), owners_of(wiring, items)
    done = {row.node for row in rows.values() if row.is_done and not row.scope}
    touched = listed | (wiring.downstream(listed) - done)
    touched |= {wiring.former_names.get(name, name) for name in touched}
    at = {address for address, row in rows.items() if row.owner in touched}
    asked = approvals.standing(registry, plan, pass_.key)
    sent = effects.of_key(registry, plan, pass_.key)
    return (
        sum((each.node, each.scope) in at for each in asked),
        sum((each.node, each.scope) in at and each.must_be_accounted_for for each in sent),
    )


def require_no_calendar(wiring: Wiring, registry: Registry) -> None:
    """The registry keeps a definition, but no list of keys. A window would fail without it."""
    has_window = any(source.window for a in wiring.assets.values() for source in a.external)
    if has_window and passes.last_calendar(registry, wiring.name) not in (None, "daily", "hourly"):
        raise ValueError(f"{wiring.name} reads a window of its keys. Pass them in partitions=.")


def require_loader(request: Request, pass_: Pass) -> None:
    """Without its IO manager, an asset that the key has read would pass for a missing one."""
    read = (source for asset in request.wiring.assets.values() for source in asset.external)
    names = [] if request.load_asset else [s.name for s in read if type(s) is FromAsset]
    for name in names:
        if request.partitionings.of(request.registry, name) is None:
            rows = checkpoints.of_pass(request.registry, pass_).values()
            if any(at.startswith((f"<{name}>", f"<{name} ")) for row in rows for at in row.inputs):
                raise ValueError(
                    f"{pass_.plan} reads the asset {name!r}, which is not in the registry. Restate "
                    "it with `lazy-dagster restate`, or with the job registry_restate."
                )


def owners_of(wiring: Wiring, items: Iterable[Stale]) -> set[str]:
    """The always-run nodes that make these values."""
    return {wiring.published[item.step].owner for item in items if item.step in wiring.published}
