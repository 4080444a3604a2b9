"""A bank for the tests of effects. It takes a payment, and may then lose its answer."""

from lazy_dagster import AtMostOnce, Context, Plan, PlanFailed, Step


class Bank:
    """`payments` has each one's arguments. With `honours_keys`, a repeated key pays nothing."""

    def __init__(self, honours_keys=False):
        self.by_key, self.honours_keys, self.error = [], honours_keys, None

    def __fingerprint__(self):
        return "bank"

    @property
    def payments(self):
        return [what for _, what in self.by_key]

    def take(self, ctx, what):
        if not (self.honours_keys and ctx.idempotency_key in dict(self.by_key)):
            self.by_key.append((ctx.idempotency_key, what))
        if error := self.error:
            self.error = None
            raise error
        return f"receipt {len(self.by_key)}"

    def step(self, effect=None, **settings):
        def pay(amount: int, ctx: Context) -> str:
            return self.take(ctx, amount)

        return Step(pay, effect=effect or AtMostOnce(), **settings)


def amount() -> int:
    return 100


def run(plan, registry, key="2015-01-15", **options):
    """The result of a run, also of one that fails."""
    try:
        return plan.run(key, registry=registry, **options)
    except PlanFailed as failure:
        return failure.result


def only_wait(result, kind):
    (wait,) = result.pending
    assert wait.kind == kind, wait.reason
    return wait


def shown(wait):
    """What a person sees of an effect: what was sent, and what would be."""
    sides = (wait.sent, wait.would_send)
    return [{name: wait.registry.get(ref) for name, ref in side.items()} for side in sides]


def reporting(world):
    def report(pay: str) -> str:
        world.did("report")
        return pay

    return report


def invoices(bank, effect=AtMostOnce):
    def pay(invoice: tuple[str, int], ctx: Context) -> str:
        return bank.take(ctx, invoice)

    once = effect(id="pay_invoice", once_per=lambda invoice: invoice[0])
    return lambda name: Plan(name, Step(pay, effect=once), input=tuple[str, int])
