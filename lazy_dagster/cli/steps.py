"""A key's steps as a tree, shaped by its plan or else by the assets that hold them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby

from rich.table import Table
from rich.text import Text

from lazy_dagster.cli import spelling
from lazy_dagster.cli.output import lines, state, table, text
from lazy_dagster.journal import scopes
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.journal.states import WORST_FIRST, worst
from lazy_dagster.plan.wired import Wired, WiredChain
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
            return (
                [Line(node.name, worst(line.state for line in inside), steps=inside)]
                if inside
                else []
            )
        unreached = [result.nodes[node.name]] if node.name in result.nodes else []
        own = [_of_report(report) for report in reports[node.name] or unreached]
        if own:
            own[-1].steps = inside
        return own

    return [line for node in result.wiring.root.nodes for line in visit(node)]


def of_status(status: KeyStatus) -> list[Line]:
    """The nodes that the key has reached, each under the always-run node that holds it."""
    tree = []
    for owner, reports in status.nodes().items():
        members = {(report.name, report.scope): _of_report(report) for report in reports}
        top = members.pop((owner, ""), None)
        order = {name: n for n, name in enumerate(dict.fromkeys(name for name, _ in members))}
        inside = sorted(members.values(), key=lambda line: order[line.name])
        tree.append(top or Line(owner, worst(["due", *(line.state for line in inside)])))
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
    trivial = line.state in _FINISHED and line.cause in _SELF_EVIDENT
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
    ranked = sorted(items, key=lambda line: WORST_FIRST.index(line.state))
    shown = [line for line in ranked[:_ITEMS_SHOWN] if line.state not in _FINISHED]
    rest = Counter(line.state for line in ranked[len(shown) :])
    shown += [Line(items[0].name, name, f" (x{number:,})") for name, number in rest.items()]
    shown[-1].steps = shown[-1].steps or items[-1].steps
    return shown


def _of_report(report: NodeReport) -> Line:
    finished_at = datetime.fromtimestamp(report.finished_at, UTC) if report.finished_at else None
    seconds = report.seconds if report.state not in ("due", "skipped") else None
    reason = "" if report.cause is Cause.NOT_REACHED else report.reason
    about = (report.name, report.state, report.scope, reason)
    return Line(*about, seconds, finished_at, report.hash, report.checks, report.cause)
