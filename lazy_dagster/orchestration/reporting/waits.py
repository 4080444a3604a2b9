"""What a waiting key shows: why, what a yes would cover, and links that answer it in a click."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import dagster as dg
import yaml

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import effects
from lazy_dagster.journal.approvals import ApprovalRequest
from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.journal.states import EffectState, PauseKind
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.decisions import FILL_IN, decision_config, decision_job_name
from lazy_dagster.orchestration.reporting.metadata import Metadata, escaped, redacted
from lazy_dagster.orchestration.reporting.previews import preview
from lazy_dagster.registry import MissingArtifact
from lazy_dagster.runtime import Pending

MAX_WAITS = 10
MAX_PREVIEWS = 5
MAX_RECORDS = 50
_LABELS = {
    "approve": "Approve",
    "reject": "Reject",
    "happened": "It happened",
    "not_happened": "It did not happen",
    "keep": "Keep it",
    "repeat": "Do it again",
    "same": "It is the same",
    "different": "It is different",
    "release": "Release the registry",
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
    return " · ".join([reason, *_links(specs, first).values()])


def reopen_link(specs: PlanSpecs, request: ApprovalRequest) -> str:
    """The link that lifts a rejection or an expiry."""
    return f"[Ask again]({_url(specs, request, 'reopen', {})})"


def _entries(specs: PlanSpecs, wait: Pending) -> Metadata:
    entries: Metadata = {"reason": redacted(wait.registry, wait.reason)}
    links = _links(specs, wait)
    entries |= {label.lower(): dg.MetadataValue.md(link) for label, link in links.items()}
    if not wait.registry.encrypted:
        entries |= _previews(wait)
    if request := wait.request:
        entries["digest"] = request.digest
        if request.quorum > 1:
            entries["approvers needed"] = request.quorum
    entries["since"] = dg.MetadataValue.timestamp(wait.since)
    if wait.deadline:
        entries["deadline"] = dg.MetadataValue.timestamp(wait.deadline)
    return entries | ({"id": wait.id} if links else {})


def _previews(wait: Pending) -> Metadata:
    """What a yes covers, or an effect's arguments then and now, with those that differ first."""

    def shown(ref: ArtifactRef[Any]) -> Any:
        summary = wait.registry.summary(ref)
        size = "" if summary.rows is None else f"\n\n{summary.rows:,} rows in all"
        return dg.MetadataValue.md(preview(wait.registry, ref, summary, MAX_RECORDS) + size)

    entries = {f"covers {name}": shown(r) for name, r in list(wait.covers.items())[:MAX_PREVIEWS]}
    try:
        sent, unsent = wait.sent, wait.would_send
        same = {name for name in sent.keys() & unsent if sent[name].hash == unsent[name].hash}
        for name in sorted(sent | unsent, key=same.__contains__)[:MAX_PREVIEWS]:
            if name in sent:
                entries[f"sent {name}"] = shown(sent[name])
            if name in unsent:
                entries[f"would send {name}"] = "the same" if name in same else shown(unsent[name])
    except MissingArtifact:
        entries["sent"] = "(no longer in the registry)"
    return entries


def _links(specs: PlanSpecs, wait: Pending) -> dict[str, str]:
    """By label, a link for each verdict that would be accepted."""
    choices: dict[str, tuple[str, dict[str, Any]]] = {}
    if wait.kind == PauseKind.APPROVAL:
        form = {"answer": _blank(schema, schema, defaults=True)} if (schema := wait.form) else {}
        choices = {_LABELS["approve"]: ("approve", form), _LABELS["reject"]: ("reject", {})}
    elif wait.kind in VERDICTS:
        effect = effects.by_ids(wait.registry, [wait.id])[wait.id]
        stamp = {"stamp": wait.condition["record"]}  # Its id stays from one question to the next.
        for verdict in VERDICTS[wait.kind]:
            if verdict == "happened":
                choices[_LABELS[verdict]] = verdict, _result_form(wait, effect) | stamp
            elif verdict != "not_happened" or effect.state is not EffectState.DONE:
                choices[_LABELS[verdict]] = verdict, stamp
        twins = effects.by_ids(wait.registry, filter(None, [effect.twin])).values()
        if wait.kind == PauseKind.DUPLICATE and any(twin.plan != wait.plan for twin in twins):
            choices["Different for all keys"] = "different", {"all_keys": True, **stamp}
    return {label: f"[{label}]({_url(specs, wait, *choice)})" for label, choice in choices.items()}


def _result_form(wait: Pending, effect: effects.Effect) -> dict[str, Any]:
    if (schema := wait.form) is not None:
        return {"answer": _blank(schema, schema, defaults=False)}
    if effect.form and effect.form["required"]:  # Such as a table.
        return {"answer_hash": f"{FILL_IN}the hash of registry.put(result)"}
    return {}


def _blank(schema: Any, root: Mapping[str, Any], defaults: bool, depth: int = 4) -> Any:
    """A value in the shape of a JSON schema, with a placeholder for each part to fill in."""
    schema = schema if isinstance(schema, Mapping) else {}
    if defaults and "default" in schema:
        return schema["default"]
    schema = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    if depth and (fields := schema.get("properties")):
        return {name: _blank(field, root, defaults, depth - 1) for name, field in fields.items()}
    if depth and schema.get("items"):
        return [_blank(schema["items"], root, defaults, depth - 1)]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        blanks = [_blank(option, root, defaults, max(depth - 1, 0)) for option in options]
        shaped = [blank for blank in blanks if not isinstance(blank, str)]
        kinds = (blank.removeprefix(FILL_IN) for blank in blanks)
        return shaped[0] if shaped else FILL_IN + " or ".join(kinds)
    kind = " or ".join(map(str, schema.get("enum", ()))) or schema.get("format", schema.get("type"))
    return f"{FILL_IN}{kind or 'any value'}"


def _url(
    specs: PlanSpecs, wait: Pending | ApprovalRequest, verdict: str, fields: Mapping[str, Any]
) -> str:
    config = decision_config(specs.plan, wait.id, verdict, by="", comment="", **fields)
    about = f"# {wait.plan}/{wait.node}{wait.scope} [{wait.key}]".encode("unicode_escape").decode()
    text = f"{about}\n# Put your name in `by`.\n{yaml.safe_dump(config, sort_keys=False)}"
    return f"/guess/{decision_job_name(specs.plan)}/playground/setup?config={quote(text, safe='')}"
