"""`pending`: what keys wait for."""

import json as jsonlib
from collections.abc import Sequence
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
from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.runtime import Pending
from lazy_dagster.runtime.status import status_of

_MOST_SHOWN = 10


def pending(
    plan: Annotated[str | None, Argument(help="By default every plan.")] = None,
    key: Annotated[str | None, Argument(help="With a key, show the values to approve.")] = None,
    in_doubt: Annotated[
        bool, Option("--in-doubt", help="Only effects of which nobody knows if they happened.")
    ] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """List what keys wait for: approvals, files, times and effects in doubt."""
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


def describe(item: Pending) -> dict[str, Any]:
    """A pause as JSON."""
    about = {f.name: getattr(item, f.name) for f in fields(item) if f.name != "registry"}
    if item.kind == "approval" and (request := item.request):
        about |= {"digest": request.digest, "quorum": request.quorum, "covers": request.covers}
        about["form"] = request.form and jsonlib.loads(request.form)
    decisions = item.decisions if _id_to_answer(item) else []
    return about | {"decisions": [asdict(decision) for decision in decisions]}


def print_details(item: Pending) -> None:
    """All that a person needs to decide, with a preview of each value that a yes covers."""
    about = describe(item)
    form = about.get("form") or {}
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
        ("form", ", ".join(form.get("properties", ()))),
        *(("warning", lines(warning, "yellow")) for warning in warnings[:_MOST_SHOWN]),
        *((d["verdict"], f"by {d['by']} {d['comment']}") for d in about["decisions"]),
    ]
    print_fields(details)
    covered = list(item.covers.items())
    for label, ref in covered[:_MOST_SHOWN]:
        say()
        if print_preview(item.registry, ref, label):
            hint("All of it", "show", ref.hash, "--raw", registry=item.registry)
    if more := covered[_MOST_SHOWN:]:
        say(text(f"It covers {formats.count(len(more), 'more value')}; see --json.", "dim"))
    say()


def print_answers(items: Sequence[Pending]) -> None:
    """The commands that answer what a person can. Several are told apart by `pending`."""
    if not (items := list(filter(_id_to_answer, items))):
        return
    item, registry = items[0], items[0].registry
    if len(items) > 1:
        hint("Answer them", "pending", item.plan, item.key, registry=registry)
    elif item.kind == "approval":
        form = ["--answer", "JSON"] if item.request and item.request.form else []
        hint("Approve", "approve", item.id, *form, registry=registry)
        hint("Reject", "reject", item.id, registry=registry)
    else:
        for verdict in VERDICTS[item.kind]:
            hint("Settle", "settle", item.id, verdict.replace("_", "-"), registry=registry)
