"""Random plans over mixed partitionings, against a model that computes everything from nothing.

CORRECTION_SEEDS=500 runs more of them.
"""

import os
import random
from datetime import date, timedelta
from functools import cache

import dagster as dg
import pytest

from lazy_dagster import Context, Plan, Step, Stop, from_artifact, restate, stale
from lazy_dagster.journal import freshness

pytestmark = pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
FIRST = date(2025, 1, 5)  # A Sunday, on which Dagster's weeks begin.
DAYS = [str(FIRST + timedelta(days)) for days in range(14)]
SPAN = {"start": DAYS[0], "end": "2025-01-19", "fmt": "%Y-%m-%d"}
DAILY = dg.TimeWindowPartitionsDefinition(**SPAN, cron_schedule="0 0 * * *")
REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])
DEFINITIONS = {
    "day": DAILY,
    "week": dg.TimeWindowPartitionsDefinition(**SPAN, cron_schedule="0 0 * * 0"),
    "both": dg.MultiPartitionsDefinition({"day": DAILY, "region": REGIONS}),
    "none": None,
}
KEYS = {
    "day": DAYS[4:10],
    "week": DAYS[::7],
    "both": [f"{day}|{region}" for day in DAYS[5:8] for region in ("eu", "us")],
    "none": [None],
}


def overlaps(kind, key, other_kind, other):
    """Whether a key reads a partition, worked out without Dagster."""
    if None in (key, other) or kind == other_kind:
        return None in (key, other) or key == other
    one, two = (DAYS.index(each[:10]) for each in (key, other))
    return one // 7 == two // 7 if "week" in (kind, other_kind) else one == two


def is_many(kind, other_kind):
    order = ["both", "day", "week", "none"]
    return order.index(kind) > order.index(other_kind)


def numbers(given):
    return [] if given is None else given if isinstance(given, list) else [given]


class Project:
    """Plan `n` has a source or reads an earlier plan, then adds its own past, then rounds."""

    def __init__(self, registry, rng):
        self.registry, self.rng = registry, rng
        self.kinds = [rng.choice(["day", "both"]), *rng.choices(list(KEYS), [4, 2, 1, 1], k=3)]
        self.reads = [None, *((rng.randrange(n), rng.choice("abc")) for n in (1, 2, 3))]
        self.windows = [0 if kind == "none" else rng.choice([0, 1, 2]) for kind in self.kinds]
        self.salts = [[0, 0, 0] for _ in self.kinds]
        self.stops = [
            n > 0 and kind != "none" and rng.random() < 0.4 for n, kind in enumerate(self.kinds)
        ]
        self.facts, self.fee, self.first_read = {}, 0, {}
        self.ran = [set() for _ in self.kinds]
        self.last_calls, self.needless = {}, []

    def __fingerprint__(self):
        return "project"

    def called(self, ctx, *terms):
        at = (ctx.plan, ctx.step, ctx.partition)
        if self.last_calls.get(at) == terms:
            self.needless.append(at)
        self.last_calls[at] = terms

    def plan(self, n):
        (first, second, third), stops = self.salts[n], self.stops[n]
        if n:
            other, step = self.reads[n]
            many = is_many(self.kinds[n], self.kinds[other])

            def a(given: dict[str, int] if many else int | None, ctx: Context) -> int:
                self.called(ctx, first, given)
                value = (sum(given.values() if many else numbers(given)) + first) % 7
                if stops and value == 3:
                    raise Stop("three")
                return value

            start = Step(a, inputs={"given": from_artifact(f"p{other}/{step}", allow_missing=True)})
        else:

            def start(ctx: Context) -> int:
                self.called(ctx, self.facts[ctx.key])
                return self.facts[ctx.key]

            start = Step(start, "a")

        def b(a: int, ctx: Context, past: dict[str, int] = {}, fee: int = 0) -> int:  # noqa: B006
            self.called(ctx, second, a, past, fee)
            return (a + sum(past.values()) + fee + second) % 5

        def c(b: int, ctx: Context) -> int:
            self.called(ctx, third, b)
            return (b + third) // 2

        inputs = {"fee": from_artifact("crm/fee")}
        if self.windows[n]:
            inputs["past"] = from_artifact(f"p{n}/b", window=self.windows[n], allow_missing=True)
        return Plan(f"p{n}", start, Step(b, inputs=inputs), c)

    @property
    def plans(self):
        return [self.plan(n) for n in range(len(self.kinds))]

    def expected(self):
        """Every head, from the facts and from the unpartitioned values that each key first read."""

        @cache
        def values(n, key):
            kind, (first, second, third) = self.kinds[n], self.salts[n]
            if n == 0:
                a = self.facts[key]
            else:
                other, step = self.reads[n]
                read = [
                    values(other, each).get(step, 0)
                    for each in self.ran[other]
                    if overlaps(kind, key, self.kinds[other], each)
                ]
                if key and self.kinds[other] == "none":
                    read = [self.first_read[n, key, "a"]]
                a = (sum(read) + first) % 7
            if self.stops[n] and a == 3:
                return {}
            step = 7 if kind == "week" else 1
            before = [
                str(date.fromisoformat(key[:10]) - timedelta(back * step)) + key[10:]
                for back in range(1, self.windows[n] + 1)
            ]
            past = sum(values(n, each).get("b", 0) for each in before if each in self.ran[n])
            fee = self.first_read.get((n, key, "b"), self.fee) if key else self.fee
            b = (a + past + fee + second) % 5
            return {"a": a, "b": b, "c": (b + third) // 2}

        return {
            (f"p{n}/{step}", key): value
            for n, keys in enumerate(self.ran)
            for key in keys
            for step, value in values(n, key).items()
        }

    def heads(self):
        names = self.registry.names("p")
        found = {(n, key or None): h for n in names for key, h in self.registry.heads(n).items()}
        return {at: self.registry.get(head.ref) for at, head in found.items()}

    def run(self, n, key):
        self.plan(n).run(key, registry=self.registry, partitions=DEFINITIONS[self.kinds[n]])
        self.ran[n].add(key)
        self.note_first_reads()

    def note_first_reads(self, renew=True):
        """A key that stops has no value to keep, so it reads the fee anew when it goes on."""
        heads = self.heads()
        for (plan, step, key), terms in self.last_calls.items():
            at = (int(plan[1]), key, step)
            if step == "b" and (f"{plan}/b", key) not in heads:
                self.first_read.pop(at, None)
            elif step in "ab":
                value = terms[-1] or 0
                is_pinned = key and not (renew or self.stops[at[0]]) and self.is_whole(*at[::2])
                assert not is_pinned or self.first_read.get(at, value) == value
                self.first_read[at] = value

    def is_whole(self, n, step):
        """Whether the last argument of a step is an unpartitioned value."""
        return step == "b" or (n and self.kinds[self.reads[n][0]] == "none")

    def change(self):
        rng, kind = self.rng, self.rng.choice(["correct", "correct", "arrive", "fee", "edit"])
        missing = [key for key in KEYS[self.kinds[0]] if key not in self.ran[0]]
        if kind == "fee":
            self.fee = rng.randrange(5)
            self.registry.publish("crm/fee", self.fee)
        elif kind == "edit":
            self.salts[rng.randrange(1, 4)][rng.randrange(3)] += 1
        else:
            key = rng.choice(missing if missing and kind == "arrive" else sorted(self.ran[0]))
            if any(
                s.cause == "corrected" and s.plan == "p0" for s in stale(registry=self.registry)
            ):
                restate(self.plan(0), registry=self.registry)
            self.facts[key] = rng.randrange(5)
            self.run(0, key)
        return kind


@pytest.mark.parametrize("seed", range(int(os.environ.get("CORRECTION_SEEDS", "6"))))
def test_restating_gives_what_a_computation_from_nothing_would(registry, seed):
    rng = random.Random(seed)
    project = Project(registry, rng)
    # Dagster has no mapping from a week to a day and a region.
    for n, (other, _) in enumerate(project.reads[1:], 1):
        if {project.kinds[n], project.kinds[other]} == {"week", "both"}:
            project.kinds[n] = "day"
    registry.publish("crm/fee", 0)
    for n, kind in enumerate(project.kinds):
        for key in KEYS[kind]:
            if n or key == KEYS[kind][0] or rng.random() < 0.7:
                project.facts[key] = project.facts.get(key, rng.randrange(5))
                project.run(n, key)
    assert project.heads() == project.expected()
    for _ in range(4):
        changes = {project.change() for _ in range(rng.randint(1, 2))}
        code = "edit" in changes
        expected = project.expected()
        listed = {(s.name, s.key) for s in stale(*project.plans, registry=registry, code=code)}
        for (name, key), value in project.heads().items():
            is_read = bool(freshness.current(registry, name, [key])[0])
            assert is_read or (name, key) in listed
            if value != expected.get((name, key)) and not any(project.stops):
                assert (name, key) in listed
                assert not is_read or changes != {"correct"}
        project.needless.clear()
        done = restate(*rng.sample(project.plans, 4), registry=registry, code=code)
        project.note_first_reads(renew=False)
        assert (done.left, project.heads()) == ([], project.expected())
        assert [at for at in project.needless if not project.stops[int(at[0][1])]] == []
