"""Keys, passes, modes, selections, and when a checkpoint stands."""

import pytest

from lazy_dagster import Approval, Context, Plan, PlanFailed, Step, Stop
from lazy_dagster.runtime import Request, inspect_key
from tests.drivers import KEY, RunFailed


@pytest.fixture
def plan(world):
    return Plan("p", world.source("a"), world.step("b"), world.step("c"))


def test_each_value_is_published_under_the_key(driver, registry, plan):
    run = driver.run(plan)
    assert (run.status, run.values) == ("done", {"a": 1, "b": 2, "c": 3})
    head = registry.head("p/c", partition=KEY)
    assert registry.get(head.ref) == 3
    assert (head.provenance.plan, head.provenance.step, head.provenance.key) == ("p", "c", KEY)
    assert head.provenance.inputs == {"b": registry.head("p/b", partition=KEY).ref.hash}


def test_a_failure_is_raised_and_the_next_run_joins_its_pass(driver, world, plan):
    world.breaks("b")
    with pytest.raises(RunFailed, match=r"p/b \[2015-01-15\]: OSError: b is broken"):
        driver.run(plan)
    world.mends("b")
    assert driver.run(plan)["c"] == 3
    assert world.log == ["a", "b", "b", "c"]


def test_a_finished_key_runs_again_unless_it_is_resumed(driver, world, plan):
    driver.run(plan)
    world.set("a", 10)
    assert driver.run(plan, mode="resume")["c"] == 3
    assert driver.run(plan)["c"] == 12
    assert world.log == ["a", "b", "c"] * 2


def test_fresh_drops_an_unfinished_pass(driver, world, plan):
    world.breaks("c")
    with pytest.raises(RunFailed):
        driver.run(plan)
    world.mends("c")
    driver.run(plan, mode="fresh")
    assert world.log == ["a", "b", "c"] * 2


@pytest.mark.parametrize("keys", [["2015-01-01", "2015-01-02", "2015-01-03"], [None] * 3])
def test_no_night_uses_anothers_data(driver, registry, world, plan, keys):
    world.set("a", 10)
    assert driver.run(plan, keys[0])["c"] == 12
    world.set("a", 20)
    world.breaks("c")
    with pytest.raises(RunFailed):
        driver.run(plan, keys[1])
    world.set("a", 30)
    world.mends("c")
    assert driver.run(plan, keys[2])["c"] == 32
    assert world.counts == {"a": 3, "b": 3, "c": 3}


def test_an_older_launch_never_overwrites_a_newer_ones_head(registry, world, plan):
    world.breaks("c")
    with pytest.raises(PlanFailed) as failed:
        plan.run(registry=registry)
    world.mends("c")
    world.set("a", 10)
    plan.run(registry=registry)
    assert plan.run(failed.value.key, registry=registry)["c"] == 3
    assert registry.load("p/c") == 12


def test_a_selection_runs_alone_on_its_ancestors_checkpoints(driver, world, plan):
    driver.run(plan, select=["a"])
    driver.run(plan, select=["b", "c"])
    assert driver.run(plan, select=["c"])["c"] == 3
    assert world.log == ["a", "b", "c", "c"]


def test_a_selected_step_names_its_missing_ancestor(driver, world, plan):
    with pytest.raises(RunFailed, match="ancestor 'a' has not run"):
        driver.run(plan, select=["c"])
    assert world.log == []


def test_a_selected_step_names_its_outdated_ancestor(driver, world, plan):
    driver.run(plan)
    world.set("a", 10)
    driver.run(plan, select=["a"])
    with pytest.raises(RunFailed, match=r"ancestor 'b' is out of date \(input 'a' changed\)"):
        driver.run(plan, select=["c"])
    world.news()
    assert driver.run(plan)["c"] == 12
    assert world.news() == ["b", "c"]


def test_a_selection_of_an_unpartitioned_plan_goes_on_with_the_newest_launch(driver, world, plan):
    driver.run(plan, None)
    world.set("a", 10)
    driver.run(plan, None, select=["a"])
    assert driver.run(plan, None, select=["b", "c"])["c"] == 12


def test_an_unknown_selection_or_mode_is_refused(registry, plan):
    with pytest.raises(ValueError, match="p has no step 'd'"):
        plan.run(KEY, registry=registry, select=["d"])
    with pytest.raises(ValueError, match="mode must be one of"):
        plan.run(KEY, registry=registry, mode="again")


@pytest.mark.parametrize("key", [KEY, None])
def test_a_launch_opens_one_pass_whoever_joins_between_its_ops(registry, world, plan, key):
    def op(name, launch="first", mode="fresh", key=key):
        with Request(plan, registry, mode=mode, only=[name]) as request:
            return request.run(*request.open([key], launch=launch))

    first = op("a")
    op("b", "sensor", "resume", first.key)
    last = op("c")
    assert (last.key, last.pass_, last["c"]) == (first.key, 1, 3)
    assert op("a").nodes["a"].state == "kept"
    assert world.log == ["a", "b", "c"]


def test_an_op_does_not_run_past_a_step_of_another_op(registry, world):
    plan = Plan("p", world.source("a"), world.source("b"))
    with Request(plan, registry, only=["b"]) as request:
        result = request.run(*request.open([KEY]))
    assert "ancestor 'a' has not run" in str(result.error)
    assert world.log == []


def test_the_input_belongs_to_the_pass(registry, world):
    plan = Plan("p", world.step("a"), world.step("b"))
    with pytest.raises(ValueError, match="needs an input"):
        plan.run(KEY, registry=registry)
    world.breaks("b")
    with pytest.raises(PlanFailed):
        plan.run(KEY, registry=registry, input=1)
    world.mends("b")
    with pytest.raises(ValueError, match="pass 1 has another input"):
        plan.run(KEY, registry=registry, input=5, mode="resume")
    assert plan.run(KEY, registry=registry).value == 3
    assert plan.run(KEY, registry=registry, input=5).value == 7
    assert world.log == ["a", "b", "b", "a", "b"]


def test_a_backfill_with_one_bad_date_runs_that_date_again(registry, world):
    def day(ctx: Context) -> str:
        world.did(ctx.key)
        return ctx.key

    plan, keys = Plan("p", day), [str(number) for number in range(365, 0, -1)]
    world.breaks("200")
    with pytest.raises(PlanFailed, match=r"p/day \[200\]") as failed:
        plan.run_many(keys, registry=registry, concurrency=4)
    assert [result.key for result in failed.value.results if result.error] == ["200"]
    world.mends("200")
    world.news()
    results = plan.run_many(keys, registry=registry, mode="resume")
    assert [result.value for result in results] == keys
    assert world.news() == ["200"]


def test_awkward_keys_stay_distinct_and_queryable(registry):
    def echo(ctx: Context) -> str:
        return ctx.key

    keys = ["BRK.B", "BRK.A", "EUR/USD", "../x", "/etc/x", "O'Neil", "é", "a", "A", "k" * 300]
    Plan("p", echo).run_many(keys, registry=registry)
    assert [registry.load("p/echo", partition=key) for key in keys] == keys
    assert {key for (key,) in registry.sql("select partition from p.echo").fetchall()} == set(keys)


@pytest.mark.parametrize("key", ["", "a\0b", "\ud800", "k" * 1001, 7], ids=range(5))
def test_a_key_that_cannot_be_stored_is_refused(registry, plan, key):
    with pytest.raises(ValueError, match="a key is a date, or text"):
        plan.run(key, registry=registry)


def test_a_pure_step_runs_once_for_the_same_inputs_under_any_key(driver, world):
    plan = Plan("p", world.source("a"), Step(world.step("b"), pure=True))
    driver.run(plan)
    driver.run(plan)
    assert driver.run(plan, "2015-01-16")["b"] == 2
    world.set("a", 10)
    assert driver.run(plan)["b"] == 11
    assert world.counts == {"a": 4, "b": 2}


def test_a_pure_step_that_takes_the_context_depends_on_the_key(driver):
    def day(ctx: Context) -> int:
        return ctx.date.day

    plan = Plan("p", Step(day, pure=True))
    assert [driver.run(plan, key)["day"] for key in (KEY, "2015-01-16")] == [15, 16]


def test_a_reused_step_loads_no_input(registry, world, monkeypatch):
    plan = Plan("p", world.source("a"), Step(world.step("b"), pure=True))
    plan.run(KEY, registry=registry)
    monkeypatch.setattr(registry, "get", None)
    assert plan.run(KEY, registry=registry).nodes["b"].state == "kept"


SOURCE = """
RATE = 2
def helper(x): return x * RATE
def make(offset):
    def price() -> int:  # A remark.
        world.did("price")
        return helper(10) + offset
    return price
price = make(1)
"""


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ("helper(10)", "helper(20)", 41),
        ("x * RATE", "x + RATE", 13),
        ("RATE = 2", "RATE = 3", 31),
        ("make(1)", "make(5)", 25),
        ("A remark", "Another remark", 21),
    ],
)
def test_an_edit_while_paused_recomputes_what_it_touches(
    driver, registry, world, tmp_path, old, new, value
):
    def build(source, *added):
        (path := tmp_path / "prices.py").write_text(source)
        module = {"world": world, "__name__": "prices", "__file__": str(path)}
        exec(compile(source, str(path), "exec"), module)
        return Plan("p", module["price"], *added, Approval("ok"))

    driver.run(build(SOURCE))
    edited = build(SOURCE.replace(old, new), world.step("added"))
    forecast = inspect_key(edited, registry, KEY).nodes["price"]
    assert forecast.reason == ("" if value == 21 else "its code changed")
    assert driver.run(edited)["added"] == value + 1
    assert world.counts["price"] == (1 if value == 21 else 2)


def test_a_step_that_runs_again_says_why(registry, world):
    def build(version):
        return Plan("p", Step(world.source("a"), version=version), world.step("b"))

    build(1).run(KEY, registry=registry)
    world.set("a", 5)
    nodes = build(2).run(KEY, registry=registry, mode="resume").nodes
    assert (nodes["a"].reason, nodes["b"].reason) == ("its code changed", "input 'a' changed")
    assert build(2).run(KEY, registry=registry).nodes["a"].reason == "this is a new pass"


@pytest.mark.parametrize("key", [KEY, None])
def test_stop_ends_the_pass_as_done_and_withdraws_later_heads(driver, registry, world, key):
    def screen(a: int) -> int:
        world.did("screen")
        if a == 0:
            raise Stop("a holiday")
        return a

    plan = Plan("p", world.source("a"), screen, world.step("c"))
    driver.run(plan, key)
    world.set("a", 0)
    run = driver.run(plan, key)
    assert (run.status, run.values) == ("done", {"a": 0})
    assert registry.names("p/") == ["p/a"]
    world.news()
    assert plan.run(key, registry=registry, mode="resume").reason == "a holiday"
    assert world.news() == []
    world.set("a", 1)
    assert driver.run(plan, key)["c"] == 2


def test_inspecting_a_key_runs_nothing(registry, world):
    plan = Plan("p", Step(world.source("a"), pure=True), world.step("b"), world.step("c"))

    def states(**options):
        result = inspect_key(plan, registry, KEY, **options)
        return result.pass_, result.status, [node.state for node in result.nodes.values()]

    assert states() == (0, "open", ["due", "due", "due"])
    world.breaks("b")
    with pytest.raises(PlanFailed):
        plan.run(KEY, registry=registry)
    assert states() == (1, "failed", ["kept", "failed", "due"])
    assert inspect_key(plan, registry, KEY).nodes["b"].reason == "OSError: b is broken"
    world.mends("b")
    plan.run(KEY, registry=registry)
    assert states(mode="auto") == (2, "open", ["kept", "due", "due"])
    assert states() == (1, "done", ["kept", "kept", "kept"])
    assert world.log == ["a", "b", "b", "c"]
