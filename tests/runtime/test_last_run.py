"""`from_last_run`: a watermark that moves with the runs and makes nothing stale."""

import pytest

from lazy_dagster import (
    Context,
    Map,
    Plan,
    PlanError,
    PlanFailed,
    PlanPaused,
    Step,
    Stop,
    from_artifact,
    from_last_run,
    from_resource,
    restate,
    stale,
)

HOURS = [f"2025-01-01-0{hour}:00" for hour in range(4)]


def since(last: int, ctx: Context) -> int:
    return last


def mark(since: int, step: int, trouble: dict, ctx: Context) -> int:
    if problem := trouble.get(ctx.partition):
        raise problem
    return since + step


def finish(mark: int, trouble: dict) -> int:
    if problem := trouble.get("finish"):
        raise problem
    return mark


TROUBLE = {"trouble": from_resource("trouble")}
PLAN = Plan(
    "p",
    Step(since, inputs={"last": from_last_run("mark", default=0)}),
    Step(mark, inputs={"step": from_artifact("step"), **TROUBLE}),
    Step(finish, inputs=TROUBLE),
)


@pytest.fixture
def run(registry):
    def run(key=None, trouble=(), **options):
        return PLAN.run(key, registry=registry, resources={"trouble": dict(trouble)}, **options)

    return run


@pytest.fixture
def hourly(registry):
    for hour in HOURS:
        registry.publish("step", 1, partition=hour)


def test_a_launch_reads_the_last_one_that_ran_to_its_end(run, registry):
    registry.publish("step", 1)
    assert [run().value, run().value] == [1, 2]
    with pytest.raises(PlanFailed):
        run(trouble={"finish": OSError()})
    run(trouble={"finish": Stop("enough")})
    assert run().value == 3
    assert stale(registry=registry) == []


def test_it_is_fixed_for_the_pass(run, hourly):
    run(HOURS[1], {"finish": PlanPaused("later")})
    run(HOURS[0])
    assert run(HOURS[1])["since"] == 0
    assert run(HOURS[1])["since"] == 1


def test_a_partition_passes_over_those_without_a_value(run, hourly):
    run(HOURS[0])
    run(HOURS[1], {HOURS[1]: Stop("no rows")})
    assert run(HOURS[3])["since"] == 1


def test_a_correction_neither_spreads_nor_blocks_and_restates_with_the_first_read(
    run, hourly, registry
):
    run(HOURS[0]), run(HOURS[1])
    registry.publish("step", 10, partition=HOURS[0])
    assert {item.key for item in stale(registry=registry)} == {HOURS[0]}
    registry.publish("step", 5, partition=HOURS[1])
    assert run(HOURS[2])["since"] == 2
    assert restate(PLAN, registry=registry, resources={"trouble": {}}).left == []
    assert [registry.load("p/mark", hour) for hour in HOURS[:3]] == [10, 6, 3]


def test_a_replay_has_what_the_pass_read(run, hourly, registry):
    def doubled(last: int) -> int:
        return last * 2

    run(HOURS[0]), run(HOURS[1])
    registry.publish("p/mark", 50, partition=HOURS[0])
    options = {"registry": registry, "resources": {"trouble": {}}}
    assert PLAN.replay(HOURS[1], replace={"since": doubled}, **options)["mark"] == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (from_last_run("since"), "Give default="),
        (from_last_run("sinse", 0), "Did you mean 'since'"),
        (from_last_run("text", 0), "no node with a head"),
        (from_last_run("texts", 0), "it wants int"),
    ],
)
def test_a_bad_read_is_refused(source, message):
    def text(item: int) -> str:
        return ""

    with pytest.raises(PlanError, match=message):
        Plan("p", Step(since, inputs={"last": source}), Map(text, over=[1], name="texts"))
