"""lazybridge's `Plan` on its SQLite store, which is in WAL mode and syncs each commit.

Its steps take text. As coroutines they are spared a thread. Its `run_many` cannot resume a key
after a crash, so the keys run one by one under their own names, on one plan and one event loop.
"""

import asyncio
from contextlib import contextmanager

from lazybridge import Envelope, Plan, Step, Store


def on_text(step):
    async def target(task: str) -> str:
        return str(step(int(task)))

    return Step(target, name=step.__name__)


@contextmanager
def engine(folder, module, steps, pure):
    store = Store(db=str(folder / "store.sqlite"))
    plan = Plan(*map(on_text, steps), store=store, resume=True, max_iterations=len(steps) + 1)

    async def run_one(start):
        plan.checkpoint_key = str(start)
        options = {"tools": [], "output_type": str, "memory": None, "session": None}
        return int((await plan.run(Envelope.from_task(str(start)), **options)).payload)

    async def run(starts):
        return [await run_one(start) for start in starts]

    with asyncio.Runner() as runner:
        yield lambda starts, resume=False: runner.run(run(starts))
    store.close()
