"""The migration links old heads to their sources, and finds those that are stale already."""

from lazy_dagster import Context, Map, Plan, Registry, restate
from tests.runtime.books import DAYS, Feed, listed
from tests.upgrade.downgrade import to_format_1


def test_corrections_from_before_and_after_the_upgrade_are_found(tmp_path):
    def items() -> list[int]:
        return [1]

    registry = Registry(tmp_path / "old")
    fx = Feed(registry)
    each = Map(fx.derived("net", "fx/rate"), name="nets")
    bill = Plan("bill", items, each, fx.derived("total", "nets", sum, list[int], produces="my sum"))
    week = Plan("week", fx.total("sum", "fx/rate", window=1), fx.derived("fee", "crm/fee"))
    registry.publish("crm/fee", 1), fx.gives(50, *DAYS)
    bill.run_many(DAYS, registry=registry), week.run(DAYS[4], registry=registry)
    fx.gives(5, DAYS[0]), registry.publish("crm/fee", 2)
    before = listed(registry)
    assert before == [("bill/nets", DAYS[0], "corrected"), ("my sum", DAYS[0], "corrected")]

    to_format_1(registry)
    fx.registry = registry = Registry(tmp_path / "old")
    assert sorted(listed(registry)) == before
    fx.gives(7, DAYS[1], DAYS[3])
    assert listed(registry, week) == [("week/sum", DAYS[4], "corrected")]
    assert restate(bill, registry=registry).left == []
    assert registry.load_many("my sum", DAYS[:3], as_=list[int]) == [500, 700, 5000]


def test_a_step_rests_on_what_a_plan_inside_it_has_read(tmp_path):
    def host(ctx: Context) -> int:
        return ctx.run(Plan("inner", fx.derived("net", "fx/rate")))

    fx, plan = Feed(Registry(tmp_path / "old")), Plan("p", host)
    fx.gives(50)
    plan.run(DAYS[0], registry=fx.registry)
    with fx.registry.catalog.write() as tx:
        tx.execute("UPDATE checkpoints SET inputs = '{}' WHERE node = 'host'")
    to_format_1(fx.registry)
    fx.registry = Registry(tmp_path / "old")
    fx.gives(5)
    assert restate(plan, registry=fx.registry).results[0].value == 500
