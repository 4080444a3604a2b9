"""What an agent remembers from other keys, kept as an artifact."""

import json
from dataclasses import dataclass

from pydantic import BaseModel

from lazy_dagster.agents.run import Run
from lazy_dagster.registry import Registry


class Exchange(BaseModel, frozen=True):
    """A task and its accepted answer. `place` says which step and call gave it."""

    key: str
    place: str
    date: str | None
    task: str
    answer: str


@dataclass(frozen=True)
class Memory:
    """The latest `keep` tasks and answers, each cut to `chars`, as the head `memory/<name>`.

    Agents that name one memory share it. A key is not shown its own earlier answer, nor those of
    later dates, so that a rerun starts afresh and a backfill cannot see the future.
    """

    name: str
    keep: int = 10
    chars: int = 1_000

    def __post_init__(self) -> None:
        if min(self.keep, self.chars) < 1:
            raise ValueError(f"{self} must keep at least one exchange and one character.")

    def exchanges(self, registry: Registry) -> list[Exchange]:
        """All that is remembered, oldest first."""
        head = registry.head(f"memory/{self.name}")
        return registry.get(head.ref, as_=list[Exchange]) if head else []

    def recall(self, run: Run) -> str:
        """The opening of a prompt. It is checkpointed: a resume remembers the same."""

        def read() -> str:
            mine = _exchange(run, "", "")
            shown = [
                json.dumps({"task": old.task, "answer": old.answer}, ensure_ascii=False)
                for old in self.exchanges(run.ctx.registry)
                if not _same(old, mine) and not (mine.date and (old.date or "") > mine.date)
            ]
            return "\n".join(["<memory>", *shown, "</memory>\n\n"]) if shown else ""

        return run.ctx.checkpoint(f"{run.label}/memory", read, returns=str)

    def remember(self, run: Run, task: str, answer: str) -> None:
        """Add an exchange, in place of the one that an earlier pass left."""
        registry, name = run.ctx.registry, f"memory/{self.name}"
        new = _exchange(run, task[: self.chars], answer[: self.chars])
        with registry.catalog.lock(name):
            kept = [old for old in self.exchanges(registry) if not _same(old, new)]
            ordered = sorted([*kept, new], key=lambda exchange: exchange.date or "")
            registry.publish(name, ordered[-self.keep :], as_=list[Exchange])


def _exchange(run: Run, task: str, answer: str) -> Exchange:
    ctx = run.ctx
    try:
        date = ctx.date.isoformat()
    except ValueError:  # The key is not a date.
        date = None
    place = f"{ctx.plan}/{ctx.step}/{ctx.scope}/{run.path}"
    return Exchange(key=ctx.key, place=place, date=date, task=task, answer=answer)


def _same(one: Exchange, other: Exchange) -> bool:
    return (one.key, one.place) == (other.key, other.place)
