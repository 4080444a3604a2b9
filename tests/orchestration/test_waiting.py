"""Waits, decisions and the resume sensor."""

import os
import re
import time
from datetime import datetime
from urllib.parse import unquote

import dagster as dg
import pandas as pd
import pytest
import yaml
from pydantic import BaseModel

from lazy_dagster import Approval, AtMostOnce, Context, Plan, PlanPaused, Registry, Step
from lazy_dagster.orchestration import build_assets, build_job, build_sensor, decision_config
from lazy_dagster.registry import generate_key
from tests.agents.support import claude
from tests.orchestration.support import D1, D2, D3, D4, D5, END, JANUARY, START, Site


def drop(path, text, age=60):
    path.write_text(text)
    os.utime(path, (time.time() - age,) * 2)


def inbox_plan(world, *gates):
    def statement(orders: int, ctx: Context) -> str:
        name = ctx.key if ctx.partition else "all"
        text = ctx.wait_for_file(world.folder / f"{name}.csv").read_text()
        world.did("statement")
        return text

    def book(statement: str) -> str:
        world.did(f"book {statement}")
        return statement

    return Plan("p", world.source("orders"), statement, *gates, Step(book, effect=AtMostOnce()))


def click(site, event, label, **filled):
    """Follow a link to the launchpad, fill in some fields, and launch."""
    job, query = re.fullmatch(
        r"\[.*\]\(/guess/(\w+)/playground/setup\?config=([^()]*)\)", event.metadata[label].value
    ).groups()
    config = yaml.safe_load(unquote(query))
    next(iter(config["ops"].values()))["config"].update({"by": "ops", **filled})
    return site.execute(site.defs.resolve_job_def(job), config)


def test_a_wait_is_an_observation_and_a_warning_until_the_sensor_resumes_it(site, world):
    run = site.load(inbox_plan(world)).run(D1)

    assert run.success and list(run.made) == [("p/orders", D1)]
    assert f"{D1}.csv" in run.observed["p/statement", D1].metadata["reason"].value
    waiting = run.checks["p/statement", "not_waiting", D1]
    assert (waiting.passed, waiting.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert site.resume() == []

    drop(world.folder / f"{D1}.csv", "ok")
    (resumed,) = site.resume()

    assert list(resumed.made) == [("p/statement", D1), ("p/book", D1)]
    cleared = resumed.checks["p/statement", "not_waiting", D1]
    assert cleared.passed and cleared.target_materialization_data.run_id == resumed.id
    assert world.log == ["orders", "statement", "book ok"]
    assert site.resume() == [] and site.unsynced([D1]) == {}


def test_only_steps_that_can_wait_carry_the_check(one_site, world):
    def hold():
        raise PlanPaused("later")

    class Caller:
        __name__ = "indirect"

        def __call__(self) -> int:
            return hold()

    def plain(ctx: Context) -> str:
        return ctx.key

    graph = one_site.load(Plan("p", plain, Caller(), Approval("gate"))).graph
    assert {key.asset_key.path[-1] for key in graph.asset_check_keys} == {"indirect", "gate"}


def test_ten_ticks_on_one_file_give_one_run_and_a_file_being_written_none(one_site, world):
    one_site.load(inbox_plan(world)).run(D1)
    with open(world.folder / f"{D1}.csv", "w") as half:
        half.write("o")
        half.flush()
        assert one_site.tick().run_requests == []
    drop(world.folder / f"{D1}.csv", "ok")

    assert sum(len(one_site.tick().run_requests) for _ in range(10)) == 1


def test_neighbouring_keys_share_a_run_and_no_other_key_is_touched(site, world):
    site.load(inbox_plan(world)).run(D1, D5)
    for day in (D1, D2, D3, D5):
        drop(world.folder / f"{day}.csv", day)

    together, alone = site.tick().run_requests

    assert (together.tags[START], together.tags[END], alone.partition_key) == (D1, D3, D5)
    assert site.launch(together).days("p/book") + site.launch(alone).days("p/book") == [
        D1,
        D2,
        D3,
        D5,
    ]
    assert [wait.key for wait in site.pending()] == [D4]


def test_the_sensor_resumes_each_launch_of_an_unpartitioned_plan(one_site, world):
    one_site.load(inbox_plan(world), days=None)
    one_site.run(), one_site.run()
    drop(world.folder / "all.csv", "ok")

    (request,) = one_site.tick().run_requests
    assert one_site.launch(request).success
    assert world.counts == {"orders": 2, "statement": 2, "book ok": 2}


def test_resumes_that_crash_are_bounded_and_never_overlap(one_site, world):
    plan = inbox_plan(world)
    one_site.load(plan).run(D1)
    drop(world.folder / f"{D1}.csv", "ok")
    eager = build_sensor(plan, build_job(plan), partitions_def=JANUARY, attempts=3, backoff=0)
    assets, resources = build_assets(plan, partitions_def=JANUARY), one_site.defs.resources
    one_site.defs = dg.Definitions(assets, sensors=[eager], resources=resources)
    (first,) = one_site.tick().run_requests

    job = one_site.defs.resolve_job_def("p")
    queued = one_site.instance.create_run_for_job(job, run_config=first.run_config, tags=first.tags)
    assert one_site.tick().run_requests == []
    one_site.instance.report_run_failed(queued)

    later = [request for _ in range(5) for request in one_site.tick().run_requests]
    assert len({request.run_key for request in (first, *later)}) == len(later) + 1 == 3
    assert D1 in one_site.tick().skip_message


def waiting_for_approval(site, world, gate=None, **options):
    drop(world.folder / f"{D1}.csv", "pay [x](y)")
    run = site.load(inbox_plan(world, gate or Approval("gate", reason="Pay *it*?")), **options).run(
        D1
    )
    assert run.success
    return run.observed["p/gate", D1]


def test_one_more_click_approves_and_the_effect_happens_once(site, world):
    event = waiting_for_approval(site, world, require_name=False)
    assert event.description == r"Waiting: Pay \*it\*?"
    assert event.metadata["covers statement"].value.startswith("```\n")
    assert "pay [x](y)" in event.metadata["covers statement"].value
    (wait,) = site.pending()

    decided = click(site, event, "approve", by="")
    (resumed,) = site.resume()

    assert [decision.by for decision in wait.decisions] == [f"Dagster run {decided.id}"]
    assert decided.id in resumed.made["p/gate", D1].metadata["note"].value
    assert site.run(D1).success and site.run(D1, mode="fresh").success
    assert world.counts["book pay [x](y)"] == 1
    assert "already approved" in click(site, event, "reject").error


def test_a_rejection_is_reported_and_the_effect_cannot_be_reached(site, world):
    event = waiting_for_approval(site, world)
    assert not site.run(D1, select=["p/book"]).made
    with pytest.raises(dg.DagsterInvalidConfigError):
        click(site, event, "approve", verdict="approve? no")

    assert click(site, event, "reject", by="treasury", comment="too much").success
    (resumed,) = site.resume()

    assert resumed.success and not resumed.made
    assert "rejected by treasury: too much" in resumed.observed["p/gate", D1].description
    assert not site.run(D1, select=["p/book"]).made
    assert ("p/book", D1) not in site.run(D1).made
    assert not any(line.startswith("book") for line in world.log)


def test_an_approval_that_expires_ends_the_pass(one_site, world):
    event = waiting_for_approval(one_site, world, Approval("gate", expires=0.2))
    time.sleep(0.2)

    assert "expired" in click(one_site, event, "approve").error
    (resumed,) = one_site.resume()
    assert resumed.observed["p/gate", D1].metadata["outcome"].value == "rejected"


def test_a_corrected_file_voids_the_old_link(one_site, world):
    old = waiting_for_approval(one_site, world)
    drop(world.folder / f"{D1}.csv", "pay less", age=30)
    (resumed,) = one_site.resume()

    assert "void" in click(one_site, old, "approve").error
    assert click(one_site, resumed.observed["p/gate", D1], "approve").success
    one_site.resume()
    assert world.log[-1] == "book pay less"


@pytest.mark.parametrize(("quorum", "options"), [(2, {"require_name": False}), (1, {})])
def test_a_nameless_click_is_refused_where_the_name_matters(one_site, world, quorum, options):
    gate = Approval("gate", quorum=quorum)
    event = waiting_for_approval(one_site, world, gate, **options)

    assert "needs a name" in click(one_site, event, "approve", by=" ").error
    assert one_site.pending()[0].decisions == []
    for name in ["treasury", "ops"][:quorum]:
        assert click(one_site, event, "approve", by=name).success
    assert one_site.pending() == []


class Limit(BaseModel):
    euros: int
    note: str = "none"


def test_a_form_is_filled_in_on_the_launchpad(one_site, world):
    plan = Plan("p", world.source("a"), Approval("gate", form=Limit))
    event = one_site.load(plan).run(D1).observed["p/gate", D1]

    assert "FILL IN" in click(one_site, event, "approve").error
    assert "euros" in click(one_site, event, "approve", answer={"euros": "x"}).error
    assert click(one_site, event, "approve", answer={"euros": 5}).success
    one_site.resume()
    assert one_site.registry.load("p/gate", D1, as_=Limit) == Limit(euros=5)


def test_an_effect_in_doubt_is_settled_from_its_link(site, world):
    drop(world.folder / f"{D1}.csv", "ok")
    world.breaks("book ok")
    run = site.load(inbox_plan(world)).run(D1)
    world.mends("book ok")
    assert not run.checks["p/book", "not_waiting", D1].passed
    assert not site.reexecute(run).days("p/book")

    assert click(site, run.observed["p/book", D1], "it did not happen", by="ops").success
    (resumed,) = site.resume()

    assert resumed.days("p/book") == [D1]
    assert world.counts["book ok"] == 2


class Receipt(BaseModel):
    reference: str | None = None
    at: datetime | None = None
    limits: list[Limit] = []


def doubting(site, result):
    def book() -> result:
        raise TimeoutError

    def file(book: result) -> int:
        return 1

    return (
        site.load(Plan("p", Step(book, effect=AtMostOnce()), file)).run(D1).observed["p/book", D1]
    )


@pytest.mark.parametrize(
    ("result", "wrong", "right"),
    [
        (str, None, "R-1"),
        (str | None, 5, "R-1"),
        (dict[str, int], [], {"a": 1}),
        (Receipt, {"at": "noon"}, {"at": "2015-01-01T12:00:00"}),
    ],
)
def test_it_happened_takes_only_a_real_result_and_asks_once(one_site, result, wrong, right):
    event = doubting(one_site, result)

    assert "FILL IN" in click(one_site, event, "it happened").error
    assert "Nothing was recorded" in click(one_site, event, "it happened", answer=wrong).error
    assert click(one_site, event, "it happened", answer=right).success
    assert one_site.resume()[0].days("p/file") == [D1]


def test_a_table_that_an_effect_returned_is_given_by_its_hash(one_site):
    event = doubting(one_site, pd.DataFrame)
    table = one_site.registry.put(pd.DataFrame({"booked": [1]}))

    assert "FILL IN" in click(one_site, event, "it happened").error
    assert "Nothing was recorded" in click(one_site, event, "it happened", answer_hash="0").error
    assert click(one_site, event, "it happened", answer_hash=table.hash).success
    assert one_site.resume()[0].days("p/file") == [D1]


def test_an_encrypted_registry_shows_no_arguments(tmp_path, world):
    world.breaks("book private")
    drop(world.folder / f"{D1}.csv", "private")
    with (
        Registry(tmp_path / "sealed", key=generate_key()) as sealed,
        dg.DagsterInstance.ephemeral() as instance,
    ):
        event = (
            Site(sealed, instance, "plan").load(inbox_plan(world)).run(D1).observed["p/book", D1]
        )

    assert "it happened" in event.metadata and "private" not in str(event)


def test_an_old_link_never_repeats_an_effect_with_values_that_it_did_not_show(one_site, world):
    def corrected(text):
        drop(world.folder / f"{D1}.csv", text)
        return one_site.run(D1)

    one_site.load(inbox_plan(world))
    corrected("1")
    old, new = (corrected(text).observed["p/book", D1] for text in ("20", "300"))

    shown = [new.metadata[f"{when} statement"].value.split()[1] for when in ("sent", "would send")]
    assert shown == ["1", "300"]
    assert "has changed since" in click(one_site, old, "do it again").error
    assert click(one_site, new, "do it again").success
    one_site.resume()
    assert [line for line in world.log if "book" in line] == ["book 1", "book 300"]


def test_another_plans_job_takes_no_decision(one_site, world):
    other = Plan("other", world.source("a"))
    one_site.load(Plan("p", world.source("a"), Approval("gate")), other).run(D1)
    config = decision_config(other, one_site.pending()[0].id, "approve")

    refused = one_site.execute(one_site.defs.resolve_job_def("other_decide"), config)
    assert "belongs to the plan 'p'" in refused.error and one_site.pending()


def test_the_sensor_carries_a_backfill_through_one_message_batch(one_site, monkeypatch):
    agent, api = claude(lambda _: "Calm.", input=None, batch=True)
    run = one_site.load(Plan("p", Step(agent, name="explain"))).run(D1, D3)
    assert not run.checks["p/explain", "not_waiting", D1].passed

    def an_hour_later():
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        (resumed,) = one_site.resume()
        return resumed

    assert not an_hour_later().made
    api.end_batches()
    resumed = an_hour_later()

    assert resumed.days("p/explain") == [D1, D2, D3]
    shown = resumed.made["p/explain", D1].metadata
    assert shown["cost_usd"].value > 0 and "Calm." in shown["transcript"].value
    assert one_site.run(D5).days("p/explain") == [D5], "one date alone is answered at once"
    assert [len(batch["requests"]) for batch in api.batches.values()] == [3]
