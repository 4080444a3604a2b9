"""How a plan and a result look in a notebook."""

from __future__ import annotations

from contextlib import suppress
from html import escape
from typing import TYPE_CHECKING

from lazy_dagster.plan import Wiring
from lazy_dagster.plan.mermaid import mermaid
from lazy_dagster.registry import MissingArtifact

if TYPE_CHECKING:
    from lazy_dagster.runtime.result import NodeReport, Result


def plan_markdown(wiring: Wiring) -> str:
    return f"```mermaid\n{mermaid(wiring)}\n```"


def result_html(result: Result) -> str:
    """A table of the nodes, and what the key waits for. It loads no value."""
    heading = f"{result.plan} [{result.key}], pass {result.pass_}: {result.status}"
    rows = [_row("th", "step", "state", "time", "value", "reason")]
    for node in result.nodes.values():
        took = f"{node.seconds:.2f} s" if node.seconds else ""
        rows.append(_row("td", node.name, node.state, took, _value(node), node.reason))
    waits = "".join(
        f"<li>{escape(f'{item.node}{item.scope} ({item.kind}): {item.reason}')}</li>"
        for item in result.pending
    )
    table = f"<table><caption>{escape(heading)}</caption>{''.join(rows)}</table>"
    return table + (f"<p>Waiting:</p><ul>{waits}</ul>" if waits else "")


def _row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _value(node: NodeReport) -> str:
    if node.hash:
        with suppress(MissingArtifact):  # A result can outlive the values of its pass.
            summary = node.registry.summary(node.hash)
            return summary.type + ("" if summary.rows is None else f", {summary.rows:,} rows")
    return ""
