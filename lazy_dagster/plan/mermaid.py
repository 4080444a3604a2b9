"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from lazy_dagster.plan.nodes import Approval, Chain, Fallback, Loop, Map, Node, Parallel, Step
from lazy_dagster.plan.outline import Wiring
from lazy_dagster.plan.selection import is_predicate
from lazy_dagster.plan.sources import FromArtifact, FromConfig
from lazy_dagster.plan.wired import INPUT, Wired, WiredRoute


def mermaid(wiring: Wiring) -> str:
    """The source of a flowchart of `plan.wiring`.

    Solid arrows give the order in which nodes run, and dotted ones the other values that they
    read. A route is a diamond, an approval a hexagon and an effect a double box; maps, loops,
    fallbacks, parallel nodes and nested plans are frames. Names are never markup.
    """
    chart = _Chart()
    body = [*chart.inside(wiring.root), *chart.reads(wiring)]
    return "\n    ".join(["flowchart TD", *body, *chart.arrows])


class _Chart:
    """Nodes are numbered, so that no name can be taken for one of Mermaid's keywords."""

    def __init__(self) -> None:
        self.arrows: list[str] = []
        self._ids: dict[object, str] = {}
        self._joined: set[tuple[str, str]] = set()

    def inside(self, frame: Wired) -> Iterator[str]:
        for before, child in zip((None, *frame.children), frame.children, strict=False):
            yield from self._draw(child)
            if before and isinstance(frame.node, Chain | Fallback):
                label = "fails" if isinstance(frame.node, Fallback) else ""
                self._arrow(self._id(before.name), self._entry(child), label)

    def reads(self, wiring: Wiring) -> Iterator[str]:
        """Draw the sources outside the plan, and an arrow for each read that has none yet."""
        for node in wiring.nodes.values():
            target = self._diamond(node) if isinstance(node, WiredRoute) else self._id(node.name)
            for source in (read.source for read in node.reads if node.calls):
                if isinstance(source, FromConfig):
                    continue
                if isinstance(source, FromArtifact):
                    if (address := ("artifact", source.name)) not in self._ids:
                        yield f"{self._id(address)}[({_label(source.name)})]"
                    window = f"last {source.window}" if source.window else ""
                    self._arrow(self._id(address), target, window, dotted=True)
                elif source == INPUT:
                    if source not in self._ids:
                        yield f"{self._id(source)}([input])"
                    self._arrow(self._id(source), target, dotted=True)
                elif source in wiring.nodes and wiring.nodes[source] not in node.walk():
                    self._arrow(self._id(source), target, dotted=True)

    def _draw(self, node: Wired) -> Iterator[str]:
        id, label = self._id(node.name), _label(node.name)
        if isinstance(node, WiredRoute):
            yield from self._route(node)
        elif isinstance(node.node, Step):
            yield f"{id}[[{label}]]" if node.node.effect else f"{id}[{label}]"
        elif isinstance(node.node, Approval):
            yield f"{id}{{{{{label}}}}}"
            for on_reject in node.children:
                yield from self._draw(on_reject)
                self._arrow(id, self._entry(on_reject), "rejected")
        else:
            yield f"subgraph {id} [{_label(_title(node.node))}]"
            yield from (f"    {line}" for line in self.inside(node))
            yield "end"

    def _route(self, route: WiredRoute) -> Iterator[str]:
        if route.selector:
            yield from self._draw(route.selector)
            self._arrow(self._id(route.selector.name), self._diamond(route))
        yield f"{self._diamond(route)}{{{_label(route.node.by or 'which?')}}}"
        labels = [_case(label) for label, _ in route.node.branches] + ["otherwise"]
        for label, branch in zip(labels, route.branches, strict=False):
            yield from self._draw(branch)
            self._arrow(self._diamond(route), self._entry(branch), label)
            self._arrow(self._id(branch.name), self._id(route.name))
        yield f"{self._id(route.name)}({_label(route.name)})"

    def _entry(self, node: Wired) -> str:
        if isinstance(node, WiredRoute):
            return self._entry(node.selector) if node.selector else self._diamond(node)
        return self._id(node.name)

    def _diamond(self, route: Wired) -> str:
        return self._id(("choice", route.name))

    def _id(self, what: object) -> str:
        return self._ids.setdefault(what, f"n{len(self._ids)}")

    def _arrow(self, start: str, end: str, label: str = "", dotted: bool = False) -> None:
        if label or (start, end) not in self._joined:
            self._joined.add((start, end))
            caption = f"|{_label(label)}|" if label else ""
            self.arrows.append(f"{start} {'-.->' if dotted else '-->'}{caption} {end}")


def _title(node: Node) -> str:
    if isinstance(node, Loop):
        return f"{node.name}: up to {node.max_iterations} rounds"
    kinds = {Map: "each item", Parallel: "together", Fallback: "first to succeed"}
    return node.name + "".join(f": {how}" for kind, how in kinds.items() if isinstance(node, kind))


def _case(label: object) -> str:
    if is_predicate(label):
        return getattr(label, "__name__", "predicate").strip("<>")
    return str(getattr(label, "value", label))


def _label(name: str) -> str:
    """Quoted, with all but the plainest characters as Mermaid's numeric entities."""
    return '"' + re.sub(r"[^\w ./?,:-]|:(?! )", lambda found: f"#{ord(found[0])};", name) + '"'
