"""A key's steps as a tree, from the plan and its checkpoints or from the checkpoints alone."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from rich.table import Table
from rich.text import Text

from lazy_dagster.cli import spelling
from lazy_dagster.cli.output import lines, state, table, text
from lazy_dagster.plan.wired import Wired, WiredChain
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import NodeReport, Pending, Result, checkpoints, scopes
from lazy_dagster.runtime.decisions import moment
from lazy_dagster.runtime.passes import Pass
from lazy_dagster.runtime.result import CheckReport

_ITEMS_SHOWN = 5
_FINISHED = ("done", "ran", "kept", "skipped")
_BOOKKEEPING = (".choice", ".items", ".until", ".failed", ".checkpoint")
_SELF_EVIDENT = ("it was paused", "it failed", "a check failed", "this is a new pass")
_GRAVEST_FIRST = (
    "failed",
    "blocked",
    "rejected",
    "paused",
    "stopped",
    "due",
    "ran",
    "kept",
    "done",
)


@dataclass
class Line:
    """A node, or one item or round of it (`scope`), with the nodes inside it in `steps`."""

    name: str
    state: str
    scope: str = ""
    reason: str = ""
    seconds: float | None = None
    finished_at: datetime | None = None
    hash: str | None = None
    checks: Sequence[CheckReport] = ()
    steps: list["Line"] = field(default_factory=list)


def of_result(result: Result) -> list[Line]:
    """Every node of the plan, in the plan's own shape."""
    reports = defaultdict(list)
    for report in result.steps:
        reports[report.name].append(report)

    def visit(node: Wired) -> list[Line]:
        inside = [line for child in node.children for line in visit(child)]
        if isinstance(node, WiredChain):
            return [Line(node.name, _gravest(inside), steps=inside)] if inside else []
        unreached = [result.nodes[node.name]] if node.name in result.nodes else []
        own = [_of_report(report) for report in reports[node.name] or unreached]
        if own:
            own[-1].steps = inside
        return own

    return [line for node in result.wiring.root.nodes for line in visit(node)]


def of_catalog(registry: Registry, pass_: Pass, waiting: Sequence[Pending]) -> list[Line]:
    """The nodes that the pass has reached, each under the always-run node that holds it."""
    rows = checkpoints.of_pass(registry.catalog, *pass_.id).values()
    found: dict[str, dict[tuple[str, str], Line]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.finished_at):
        if row.state == "done" and row.node.endswith(_BOOKKEEPING):
            continue
        found[row.owner][row.node, row.scope] = Line(
            *(row.node, row.state, row.scope, registry.unseal(row.note) if row.note else ""),
            *(row.seconds, moment(row.finished_at), row.value, checks_of(registry, row)),
        )
    for item in waiting:  # A crash leaves an effect in doubt, and no checkpoint that says so.
        found[item.owner][item.node, item.scope] = Line(
            item.node, "paused", item.scope, item.reason
        )
    tree = []
    for owner, members in found.items():
        top = members.pop((owner, ""), None)
        order = {name: n for n, name in enumerate(dict.fromkeys(name for name, _ in members))}
        inside = sorted(members.values(), key=lambda line: order[line.name])
        unfinished = [line for line in inside if line.state not in _FINISHED]
        tree.append(top or Line(owner, _gravest(unfinished)))
        tree[-1].steps = inside
        if top and top.seconds is not None:
            # What a step runs inside itself is in its time already; a node's children are not.
            children = (line for line in inside if scopes.declared(line.scope) == line.scope)
            top.seconds += sum(line.seconds or 0 for line in children)
    return tree


def checks_of(registry: Registry, row: checkpoints.Checkpoint) -> list[CheckReport]:
    """The verdicts that were recorded with a checkpoint."""
    return [CheckReport(**c) for c in json.loads(registry.unseal(row.checks))] if row.checks else []


def walk(steps: Sequence[Line]) -> Iterator[Line]:
    for line in steps:
        yield line
        yield from walk(line.steps)


def tree(steps: Sequence[Line], times: bool = True) -> Table:
    """Each step with its state, its time and its reason."""
    rows = []
    for guide, line in _with_guides(steps, ""):
        name = text(guide, "dim") + text(line.name + line.scope, "dim" * (line.state == "skipped"))
        took = spelling.duration(line.seconds) if line.seconds else ""
        rows.append((name, state(line.state), *[text(took, "dim")] * times, _remark(line)))
    return table(None, rows, "llrw" if times else "llw")


def _remark(line: Line) -> Text:
    # A node's reason is that of the step inside it, which is shown there.
    repeated = any(inner.reason == line.reason for inner in walk(line.steps))
    trivial = line.state in _FINISHED and line.reason in _SELF_EVIDENT
    remarks = [] if repeated or trivial else [lines(line.reason, "dim" * (line.state in _FINISHED))]
    remarks += [lines(str(c), "yellow") for c in line.checks if not c.passed and not c.blocking]
    return Text("\n").join(filter(None, remarks))


def _with_guides(steps: Sequence[Line], indent: str) -> Iterator[tuple[str, Line]]:
    shown = [line for _, same in groupby(steps, lambda s: s.name) for line in _folded(list(same))]
    for line in shown:
        last = line is shown[-1]
        yield indent + ("└─ " if last else "├─ "), line
        yield from _with_guides(line.steps, indent + ("   " if last else "│  "))


def _folded(items: list[Line]) -> list[Line]:
    """Of a long map or loop: the first few unfinished items, and a count of the rest by state."""
    if len(items) <= _ITEMS_SHOWN:
        return items
    ranked = sorted(items, key=lambda line: _gravity(line.state))
    shown = [line for line in ranked[:_ITEMS_SHOWN] if line.state not in _FINISHED]
    rest = Counter(line.state for line in ranked[len(shown) :])
    shown += [Line(items[0].name, name, f" (x{number:,})") for name, number in rest.items()]
    shown[-1].steps = shown[-1].steps or items[-1].steps
    return shown


def _of_report(report: NodeReport) -> Line:
    finished_at = moment(report.finished_at) if report.finished_at else None
    seconds = report.seconds if report.state not in ("due", "skipped") else None
    reason = "" if report.reason == "it was not reached" else report.reason
    return Line(
        *(report.name, report.state, report.scope, reason),
        *(seconds, finished_at, report.hash, report.checks),
    )


def _gravity(name: str) -> int:
    return _GRAVEST_FIRST.index(name) if name in _GRAVEST_FIRST else len(_GRAVEST_FIRST)


def _gravest(steps: Sequence[Line]) -> str:
    return min((line.state for line in steps), key=_gravity, default="due")
