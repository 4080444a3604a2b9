"""What a waiting key shows: why, what a yes would cover, and links that answer it in a click."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import dagster as dg
import yaml

from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.decisions import decision_config, decision_job_name
from lazy_dagster.orchestration.reporting.metadata import Metadata, escaped, preview, redacted
from lazy_dagster.runtime import Pending

MAX_WAITS = 10
MAX_PREVIEWS = 5
_LABELS = {
    "approve": "Approve",
    "reject": "Reject",
    "happened": "It happened",
    "not_happened": "It did not happen",
    "keep": "Keep it",
    "repeat": "Do it again",
}


def wait_metadata(specs: PlanSpecs, waits: Sequence[Pending]) -> Metadata:
    """The entries for what one asset waits for. A map may wait for many things at once."""
    metadata: Metadata = {}
    for wait in waits[:MAX_WAITS]:
        suffix = f" ({wait.node}{wait.scope})" if len(waits) > 1 else ""
        metadata |= {label + suffix: value for label, value in _entries(specs, wait).items()}
    if len(waits) > MAX_WAITS:
        metadata["more"] = f"{len(waits) - MAX_WAITS} more: see `lazy-dagster pending`"
    return metadata


def wait_description(specs: PlanSpecs, waits: Sequence[Pending]) -> str:
    """The first reason, and its links too: a check's page folds Markdown metadata away."""
    first, *others = waits
    reason = escaped(redacted(first.registry, first.reason))
    if others:
        return f"{reason} (and {len(others)} more)"
    return " · ".join([reason, *(_link(specs, first, verdict) for verdict in _verdicts(first))])


def _verdicts(wait: Pending) -> Sequence[str]:
    return ("approve", "reject") if wait.kind == "approval" else VERDICTS.get(wait.kind, ())


def _entries(specs: PlanSpecs, wait: Pending) -> Metadata:
    entries: Metadata = {"reason": redacted(wait.registry, wait.reason)}
    for verdict in (verdicts := _verdicts(wait)):
        entries[_LABELS[verdict].lower()] = dg.MetadataValue.md(_link(specs, wait, verdict))
    if not wait.registry.encrypted:
        for label, ref in list(wait.covers.items())[:MAX_PREVIEWS]:
            summary = wait.registry.summary(ref)
            size = "" if summary.rows is None else f"\n\n{summary.rows:,} rows in all"
            entries[f"covers {label}"] = dg.MetadataValue.md(preview(summary) + size)
    if request := wait.request:
        entries["digest"] = request.digest
        if request.quorum > 1:
            entries["approvers needed"] = request.quorum
    entries["since"] = dg.MetadataValue.timestamp(wait.since)
    if wait.deadline:
        entries["deadline"] = dg.MetadataValue.timestamp(wait.deadline)
    return entries | ({"id": wait.id} if verdicts else {})


def _link(specs: PlanSpecs, wait: Pending, verdict: str) -> str:
    fields: dict[str, Any] = {"by": "", "comment": ""}
    if verdict == "approve" and (request := wait.request) and request.form:
        form = json.loads(request.form).get("properties", {})
        fields["answer"] = {name: field.get("default") for name, field in form.items()}
    if wait.kind in VERDICTS:  # An effect keeps its id from one question to the next.
        fields["stamp"] = wait.condition["record"]
    config = decision_config(specs.plan, wait.id, verdict, **fields)
    about = f"# {wait.plan}/{wait.node}{wait.scope} [{wait.key}]".encode("unicode_escape").decode()
    text = f"{about}\n{yaml.safe_dump(config, sort_keys=False)}"
    url = f"/guess/{decision_job_name(specs.plan)}/playground/setup?config={quote(text, safe='')}"
    return f"[{_LABELS[verdict]}]({url})"
