"""Small plans that read each other, for the tests of stale values."""

from lazy_dagster import Context, Plan, Step, from_artifact, stale

DAYS = [f"2025-01-0{day}" for day in range(1, 6)]
DAY = DAYS[0]


class Feed:
    """A plan of one step that gives a fact for each key. `calls` logs every step of these plans."""

    def __init__(self, registry, name="fx", step="rate"):
        self.registry, self.facts, self.calls = registry, {}, []

        def read(ctx: Context) -> int:
            self.calls.append(f"{step} {ctx.partition}")
            return self.facts[ctx.partition]

        self.step = Step(read, step)
        self.plan = Plan(name, self.step)

    def __fingerprint__(self):
        return "feed"

    def gives(self, value, *keys, **options):
        keys = keys or [DAY]
        self.facts |= dict.fromkeys(keys, value)
        self.plan.run_many(keys, registry=self.registry, **options)
        self.calls.clear()

    def derived(self, name, source, fn=lambda value: value * 100, kind=int, **settings):
        """A step that reads one earlier step or artifact."""

        def step(given: kind, ctx: Context) -> int:
            self.calls.append(f"{name} {ctx.partition}")
            return fn(given)

        source = from_artifact(source) if isinstance(source, str) and "/" in source else source
        return Step(step, name, inputs={"given": source}, **settings)

    def total(self, name, source, **options):
        many = from_artifact(source, **options)
        return self.derived(name, many, lambda values: sum(values), list[int])


def listed(registry, *plans, **options):
    return [(s.name, s.key, s.cause) for s in stale(*plans, registry=registry, **options)]
