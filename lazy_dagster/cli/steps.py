"""A key's steps as a tree, shaped by its plan or else by the assets that hold them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from rich.text import Text

from lazy_dagster.cli import formats
from lazy_dagster.cli.output import lines, print_table, state, text, tree_lines
from lazy_dagster.journal import scopes
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.journal.states import WORST_FIRST, worst
from lazy_dagster.plan.wired import Wired, WiredChain
from lazy_dagster.registry.heads.store import moment
from lazy_dagster.registry.provenance.sources import Mark
from lazy_dagster.runtime import CheckReport, NodeReport, Result
from lazy_dagster.runtime.status import KeyStatus

_ITEMS_SHOWN = 5
_FINISHED = ("done", "ran", "kept", "skipped")
_SELF_EVIDENT = (Cause.PAUSED, Cause.FAILED, Cause.BLOCKED, Cause.NEW_PASS)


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
    cause: Cause | None = None
    steps: list["Line"] = field(default_factory=list)


def of_result(result: Result) -> list[Line]:
    """Every node of the plan, in the plan's own shape."""
    reports = defaultdict(list)
    for report in result.steps:
        reports[report.name].append(report)

    def visit(node: Wired) -> list[Line]:
        inside = [line for child in node.children for line in visit(child)]
        if isinstance(node, WiredChain):
            states = [line.state for line in inside]
            return [Line(node.name, worst(states), steps=inside)] if inside else []
        unreached = [result.nodes[node.name]] if node.name in result.nodes else []
        own = [_of_report(report) for report in reports[node.name] or unreached]
        if own:
            own[-1].steps = inside
            was = result.wiring.former_names.get(node.name)
            if was and own[-1].cause is Cause.NOT_RUN:
                own[-1].reason += f" under this name, and is kept if it has as {was!r}"
        return own

    return [line for node in result.wiring.root.nodes for line in visit(node)]


def of_status(status: KeyStatus) -> list[Line]:
    """The nodes that the key has reached, each under the always-run node that holds it."""
    tree = []
    # A holder with no outcome of its own is still to finish, unless the pass ended inside it.
    unfinished = [] if status.pass_.ended_early else ["due"]
    for owner, reports in status.nodes().items():
        members = {(report.name, report.scope): _of_report(report) for report in reports}
        top = members.pop((owner, ""), None)
        order = {name: n for n, name in enumerate(dict.fromkeys(name for name, _ in members))}
        inside = sorted(members.values(), key=lambda line: order[line.name])
        tree.append(top or Line(owner, worst([*unfinished, *(line.state for line in inside)])))
        tree[-1].steps = inside
        if top and top.seconds is not None:
            # What a step runs inside itself is in its time already; a node's children are not.
            children = (line for line in inside if scopes.declared(line.scope) == line.scope)
            top.seconds += sum(line.seconds or 0 for line in children)
    return tree


def walk(steps: Sequence[Line]) -> Iterator[Line]:
    for line in steps:
        yield line
        yield from walk(line.steps)


def mark_stale(steps: Sequence[Line], marks: Mapping[str, Mark]) -> None:
    """Show as stale the finished steps that have a mark."""
    for line in walk(steps):
        if line.state in ("done", "kept") and not line.scope and (mark := marks.get(line.name)):
            line.state, line.reason, line.cause = "stale", mark.why, None


def print_tree(steps: Sequence[Line], times: bool = True) -> None:
    """Each step with its state, its time and its reason."""
    rows = []
    for guide, line in tree_lines(_collapsed(steps), lambda line: _collapsed(line.steps)):
        name = guide + text(line.name + line.scope, "dim" if line.state == "skipped" else "")
        took = [text(formats.duration(line.seconds) if line.seconds else "", "dim")]
        rows.append((name, state(line.state), *(took if times else []), _remark(line)))
    print_table(None, rows, "llrw" if times else "llw")


def _remark(line: Line) -> Text:
    # A node's reason is that of the step inside it, which is shown there.
    repeated = any(inner.reason == line.reason for inner in walk(line.steps))
    trivial = line.state in _FINISHED and line.cause in _SELF_EVIDENT
    style = "dim" if line.state in _FINISHED else ""
    remarks = [] if repeated or trivial else [lines(line.reason, style)]
    remarks += [lines(str(c), "yellow") for c in line.checks if not c.passed and not c.blocking]
    return Text("\n").join(filter(None, remarks))


def _collapsed(steps: Sequence[Line]) -> list[Line]:
    """Shorten a long map or loop to its first few unfinished items and counts of the rest."""
    shown = []
    for name, group in groupby(steps, lambda line: line.name):
        if len(items := list(group)) <= _ITEMS_SHOWN:
            shown += items
            continue
        ranked = sorted(items, key=lambda line: WORST_FIRST.index(line.state))
        unfinished = [line for line in ranked[:_ITEMS_SHOWN] if line.state not in _FINISHED]
        rest = Counter(line.state for line in ranked[len(unfinished) :])
        shown += unfinished + [Line(name, each, f" (x{n:,})") for each, n in rest.items()]
        shown[-1].steps = items[-1].steps
    return shown


def _of_report(report: NodeReport) -> Line:
    finished_at = moment(report.finished_at) if report.finished_at else None
    seconds = report.seconds if report.state not in ("due", "skipped") else None
    reason = "" if report.cause is Cause.NOT_REACHED else report.reason
    about = (report.name, report.state, report.scope, reason)
    return Line(*about, seconds, finished_at, report.hash, report.checks, report.cause)
