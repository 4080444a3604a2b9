"""Ours, with default settings."""

from contextlib import contextmanager

from lazy_dagster import Plan, Registry, Step


@contextmanager
def engine(folder, module, steps, pure):
    plan = Plan("work", *(Step(step, pure=pure) for step in steps))

    def run(starts, resume=False):
        results = plan.run_many(map(str, starts), inputs=starts, registry=registry)
        return [result.value for result in results]

    with Registry(folder / "registry") as registry:
        yield run
