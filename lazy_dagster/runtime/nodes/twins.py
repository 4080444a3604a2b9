"""Which earlier record a person has to be asked about, since it may be the same deed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from lazy_dagster.journal import duplicates, effects, scopes
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.states import EffectState
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.task import Task
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.effect_arguments import EffectArguments
from lazy_dagster.runtime.nodes.predecessors import Predecessors


class Twins:
    """`draft` is the record that the effect would get if it were sent."""

    def __init__(
        self,
        engine: Engine,
        task: Task,
        step: WiredStep,
        arguments: EffectArguments,
        draft: Effect,
        is_message: bool,
    ) -> None:
        self.engine, self.registry, self.frame = engine, engine.registry, task.frame
        self.task, self.step, self.arguments, self.place = task, step, arguments, draft.place
        self._draft, self._is_message = draft, is_message

    def first(
        self, attempts: Sequence[Effect], found: Sequence[Effect], is_retry: bool
    ) -> Effect | None:
        """The likeliest record to ask about. `found` are those that a `Search` gave."""
        draft = self._draft
        pass_ = self.engine.record.pass_
        predecessors = self._predecessors
        is_partition = pass_.partition and not self._is_message
        other_items = predecessors.of_other_items(draft) if is_partition else []
        rekeyed = filter(self._has_lost_its_item, other_items)
        twins = duplicates.twins(self.registry, pass_, [*found, *rekeyed], draft, is_retry)
        others = [other for other in twins if not self._is_other_step(other)]
        judged = {each.twin for each in attempts if each.state is EffectState.NOT_PERFORMED}
        moved = [
            o for o in left_behind.inside_edited_steps(self.engine, self.task) if o.id not in judged
        ]
        # With the same function and item, if there is one, since that is most likely this deed.
        moved.sort(key=lambda other: other.deed != draft.deed)
        candidates = chain(
            (other for other in others if self._is_alike(draft, other)),
            filter(self.arguments.match, moved),
            (o for o in others if is_partition and not _have_ids(draft, o) and predecessors.has(o)),
            moved,
            (o for o in self._under_other_item_keys() if o.id not in judged),
        )
        return next(candidates, None)

    def _under_other_item_keys(self) -> Iterator[Effect]:
        """This effect's records that were left behind, perhaps only because their key changed."""
        plan, key, id, scope = self.place
        if not (self.arguments.hashes and scopes.items(scope)):
            return
        if id not in self.engine.left_behind:
            by_values = defaultdict(list)
            for record in effects.of_key(self.registry, plan, key):
                if record.released and record.effect == id:
                    by_values[frozenset(record.inputs.values())].append(record)
            self.engine.left_behind[id] = by_values
        for record in self.engine.left_behind[id].get(
            frozenset(self.arguments.hashes.values()), ()
        ):
            if self._has_lost_its_item(record) and record.scope != scope:
                yield record

    def _has_lost_its_item(self, record: Effect) -> bool:
        """Whether none of the maps around this effect has a record's item."""
        host = self.frame.host.name if self.frame.host else ""
        maps = [(self.place[2], host), (self._draft.declared_id, "")]
        return all(scopes.items(record.scope) not in self.engine.items[each] for each in maps)

    def _is_alike(self, draft: Effect, other: Effect) -> bool:
        # Equal arguments give another business id only if `once_per` reads the key, or was edited.
        if _have_ids(draft, other) and self.step.once_per and self.step.once_per.contexts:
            return False
        is_elsewhere = other.module not in (None, draft.module) and other.plan != draft.plan
        return self.arguments.match(other) and (not is_elsewhere or self._predecessors.has(other))

    @property
    def _declared_step(self) -> str:
        return self.frame.host.name if self.frame.host else self.step.name

    @property
    def _predecessors(self) -> Predecessors:
        new = Predecessors(self.engine, self._declared_step)
        known: Predecessors = self.engine.predecessors.setdefault(self._declared_step, new)
        return known

    def _is_other_step(self, other: Effect) -> bool:
        """Plans that are defined together differ, unless they share the effect's `Step`."""
        wiring = self.frame.settings.beside.get(other.plan)
        if wiring is None or other.plan == self.place[0]:
            return False
        own = [self.step.node, self.engine.wiring.nodes[self._declared_step].node]
        return not any(map(wiring.coverage.has, own))


def _have_ids(one: Effect, other: Effect) -> bool:
    return bool(one.business_id and other.business_id)
