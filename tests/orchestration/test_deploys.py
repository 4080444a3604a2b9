"""Effects across deploys: other plans, renames, and a registry that is not the one it was."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

from lazy_dagster import Approval, AtMostOnce, Context, Plan, Registry, Step
from lazy_dagster.orchestration import AssetOptions, build_definitions, deployments
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.registry_guard import RegistryGuard
from lazy_dagster.runtime import Request, release
from tests.orchestration.support import D1, D2, D3, JANUARY, Site
from tests.orchestration.test_launches import Ledger, at, launch, terminate
from tests.orchestration.test_waiting import click


def paying(world, name="p", *gates, **settings):
    def pay(amount: int, ctx: Context) -> str:
        world.did(f"pay {ctx.key}")
        return "paid"

    steps = (world.source("amount"), *gates, Step(pay, effect=AtMostOnce()))
    return Plan(name, *steps, **settings)


def payments(world):
    return [line.removeprefix("pay ") for line in world.log if line != "amount"]


def run(site, day):
    return site.execute(site.defs.resolve_job_def(site.plan.name), {}, {"dagster/partition": day})


def kinds(site):
    return [wait.kind for wait in site.pending()]


def test_merged_plans_differ_unless_they_share_the_step(site, world):
    first = paying(world, "first")
    others = [paying(world, "second"), Plan("sharing", *first.nodes)]
    merged = build_definitions(*others, partitions_def=JANUARY, registry=site.registry)
    run(site.load(first, beside=merged), D1)
    for site.plan in others:
        run(site, D1)

    assert payments(world) == [D1, D1] and kinds(site) == ["duplicate"]


def test_a_deployment_knows_the_plans_beside_it(one_site, world):
    for found in deployments(one_site.load(paying(world, "a"), paying(world, "b")).defs):
        with found.options() as options, Request(found.plan, **options) as request:
            request.run_all(request.open([D1]))

    assert payments(world) == [D1, D1]


@pytest.mark.parametrize(
    ("link", "paid", "left"),
    [
        ("it is the same", [], 1),
        ("it is different", [D1], 1),
        ("different for all keys", [D1, D2], 0),
    ],
)
def test_a_duplicate_is_decided_from_its_link(one_site, world, link, paid, left):
    one_site.load(paying(world, "old")).run(D1, D2)
    event = one_site.load(paying(world)).run(D1, D2).observed["p/pay", D1]
    assert event.metadata["would send amount"].value == "the same"
    assert "sent amount" in event.metadata

    assert click(one_site, event, link).success
    assert D1 in one_site.resume()[0].days("p/pay")
    assert payments(world)[2:] == paid and len(one_site.pending()) == left


def test_the_doubt_of_a_plan_that_is_gone_is_settled_by_the_plan_that_adopted_it(one_site, world):
    world.breaks(f"pay {D1}")
    one_site.load(paying(world, "old")).run(D1)
    asked = one_site.load(paying(world)).run(D1).observed["p/pay", D1]
    click(one_site, asked, "it is the same")
    (doubting,) = one_site.resume()

    assert click(one_site, doubting.observed["p/pay", D1], "it happened").success
    (resumed,) = one_site.resume()
    assert resumed.success and kinds(one_site) == [] and payments(world) == [D1]


@pytest.mark.parametrize("is_terminated", [False, True])
def test_a_key_of_a_renamed_plan_resumes_as_it_was_launched(site, world, is_terminated):
    def post(amount: int, ledger: Ledger) -> None:
        world.did(ledger.host)

    def load(name, **was):
        steps = (world.source("amount"), Approval("gate"), Step(post, effect=AtMostOnce()))
        site.load(Plan(name, *steps, **was), resources={"ledger": Ledger()})

    load("p")
    config = at("sandbox")
    config["resources"]["p_run"] = {"config": {"concurrency": 2}}
    ran = launch(site, D1, config)
    if is_terminated:
        terminate(site, ran.id)
    site.pending()[0].approve(by="ops")
    load("q", was="p")

    site.resume()
    assert payments(world) == ([] if is_terminated else ["sandbox"])


def test_was_may_not_name_a_plan_that_is_still_defined(one_site, world):
    old, new = paying(world, "old"), paying(world, was="old")
    with pytest.raises(ValueError, match="'old' is still in the definitions"):
        build_definitions(old, new)
    with pytest.raises(ValueError, match="'q' says so too"):
        build_definitions(new, paying(world, "q", was="old"))
    merged = one_site.load(old).defs
    one_site.run(D1)
    one_site.load(new, beside=merged)

    assert "still in the definitions" in run(one_site, D1).error
    with pytest.raises(ValueError, match="still in the definitions"):
        one_site.tick()
    assert one_site.registry.head("old/pay", D1)


@pytest.fixture
def deploy(tmp_path, world):
    """Gives a site with the registry in some folder. All have one Dagster instance."""
    opened = []

    def deploy(folder, name="p", prefix=(), **settings):
        while opened:
            opened.pop().close()
        opened.append(Registry(tmp_path / folder))
        options = AssetOptions(key_prefix=prefix)
        return Site(opened[0], instance, "plan").load(
            paying(world, name, **settings), options=options
        )

    with dg.DagsterInstance.ephemeral() as instance:
        yield deploy
    opened.pop().close()


@pytest.mark.parametrize("renamed", [{}, {"name": "q", "was": "p"}])
def test_another_registry_holds_its_effects_until_it_is_released(deploy, world, renamed):
    deploy("one").run(D1)
    site = deploy("two", **renamed)
    event = site.run(D1, D2).observed[f"{site.plan.name}/pay", D1]
    assert kinds(site) == ["held", "held"] and "another registry" in event.description
    assert "sent amount" not in event.metadata and "would send amount" in event.metadata

    assert click(site, event, "it happened").success
    site.resume()
    assert payments(world) == [D1]
    click(site, site.run(D2).observed[f"{site.plan.name}/pay", D2], "release the registry")
    site.resume(), site.run(D3)
    assert payments(world) == [D1, D2, D3]


def test_a_new_key_prefix_is_held_only_in_a_registry_that_forgot(deploy, world):
    deploy("one").run(D1)
    deploy("one", prefix="books").run(D2)
    (site := deploy("two", prefix="ledger")).run(D2)

    assert kinds(site) == ["held"] and payments(world) == [D1, D2]


def test_a_key_prefix_that_comes_after_a_release_is_not_held(deploy, world):
    deploy("one").run(D1)
    (site := deploy("two", prefix="books")).run(D2)
    release(site.registry, by="ops")
    deploy("two", prefix="ledger").run(D3)

    assert payments(world) == [D1, D3]


@pytest.mark.parametrize(
    ("location", "effect", "is_held"),
    [("east", "wire", True), ("west", "pay", False), (None, "pay", False)],
)
def test_a_new_plan_may_have_its_own_registry_in_its_own_location(
    one_site, tmp_path, location, effect, is_held
):
    def sent() -> str:
        return "sent"

    def send(registry, name, effect, location):
        plan = Plan(name, Step(sent, effect, effect=AtMostOnce()))
        origin = location and SimpleNamespace(location_name=location)
        specs = PlanSpecs(plan, None, AssetOptions())
        guard = RegistryGuard(one_site.instance, registry, specs, origin)
        with guard.watching(), Request(plan, registry) as request:
            return request.run_all(request.open([D1]))[0].status

    assert send(one_site.registry, "p", "pay", "east") == "done"
    with Registry(tmp_path / "own") as own:
        assert send(own, "q", effect, location) == ("paused" if is_held else "done")


def test_the_sensor_names_a_key_whose_format_has_changed(one_site, world):
    one_site.load(plan := paying(world, "p", Approval("gate"))).run(D1)
    one_site.load(plan, days=dg.DailyPartitionsDefinition("01.01.2015", fmt="%d.%m.%Y"))
    one_site.pending()[0].approve(by="ops")

    message = one_site.tick().skip_message
    assert D1 in message and "lazy-dagster run p --key KEY --mode resume" in message


def test_going_back_is_held_only_if_the_other_registry_has_sent_something(deploy, world):
    deploy("one").run(D1)
    deploy("two").run(D2)
    deploy("one").run(D2)
    assert payments(world) == [D1, D2]

    release((site := deploy("two")).registry, by="ops")
    site.run(D3)
    release(site.registry, by="ops")  # Held again, as the first has paid since.
    site.run(D3)
    deploy("one").run(D3)
    assert payments(world) == [D1, D2, D3]


def test_a_registry_that_is_restored_or_lost_in_place_is_held_each_time(deploy, world, tmp_path):
    deploy("one").run(D1)
    deploy("spare")
    shutil.copytree(tmp_path / "one", tmp_path / "snapshot")
    deploy("one").run(D2)
    for source in ("snapshot", "snapshot", "spare"):
        deploy("elsewhere")
        shutil.rmtree(tmp_path / "one")
        shutil.copytree(tmp_path / source, tmp_path / "one")
        (site := deploy("one")).run(D2)
        assert "lacks the last effect" in site.pending()[0].reason

    assert payments(world) == [D1, D2]


def test_a_moved_registry_is_not_held(deploy, world, tmp_path):
    (site := deploy("one")).run(D1)
    moved = site.registry.move(tmp_path / "two")
    deploy(Path(moved).name).run(D1, D2)

    assert payments(world) == [D1, D2]


def test_a_run_that_starts_during_another_is_not_held(one_site, world):
    def pay(ctx: Context) -> None:
        world.did(ctx.key)
        if ctx.key == D1:
            with ThreadPoolExecutor() as pool:
                pool.submit(one_site.run, D2).result()

    one_site.load(Plan("p", Step(pay, effect=AtMostOnce()))).run(D1)
    one_site.run(D3)

    assert world.log == [D1, D2, D3]


@pytest.mark.parametrize("by_job", [True, False])
def test_after_an_upgrade_the_last_runs_tag_tells_the_registry(deploy, world, monkeypatch, by_job):
    with monkeypatch.context() as older:
        older.setattr(RegistryGuard, "_write", lambda *_: None)
        run(deploy("one"), D1) if by_job else deploy("one").run(D1)
    (site := deploy("two")).run(D1)

    assert kinds(site) == ["held"] and payments(world) == [D1]
