"""Compare a replay with its past pass: values, routes, checks and cost."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any

from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.codecs.summary import clip
from lazy_dagster.journal import costs, scopes
from lazy_dagster.journal.checkpoints import Checkpoints
from lazy_dagster.journal.costs import Cost
from lazy_dagster.journal.states import PassState
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.selection import is_predicate
from lazy_dagster.plan.wired import WiredRoute
from lazy_dagster.registry import Head, MissingArtifact, Provenance, Registry
from lazy_dagster.runtime.replay.engine import ReplayEngine
from lazy_dagster.runtime.replay.past import find_pass, taken
from lazy_dagster.runtime.replay.report import Change, Replayed
from lazy_dagster.runtime.result import Result

_LARGEST_READ = 1_000_000
_FIELDS_SHOWN = 3


def compare(engine: ReplayEngine, result: Result) -> Replayed:
    """`engine` has ended with `result`."""
    scratch, past, wiring = engine.registry, engine.past, engine.wiring
    original, new = engine.original, engine.new
    before, after = _declared(past.rows), _declared(engine.record.rows)
    values = {}
    for name, node in wiring.nodes.items():
        if node.artifact or name in new:
            was = original.nodes[name].result if name in original.nodes else name
            old, now = before.get((was, "")), after.get((node.result, ""))
            if old and now and old.value and now.value and old.value != now.value:
                values[name] = _describe(scratch, old.value, now.value)
    ran = list(dict.fromkeys(engine.ran))
    edited = [
        name
        for name, scope in ran
        if name not in new
        and (old := before.get((name, scope)))
        and (now := after.get((name, scope)))
        and old.code != now.code
    ]
    # The pass's status, which is `open` after a selection although the run is done.
    status = find_pass(scratch, *past.pass_.id).status
    is_held = engine.held and status is PassState.PAUSED
    return Replayed(
        *past.pass_.id,
        status=Change(past.pass_.status.value, "held" if is_held else status.value),
        reason=result.reason,
        values=values,
        routes=_changes(_routes(original, before), _routes(wiring, after), "not reached"),
        checks=_changes(_checks(before), _checks(after), "not run", "passed"),
        held={name + scope: reason for (name, scope), reason in engine.held.items()},
        ran=tuple(name + scope for name, scope in ran),
        edited=tuple(dict.fromkeys(edited)),
        cost=_cost(engine, result.cost),
        spent=result.cost,
        result=result,
    )


def _declared(rows: Checkpoints) -> Checkpoints:
    return {at: row for at, row in rows.items() if row.scope == scopes.declared(row.scope)}


def _changes(
    before: Mapping[str, str], after: Mapping[str, str], absent: str, dull: str = ""
) -> dict[str, Change[str]]:
    """What differs, apart from a `dull` entry that only one side has."""
    both = {n: Change(before.get(n, absent), after.get(n, absent)) for n in {**before, **after}}
    return {n: c for n, c in both.items() if c.before != c.after and {*c} != {absent, dull}}


def _routes(wiring: Wiring, rows: Checkpoints) -> dict[str, str]:
    """The label of each branch that was taken; for a predicate or the default, its node's name."""
    found = {}
    for name, scope in rows:
        route = wiring.nodes.get(name.removesuffix(".choice"))
        if isinstance(route, WiredRoute) and (at := taken(rows, route, scope)) is not None:
            labels = [label for label, _ in route.node.branches[at : at + 1]]
            label = labels[0] if labels and not is_predicate(labels[0]) else route.branches[at].name
            found[route.name + scope] = str(getattr(label, "value", label))
    return found


def _checks(rows: Checkpoints) -> dict[str, str]:
    return {
        f"{row.node}{row.scope}.{check.name}": "passed" if check.passed else "failed"
        for row in rows.values()
        for check in row.checks
    }


def _cost(engine: ReplayEngine, spent: Cost) -> Change[Cost]:
    """The steps that the replay took over cost the same on both sides."""
    reached = {at for at, report in engine.reports.items() if report.state != "skipped"}
    kept = reached - set(engine.ran)
    paid = costs.payments(engine.registry.real, *engine.past.pass_.id)
    again = (each.cost for each in paid if (each.node, scopes.declared(each.scope)) in kept)
    return Change(sum((each.cost for each in paid), Cost()), sum(again, spent))


def _describe(registry: Registry, before: str, after: str) -> str:
    try:
        old, new = registry.ref(before), registry.ref(after)
        if old.is_table and new.is_table:
            return _tables(registry, old, new)
        if old.is_table or new.is_table or max(old.size, new.size) > _LARGEST_READ:
            return " → ".join(f"{registry.summary(r).type} of {r.size:,} bytes" for r in (old, new))
        found = list(islice(_fields("", registry.get(old), registry.get(new)), _FIELDS_SHOWN + 1))
    except MissingArtifact:
        return "differs from a value that has been collected"
    except CodecError:  # It can only be read as its own type, which may have been edited since.
        found = []
    return "; ".join(found[:_FIELDS_SHOWN] + ["…"] * (len(found) > _FIELDS_SHOWN)) or "differs"


def _tables(registry: Registry, *refs: ArtifactRef[Any]) -> str:
    from lazy_dagster.registry.query.diff import diff

    now = datetime.now(UTC)
    found = diff(registry, *(Head("value", None, 0, r, Provenance(), now, r.hash) for r in refs))
    old, new = (registry.summary(ref).rows for ref in refs)
    parts = [f"{old:,} → {new:,} rows (+{found.rows_added:,} -{found.rows_removed:,})"]
    columns = {"new": found.columns_added, "no": found.columns_removed}
    parts += [f"{how} column {clip(name)}" for how, names in columns.items() for name in names]
    parts += [f"{clip(name)}: {Change(*types)}" for name, types in found.types_changed.items()]
    return "; ".join(parts[: _FIELDS_SHOWN + 1])


def _fields(path: str, old: Any, new: Any) -> Iterator[str]:
    """Each place where two plain values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _fields(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif (shown := Change(repr(old), repr(new))).before != shown.after:
        # Long values are shown from just before the first difference.
        same = takewhile(lambda pair: pair[0] == pair[1], zip(*shown, strict=False))
        start = len(list(same)) - 10 if max(map(len, shown)) > 40 else 0
        parts = (clip(f"…{text[start:]}" if start > 0 else text, 40) for text in shown)
        yield f"{clip(path)}{path and ': '}{Change(*parts)}"
