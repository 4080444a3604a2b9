"""Values, costs and check results as Dagster metadata.

Dagster's event log is not encrypted. For an encrypted registry nothing here shows content.
"""

import re
from typing import Any

import dagster as dg

from lazy_dagster.codecs import ArtifactRef, Summary
from lazy_dagster.orchestration.reporting.previews import preview, table
from lazy_dagster.registry import Registry
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import CheckReport, Cost, NodeReport

Metadata = dict[str, Any]
MAX_TEXT = 2000
MAX_TRANSCRIPT = 50_000
_WITHHELD = "(the registry is encrypted: see `lazy-dagster status`)"


def ref_metadata(registry: Registry, ref: ArtifactRef[Any]) -> Metadata:
    """A value's hash, size and row count, and unless it is encrypted its schema and a preview."""
    summary = registry.summary(ref)
    metadata: Metadata = {}
    if summary.rows is not None:
        metadata["dagster/row_count"] = summary.rows
    if not registry.encrypted:
        if text := preview(registry, ref, summary):
            metadata["preview"] = dg.MetadataValue.md(text)
        if summary.columns:
            columns = [dg.TableColumn(name, kind) for name, kind in summary.columns]
            metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata | {"hash": ref.hash, "bytes": ref.size}


def step_metadata(registry: Registry, report: NodeReport) -> Metadata:
    """What a step gave to `ctx.metadata`. Of an encrypted registry's, only the numbers."""
    given = report.metadata.items()
    return {n: v for n, v in given if not registry.encrypted or isinstance(v, int | float)}


def cost_metadata(cost: Cost) -> Metadata:
    """Tokens and dollars, if there are any."""
    if cost == Cost():
        return {}
    price: Metadata = {"cost": "unknown"} if cost.usd is None else {"cost_usd": float(cost.usd)}
    return price | {name: count for name, count in vars(cost).items() if name != "usd" and count}


def transcript_metadata(registry: Registry, ref: ArtifactRef[Any]) -> Metadata:
    """An agent's transcript, cut short at a section's end if it is long."""
    from lazy_dagster.agents import Transcript

    if registry.encrypted:
        return {}
    text = mask_secrets(registry.get(ref, as_=Transcript).markdown())
    if len(text) > MAX_TRANSCRIPT:
        # A cut may fall inside a fence, so the rest of the Markdown could not be trusted.
        start = f"{text[:MAX_TRANSCRIPT]}\n… ({ref.hash} has the rest)"
        text = Summary("", preview=start).markdown()
    return {"transcript": dg.MetadataValue.md(text)}


def check_metadata(registry: Registry, report: CheckReport) -> Metadata:
    """How many rows failed a check, and some of them."""
    metadata: Metadata = {} if report.count is None else {"count": report.count}
    if report.sample and not registry.encrypted:
        metadata["sample"] = dg.MetadataValue.md(table(report.sample))
    return metadata


def redacted(registry: Registry, text: str) -> str:
    """Free text from a step, such as a reason, which may quote the data."""
    return _WITHHELD if text and registry.encrypted else mask_secrets(text)[:MAX_TEXT]


def escaped(text: str) -> str:
    """Text for a place that Dagster renders as Markdown, such as a description."""
    return re.sub(r"[!#&*<>\[\]\\_`|~]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
