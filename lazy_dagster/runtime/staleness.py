"""Which values are out of date, and why. It changes nothing."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lazy_dagster.journal import checkpoints
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.outline import HasWiring
from lazy_dagster.plan.wired import WiredMap, WiredRoute, WiredStep
from lazy_dagster.registry import Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.provenance import producers, sources
from lazy_dagster.registry.provenance.sources import At, Link, StaleCause
from lazy_dagster.registry.registry import default_registry
from lazy_dagster.runtime.renaming import recorded_name

NOBODY = (None, None)


@dataclass(frozen=True)
class Stale:
    """A value that is out of date. `key` is its partition, and `name` its name in the registry.

    `cause` is "corrected", "behind" or "code". A dbt model or an ordinary asset has no `plan`.
    """

    plan: str | None
    step: str | None
    key: str | None
    cause: StaleCause
    reason: str
    name: str

    @property
    def at(self) -> At:
        return self.name, self.key or ""

    def __str__(self) -> str:
        return f"{address(self.name, self.key)}: {self.cause}, since {self.reason}"


def stale(*plans: HasWiring, registry: Registry | None = None, code: bool = False) -> list[Stale]:
    """The out-of-date values of these plans, or with no plan all that the registry has.

    With `code`, also the values of edited steps and all that was made from them.
    """
    wirings = wirings_of(plans)
    found = Survey(wirings, registry or default_registry(create=False), code).stale
    return [item for item in found if not plans or item.plan in wirings]


def wirings_of(plans: Sequence[HasWiring]) -> dict[str, Wiring]:
    if others := [plan for plan in plans if not hasattr(plan, "wiring")]:
        raise TypeError(f"it takes plans, one to an argument, not {others[0]!r}")
    return {plan.wiring.name: plan.wiring for plan in plans}


class Survey:
    """All that is `stale` in a registry, in the order of plans, keys and steps.

    With `code`, `edited` has the heads whose own step has changed, and `through_code` the links
    along which that could spread.
    """

    def __init__(self, wirings: Mapping[str, Wiring], registry: Registry, code: bool) -> None:
        self.through_code: list[Link] = []
        edits = (_edited(wiring, registry) for wiring in wirings.values() if code)
        self.edited = {at: why for found in edits for at, why in found}
        with registry.catalog.read() as view:
            causes = {at: (cause, why) for at, cause, why in sources.all_marked(view)}
            for at, why in self._made_from_edits(sources.Readers(view)).items():
                causes.setdefault(at, (StaleCause.CODE, why))
            makers = producers.of_heads(view, causes)
        own = {name: (w.name, step) for w in wirings.values() for name, step in w.heads.items()}
        places = {name: place for place, name in enumerate(own)}
        self._wirings = {w.root.node.was or w.name: w for w in wirings.values()} | dict(wirings)
        self.stale = sorted(
            (
                Stale(
                    *self._as_now(*makers.get(at, own.get(at[0], NOBODY))),
                    at[1] or None,
                    *why,
                    at[0],
                )
                for at, why in causes.items()
            ),
            key=lambda s: (
                not s.plan,
                s.plan or s.name,
                s.key or "",
                places.get(s.name, -1),
                s.name,
            ),
        )

    def _as_now(self, plan: str | None, step: str | None) -> tuple[str | None, str | None]:
        """Today's names, also before a rename has been carried over."""
        if (wiring := self._wirings.get(plan or "")) is None:
            return plan, step
        return wiring.name, next((n for n, old in wiring.former_names.items() if old == step), step)

    def _made_from_edits(self, readers: sources.Readers) -> dict[At, str]:
        found = dict(self.edited)
        queue = deque((at, at) for at in found)
        while queue:
            at, origin = queue.popleft()
            for link in readers.of(at):
                self.through_code.append(link)
                if link.reader not in found:
                    found[link.reader] = f"it was made from {origin[0]}, which has been edited"
                    queue.append((link.reader, origin))
        return found


def _edited(wiring: Wiring, registry: Registry) -> Iterator[tuple[At, str]]:
    """The heads of edited steps, of new ones that neither ask nor act, and of removed ones."""
    now = dict(_codes(wiring))
    renamed = {old: new for new, old in wiring.former_names.items()}
    for partition, (is_finished, codes) in checkpoints.codes(
        registry, recorded_name(wiring, registry)
    ).items():
        reached = set()
        for node, code in codes:
            name, dot, part = node.partition(".")
            reached.add(name := renamed.get(name, name))
            if now.get(name + dot + part, code) != code:
                head = wiring.published[wiring.holders[name]].artifact or ""
                yield (head, partition), "its code has changed"
        new = [name for name in wiring.selectable if is_finished and name not in reached]
        for name in new:
            if not any(map(wiring.asks_or_acts, wiring.upstream([name]).intersection(new))):
                yield (wiring.published[name].artifact or "", partition), "its step is new"
    for name, step in producers.of_plan(registry.catalog, wiring.name).items():
        if name not in wiring.heads and step not in renamed:
            for partition, old in registry.heads(name).items():
                if old.provenance.plan == wiring.name:
                    yield (name, partition), f"{wiring.name} no longer has the step {step!r}"


def _codes(wiring: Wiring) -> Iterable[tuple[str, str]]:
    """The fingerprint that each kind of checkpoint would have today."""
    codes = wiring.fingerprints()
    for name, node in wiring.nodes.items():
        if isinstance(node, WiredStep):
            yield name, codes[node.call]
        elif node.calls:
            kinds = {WiredRoute: "choice", WiredMap: "items"}
            yield f"{name}.{kinds.get(type(node), 'until')}", codes[node.calls[0]]
