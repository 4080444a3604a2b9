"""A stored value, and the revision that holds it, as several commands show them."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from lazy_dagster.cli.formats import count
from lazy_dagster.cli.output import data_lines, say, text
from lazy_dagster.cli.rows import print_grid
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import Provenance, Registry, Revision

_LONGEST_JSON_LINE = 80


def describe(revision: Revision) -> dict[str, Any]:
    """A revision as JSON."""
    fields = ("name", "partition", "revision", "hash", "created_at")
    provenance = {k.rstrip("_"): v for k, v in asdict(revision.provenance).items() if k != "order"}
    return {**{field: getattr(revision, field) for field in fields}, "provenance": provenance}


def maker(made: Provenance) -> str:
    step = made.plan and f"{made.plan}/{made.step}, pass {made.pass_}"
    return ", ".join(filter(None, [step, made.run_id and f"run {made.run_id[:8]}"]))


def print_preview(registry: Registry, ref: ArtifactRef[Any], label: str = "") -> bool:
    """A value's type and its first rows or lines, without reading it. True if that is not all."""
    summary = registry.summary(ref)
    title = (text(label, "bold"), text(summary.type, "cyan"))
    if isinstance(summary.preview, str):
        say(*title)
        say(data_lines(summary.preview if summary.type == "str" else _indented(summary.preview)))
        return summary.preview.endswith("…")
    height, width = summary.rows or 0, summary.width or 0
    say(*title, f"{count(height, 'row')}, {count(width, 'column')}")
    columns = summary.columns[: len(summary.preview[0])] if summary.preview else summary.columns
    print_grid([c for c, _ in columns], summary.preview, [kind for _, kind in columns])
    if more := height - len(summary.preview):
        say(text(count(more, "more row"), "dim"))
    return True


def _indented(preview: str) -> str:
    with suppress(ValueError):  # It is JSON only if it was not cut short.
        value = json.loads(preview)
        if isinstance(value, dict) and len(preview) > _LONGEST_JSON_LINE:
            return json.dumps(value, indent=2, ensure_ascii=False)
    return preview
