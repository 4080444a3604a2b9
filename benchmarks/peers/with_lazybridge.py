"""lazybridge's `Plan` on its SQLite store, which is in WAL mode and syncs each commit.

Its steps take text. As coroutines they are spared a thread. One key runs through `run_many`, like
many, which is the cheapest entry: each run then has a checkpoint of its own, though not by name.
"""

from contextlib import contextmanager

from lazybridge import Plan, Step, Store


def on_text(step):
    async def target(task: str) -> str:
        return str(step(int(task)))

    return Step(target, name=step.__name__)


@contextmanager
def engine(folder, module, steps, pure):
    store = Store(db=str(folder / "store.sqlite"))
    plan = Plan(
        *map(on_text, steps),
        store=store,
        checkpoint_key="work",
        on_concurrent="fork",
        max_iterations=len(steps) + 1,
    )

    def run(starts, resume=False):
        return [int(result.payload) for result in plan.run_many(list(map(str, starts)))]

    yield run
    store.close()
