"""What the released version does to a new registry. Only that version runs this file."""

import logging
import multiprocessing
import signal
from contextlib import suppress

from lazy_dagster import PlanFailed, Registry
from lazy_dagster.runtime import pending
from tests.upgrade import plans
from tests.upgrade.plans import DAYS


def write(world, location, key):
    logging.disable()  # The failures below are meant.
    with Registry(location, key=key) as registry:
        _payments(world, registry)
        plans.report(world).run(plans.FINISHED, registry=registry)

        world.breaks("close")
        with suppress(PlanFailed):
            plans.shapes(world).run(DAYS[0], registry=registry)
        world.mends("close")

        launch = plans.launch(world)
        first = launch.run(registry=registry, input=1)
        first.pending[0].approve(by="ada")
        launch.run(first.key, registry=registry)
        world.set("launches", [first.key, launch.run(registry=registry, input=2).key])

        plans.refunds(world).run(DAYS[0], registry=registry)

        plans.batched(world, "queued")[0].run_many(DAYS, registry=registry)
        plan, api = plans.batched(world, "submitted")
        plan.run_many(DAYS, registry=registry)
        plan.run_many(DAYS, registry=registry, mode="resume")
        world.set("batches submitted", api.batches)

        plans.deliver(world, "answered", "bank.example")
        plans.deliver(world, "queued", "shop.example")
        plans.inbox(world).drain(registry)
    world.news()


def _backfill(world, registry, keys):
    plans.payments(world).run_many(keys, registry=registry)


def _payments(world, registry):
    plan = plans.payments(world)

    def ask(key, amount="10"):
        (world.folder / f"{key}.txt").write_text(amount)
        return plan.run(key, registry=registry)

    def approve(key, amount="10"):
        ask(key, amount).pending[0].approve(by="ada", comment="checked")

    def die_at(call, keys):
        world.set(f"fatal {call}")
        context = multiprocessing.get_context("spawn")
        runner = context.Process(target=_backfill, args=(world, registry, keys))
        runner.start()
        runner.join()
        assert runner.exitcode == -signal.SIGKILL, runner.exitcode
        world.set(f"fatal {call}", False)

    for key in (plans.FINISHED, plans.CHANGED, plans.REOPENED, plans.UNREACHED):
        approve(key)
        plan.run(key, registry=registry)
    plan.run(plans.NO_FILE, registry=registry)
    ask(plans.ASKING)
    approve(plans.APPROVED)

    ask(plans.REJECTED).pending[0].reject(by="bob", comment="too much")
    plan.run(plans.REJECTED, registry=registry)

    for step, key in (("pay", plans.RAISED), ("notify", plans.UNSENT)):
        approve(key)
        world.breaks(f"{step} {key}")
        with suppress(PlanFailed):
            plan.run(key, registry=registry)
        world.mends(f"{step} {key}")

    approve(plans.KILLED)
    die_at(f"pay {plans.KILLED}", [plans.KILLED])

    approve(plans.CHANGED, "11")
    plan.run(plans.CHANGED, registry=registry)
    assert [wait.kind for wait in pending(registry, plan.name, plans.CHANGED)] == ["changed"]

    # A backfill opens a pass for every key before it runs the first.
    die_at(f"rates {plans.REOPENED}", [plans.REOPENED, plans.UNREACHED])
