"""`pending`: what keys wait for."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Annotated, Any

from typer import Argument, Option

from lazy_dagster import runtime
from lazy_dagster.cli import formats
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import (
    hint,
    lines,
    note,
    print_fields,
    print_json,
    print_table,
    say,
    text,
)
from lazy_dagster.cli.previews import print_preview
from lazy_dagster.cli.targets import locate
from lazy_dagster.cli.values import blank_form
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import effects
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.journal.states import EffectState
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Pending
from lazy_dagster.runtime.status import status_of

_MOST_SHOWN = 10
_PURPOSES = {
    "happened": "If it happened",
    "not_happened": "If not, have it sent",
    "keep": "Keep what was sent",
    "repeat": "Send it again",
    "same": "If it is the same, skip it",
    "different": "If it is another, have it sent",
}


def pending(
    plan: Annotated[str | None, Argument(help="By default every plan.")] = None,
    key: Annotated[str | None, Argument(help="With a key, show the values to decide on.")] = None,
    in_doubt: Annotated[
        bool, Option("--in-doubt", help="Only effects of which nobody knows if they happened.")
    ] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """List what keys wait for: approvals, files, times and decisions on effects."""
    name, registry = locate(plan, home) if plan else (None, existing_registry(home))
    found = [i for i in runtime.pending(registry, name, key) if i.kind == "doubt" or not in_doubt]
    if json:
        print_json([describe(item) for item in found])
    elif not found:
        note("No effect is in doubt." if in_doubt else "Nothing is waiting.")
    elif key is not None:
        for item in found[:_MOST_SHOWN]:
            print_details(item)
            print_answers([item])
            note("")
        if more := found[_MOST_SHOWN:]:
            say(text(f"{len(more):,} more wait. Without the key, they are all listed.", "dim"))
    else:
        listing = [
            (where(i), text(i.kind, "yellow"), _id_to_answer(i), lines(i.reason)) for i in found
        ]
        print_table(["step", "for", "id", "reason"], listing, "wllw")
        if first := next(filter(_id_to_answer, found), None):
            hint("Look at one", "pending", plan or first.plan, first.key, registry=registry)


def _id_to_answer(item: Pending) -> str:
    """Empty for a wait that ends by itself, without a person."""
    return item.id if item.kind == "approval" or item.kind in VERDICTS else ""


def where(item: Pending) -> str:
    return f"{item.plan}/{item.node}{item.scope} [{item.key}]"


def twin_of(item: Pending) -> Effect | None:
    """For a possible duplicate: the record that may be the same deed."""
    if item.kind != "duplicate":
        return None
    twin = effects.by_ids(item.registry, [item.id])[item.id].twin or ""
    return effects.by_ids(item.registry, [twin]).get(twin)


def describe(item: Pending) -> dict[str, Any]:
    """A pause as JSON."""
    about = {f.name: getattr(item, f.name) for f in fields(item) if f.name != "registry"}
    if item.kind == "approval" and (request := item.request):
        about |= {"digest": request.digest, "quorum": request.quorum, "covers": request.covers}
        about["form"] = item.form
    elif item.kind in VERDICTS:
        twin = twin_of(item)
        about["twin"] = twin and {"plan": twin.plan, "key": twin.key, "node": twin.node}
        about["form"] = item.form
        for side, refs in (("sent", item.sent), ("would_send", item.would_send)):
            about[side] = {
                label: {"hash": ref.hash, "preview": item.registry.summary(ref).preview}
                for label, ref in refs.items()
            }
    decisions = item.decisions if _id_to_answer(item) else []
    return about | {"decisions": [asdict(decision) for decision in decisions]}


def print_details(item: Pending) -> None:
    """All that a person needs to decide, with a preview of each value that it is about."""
    about = describe(item)
    form = about.get("form")
    say(text(where(item), "bold"), text(item.kind, "yellow"))
    # The checks that failed in this pass without blocking it.
    rows = status_of(item.registry, item.plan, item.key).checkpoints.values()
    warnings = [f"{r.node}{r.scope}: {c}" for r in rows for c in r.checks if not c.passed]
    details = [
        ("reason", lines(item.reason)),
        ("id", _id_to_answer(item)),
        ("since", formats.when(item.since)),
        ("next try", formats.when(item.condition.get("at"))),
        ("deadline", formats.when(item.deadline)),
        ("needs", about.get("quorum", 1) > 1 and f"{about['quorum']} approvers"),
        ("form", form is not None and blank_form(form)),
        *(("warning", lines(warning, "yellow")) for warning in warnings[:_MOST_SHOWN]),
        *((d["verdict"], f"by {d['by']} {d['comment']}") for d in about["decisions"]),
    ]
    print_fields(details)
    _print_values(item.registry, item.covers)
    was = "may have sent " if item.kind == "doubt" else "sent "
    _print_values(item.registry, item.sent, was)
    _print_values(item.registry, item.would_send, "would send ")
    say()


def _print_values(registry: Registry, refs: Mapping[str, ArtifactRef[Any]], side: str = "") -> None:
    listed = list(refs.items())
    for label, ref in listed[:_MOST_SHOWN]:
        say()
        if print_preview(registry, ref, side + label):
            hint("All of it", "show", ref.hash, "--raw", registry=registry)
    if more := listed[_MOST_SHOWN:]:
        say(text(f"And {formats.count(len(more), 'more value')}; see --json.", "dim"))


def print_answers(items: Sequence[Pending]) -> None:
    """The commands that answer what a person can. Several are told apart by `pending`."""
    if not (items := list(filter(_id_to_answer, items))):
        return
    item, registry = items[0], items[0].registry
    if len(items) > 1:
        hint("Answer them", "pending", item.plan, item.key, registry=registry)
    elif item.kind == "approval":
        hint("Approve", "approve", item.id, *_to_fill_in("--answer", item), registry=registry)
        hint("Reject", "reject", item.id, registry=registry)
    else:
        _print_verdicts(item)
    if any(each.kind == "held" for each in items):
        print_release(registry)


def print_release(registry: Registry) -> None:
    hint("Once all that was sent is settled as happened", "release", registry=registry)


def _print_verdicts(item: Pending) -> None:
    registry, settle = item.registry, ("settle", item.id)
    is_done = effects.by_ids(registry, [item.id])[item.id].state is EffectState.DONE
    for verdict in VERDICTS[item.kind]:
        # One that has happened is in doubt only for want of its result.
        if verdict == "release" or (verdict == "not_happened" and is_done):
            continue
        value = _to_fill_in("--value", item) if verdict == "happened" else []
        hint(_PURPOSES[verdict], *settle, verdict.replace("_", "-"), *value, registry=registry)
    if (twin := twin_of(item)) and twin.plan != item.plan:
        hint("If the plans always differ", *settle, "different", "--all-keys", registry=registry)


def _to_fill_in(option: str, item: Pending) -> list[str]:
    return [] if (form := item.form) is None else [option, blank_form(form)]
