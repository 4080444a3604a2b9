"""Recognise a plan that was renamed without `was=`, also where its data has been corrected since.

Another plan's key is a predecessor if it had the same input and resources, and made this effect's
arguments with the same code. Its records may then be this deed, whatever their arguments, item keys
and module.
"""

from collections.abc import Iterator

from lazy_dagster.journal import checkpoints, duplicates, passes
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.wired import ITEM, Call, WiredApproval, WiredMap, WiredStep
from lazy_dagster.runtime.engine.engine import Engine


class Predecessors:
    """For the effect of one step, or the effects inside it, in one run of a key."""

    def __init__(self, engine: Engine, step: str) -> None:
        self._engine, self._step = engine, step
        self._verdicts: dict[tuple[str, str], bool] = {}
        self._records: dict[str, list[Effect]] = {}

    def has(self, record: Effect) -> bool:
        key, engine = (record.plan, record.key), self._engine
        if key not in self._verdicts:
            pass_ = record.plan != engine.wiring.name and passes.latest(engine.registry, *key)
            self._verdicts[key] = False
            if pass_ and _given(pass_) == _given(engine.record.pass_):
                rows = checkpoints.of_pass(engine.registry, pass_).values()
                own = set(map(engine.settings.code, _sources(engine.wiring, self._step)))
                self._verdicts[key] = own <= {row.code.partition("+")[0] for row in rows}
        return self._verdicts[key]

    def of_other_items(self, draft: Effect) -> list[Effect]:
        """Their records of the same function, under other item keys."""
        function = duplicates.function_of(draft)
        if function not in self._records:
            found = duplicates.of_function(self._engine.registry, draft)
            self._records[function] = list(filter(self.has, found))
        return [each for each in self._records[function] if each.deed != draft.deed]


def _given(pass_: Pass) -> tuple[str | None, str | None]:
    return pass_.input, pass_.resources.of_plan if pass_.resources else None


def _sources(wiring: Wiring, step: str) -> Iterator[Call]:
    """The calls that a step's arguments come from, or its own if it reads no other node."""
    maps = {ITEM.format(name): node for name, node in wiring.nodes.items()}
    waiting = [str(read.source) for read in wiring.nodes[step].reads]
    seen: set[str] = set()
    is_first = True
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        inside = wiring.nodes[name].walk() if name in wiring.nodes else ()
        for node in [maps[name]] if name in maps else inside:
            if isinstance(node, WiredApproval):
                waiting.append(node.passes_on or "")
                continue
            waiting += [str(read.source) for read in node.reads]
            # A map's item key is left out, unless its items are written in the plan.
            if isinstance(node, WiredStep) or (isinstance(node, WiredMap) and not node.reads):
                is_first = False
                yield node.calls[0]
    if is_first:
        yield wiring.nodes[step].calls[0]
