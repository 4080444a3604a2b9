"""Random plans under random reruns, selections, edits and interrupts, as Dagster drives them."""

import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanPaused,
    Route,
    Step,
    Stop,
)
from lazy_dagster.journal import freshness
from lazy_dagster.runtime import Request, due, inspect_key, pending, remaining
from lazy_dagster.runtime.conditions import Poll
from lazy_dagster.runtime.status import status_of
from tests.drivers import KEY

SEEDS = range(10)
LEAVES = ["source", "source", "pure", "effect", "approval", "checked"]
GROUPS = ["chain", "route", "parallel", "fallback", "fallback", "map", "loop", "hosted"]


class World:
    """Builds one random plan, again after each edit, and decides what its steps meet."""

    def __init__(self, seed):
        self.seed, self.chance = seed, random.Random(seed)
        self.drift, self.versions, self.sent = Counter(), Counter(), Counter()
        self.mishaps, self.down, self.leaves = {}, set(), []

    def __fingerprint__(self):
        return None

    def plan(self):
        self.shapes, self.numbers, self.leaves = random.Random(self.seed), itertools.count(), []
        return Plan("p", *(self.node(2) for _ in range(self.shapes.randint(2, 4))), input=int)

    def name(self):
        return f"n{next(self.numbers)}"

    def leaf(self, kind):
        name = self.name()
        self.leaves.append(name)

        def leaf(x: int, ctx: Context) -> int:
            if kind == "effect":
                self.sent[ctx.key, name, ctx.scope] += 1
            elif name in self.down and kind == "primary":
                raise ConnectionError
            elif (mishap := self.mishaps.get(name)) and mishap != "block":
                raise mishap()
            return x + len(name + kind) + (0 if kind in ("pure", "effect") else self.drift[name])

        def allowed(value: int) -> bool:
            return self.mishaps.get(name) != "block"

        options = {
            "pure": {"pure": True},
            "effect": {"effect": AtMostOnce()},
            "checked": {"checks": [allowed]},
        }
        return Step(leaf, name, version=self.versions[name], **options.get(kind, {}))

    def node(self, depth):
        def pair(x: int) -> list[int]:
            return [x, x + 1]

        def total(x: list[int] | dict) -> int:
            return sum(x.values() if isinstance(x, dict) else x)

        def hosted(x: int, ctx: Context) -> int:
            return ctx.run(tool, x)

        def part():
            return self.node(depth - 1)

        name = self.name()
        match kind := self.shapes.choice(LEAVES + GROUPS if depth else LEAVES):
            case "approval":
                return Approval(name)
            case "chain":
                return Plan(name, part(), part())
            case "route":
                return Route({(lambda x: x % 2): part()}, default=part(), name=name)
            case "parallel":
                both = Parallel(part(), part(), name=self.name())
                return Plan(name, both, Step(total, self.name()))
            case "fallback":
                return Fallback(self.leaf("primary"), part(), name=name)
            case "map":
                each = Map(part(), key=str, concurrency=1, name=self.name())
                return Plan(name, Step(pair, self.name()), each, Step(total, self.name()))
            case "loop":
                rounds = {"max_iterations": 2, "on_exhausted": "last"}
                return Loop(part(), until=lambda: False, name=name, **rounds)
            case "hosted":
                tool = Plan(self.name(), part(), input=int)
                return Step(hosted, name)
        return self.leaf(kind)

    def disturb(self):
        chance, leaves = self.chance, self.leaves or ["none"]
        self.down = {name for name in leaves if chance.random() < 0.5}
        for counter in (self.drift, self.versions):
            counter[chance.choice(leaves)] += chance.random() < 0.4
        waits = partial(PlanPaused, "not yet", Poll(every=1e-6))
        mishaps = [KeyboardInterrupt, KeyboardInterrupt, OSError, waits, Stop, "block"]
        self.mishaps = {chance.choice(leaves): chance.choice(mishaps)}
        if chance.random() < 0.4:
            self.mishaps = {}


def launch(plan, registry, key, id, as_ops, select=None, **options):
    """Run in one request, or in one for each step until one fails. Gives the last result."""
    steps = [name for name in plan.wiring.selectable if not select or name in select]
    for only in [[name] for name in steps] if as_ops else [None]:
        with Request(plan, registry, select=select, only=only, **options) as request:
            result = request.run(*request.open([key], input=1, launch=id))
        if result.error:
            break
    return result


def answer(registry, chance, rejects):
    for item in pending(registry):
        if item.kind == "approval":
            (item.reject if chance.random() < rejects else item.approve)(by="treasury")
        elif item.kind in ("changed", "abandoned"):
            item.settle("keep", by="treasury")


def assert_current_heads_agree(plan, registry, key):
    """A current head was made from the current heads of the steps that it read."""
    nodes = plan.wiring.published
    heads = {name: freshness.current(registry, n.artifact, [key])[0] for name, n in nodes.items()}
    for name, found in heads.items():
        made_from = registry.head(nodes[name].artifact, key).provenance.inputs if found else {}
        for label in made_from.keys() & heads.keys():
            assert heads[label], f"{name} is current, and its input {label} is not"
            assert heads[label][key].hash == made_from[label], f"{name} is stale"


@pytest.mark.parametrize("key", [KEY, None])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_serves_a_stale_value_or_strands_a_key(registry, seed, key):
    world, ids = World(seed), map(str, itertools.count())
    chance = world.chance
    for _ in range(10):
        world.disturb()
        plan, as_ops = world.plan(), chance.random() < 0.5
        steps = plan.wiring.selectable
        select = chance.sample(steps, chance.randint(1, 2)) if chance.random() < 0.35 else None
        mode = chance.choice(["auto", "auto", "resume", "fresh"])
        with suppress(KeyboardInterrupt):
            result = launch(plan, registry, key, next(ids), as_ops, select, mode=mode)
            assert select or "its ancestor" not in result.reason
            if not select:
                assert status_of(registry, "p", key).state == result.status
                assert inspect_key(plan, registry, key).status == result.status
        assert_current_heads_agree(plan, registry, key)
        if chance.random() < 0.5:
            continue
        world.mishaps = {}
        for _ in range(60):  # People answer, and the sensor resumes.
            answer(registry, chance, rejects=0.05)
            if not (wakes := due(registry, "p")):
                break
            with Request(plan, registry, only=()) as request:
                left = remaining(request, wakes[0].key)
            result = launch(plan, registry, wakes[0].key, next(ids), as_ops, left, mode="resume")
            assert_current_heads_agree(plan, registry, key)
        else:
            raise AssertionError("the sensor never comes to an end")
        assert status_of(registry, "p", key).state != "paused"
        registry.gc(keep=1, grace=0)
    assert set(world.sent.values()) <= {1}


@pytest.mark.parametrize("seed", SEEDS)
def test_overlapping_runs_serve_no_stale_value_and_repeat_no_effect(registry, seed):
    world, ids = World(seed), map(str, itertools.count())
    chance, plan = world.chance, world.plan()

    def run(id, as_ops, select, mode):
        world.drift[chance.choice(world.leaves or ["none"])] += 1
        return launch(plan, registry, KEY, id, as_ops, select, mode=mode)

    def some_run():
        select = [chance.choice(plan.wiring.selectable)] if chance.random() < 0.4 else None
        return next(ids), chance.random() < 0.5, select, chance.choice(["auto", "fresh", "resume"])

    for _ in range(4):
        world.down = {name for name in world.leaves if chance.random() < 0.5}
        with ThreadPoolExecutor(3) as pool:
            for outcome in [pool.submit(run, *some_run()) for _ in range(3)]:
                result = outcome.result()
                assert not result.error or "its ancestor" in result.reason
        assert_current_heads_agree(plan, registry, KEY)
        if status_of(registry, "p", KEY).state == "done":
            assert inspect_key(plan, registry, KEY).status == "done"
        for _ in range(60):
            answer(registry, chance, rejects=0)
            if launch(plan, registry, KEY, next(ids), False, mode="resume").status == "done":
                break
        else:
            raise AssertionError("it does not finish")
    assert set(world.sent.values()) <= {1}
