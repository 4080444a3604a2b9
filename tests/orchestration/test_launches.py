"""A resume is the same run: its config and tags, and what a person's termination stops."""

import uuid
from dataclasses import replace

import dagster as dg

from lazy_dagster import Approval, AtMostOnce, Context, Plan, Step
from lazy_dagster.orchestration import build_sensor, decision_config, run_config
from lazy_dagster.runtime import in_doubt
from tests.orchestration.support import D1, D2, D3, D4, END, JANUARY, START, Site, asset_key

AUTO_RETRY = "dagster/auto_retry_run_id"


class Ledger(dg.ConfigurableResource):
    host: str = "live"


def at(host):
    return {"resources": {"ledger": {"config": {"host": host}}}}


def posting(world, *gates):
    def post(amount: int, ledger: Ledger, ctx: Context) -> str:
        world.did(f"{ledger.host} {ctx.key}")
        if world.get("interrupt") == ctx.key:
            raise dg.DagsterExecutionInterruptedError
        return "posted"

    return Plan("p", world.source("amount"), *gates, Step(post, effect=AtMostOnce()))


def load(site, world, **resources):
    beside = dg.Definitions(resources={"ledger": Ledger(), **resources})
    site.load(posting(world, Approval("gate")), beside=beside, sensor=False)
    eager = build_sensor(site.plan, site.defs.jobs[0], partitions_def=JANUARY, backoff=0)
    site.defs = dg.Definitions.merge(site.defs, dg.Definitions(sensors=[eager]))


def launch(site, day, config=None, tags=None, select=None):
    job = site.defs.resolve_job_def("p")
    if select:
        job = job.get_subset(asset_selection=set(map(asset_key, select)))
    return site.execute(job, config or {}, {"dagster/partition": day, **(tags or {})})


def approve_all(site):
    for wait in site.pending():
        wait.approve(by="ops")


def posted(world):
    return [line for line in world.log if line != "amount"]


def terminate(site, run_id):
    run = site.instance.get_run_by_id(run_id)
    site.instance.report_run_canceling(run)
    site.instance.report_run_canceled(run)


def retry(site, ran):
    """As the daemon retries a failed run."""
    id = str(uuid.uuid4())
    site.instance.add_run_tags(ran.id, {AUTO_RETRY: id})
    root = site.instance.get_run_by_id(ran.id).root_run_id or ran.id
    return site.execute(*site.last, run_id=id, parent_run_id=ran.id, root_run_id=root)


def test_a_resume_has_the_config_and_the_users_tags_of_its_launch(site, world, monkeypatch):
    monkeypatch.setenv("LEDGER_HOST", "staging")
    load(site, world)
    config = run_config(site.plan, mode="fresh", concurrency=3)
    config["resources"] |= at({"env": "LEDGER_HOST"})["resources"]
    own = {"desk": "rates", "dagster/priority": "2"}
    system = {"dagster/backfill": "b", "dagster/schedule_name": "s", "dagster/retry_number": "1"}
    launch(site, D1, config, own | system | {"docker/container_id": "c"})
    approve_all(site)

    (request,) = site.tick().run_requests

    resumed = run_config(site.plan, mode="resume", concurrency=3, keys=[D1])["resources"]
    assert request.run_config["resources"] == config["resources"] | resumed
    assert {k: v for k, v in request.tags.items() if "sensor" not in k} == own | {
        "dagster/partition": D1,
        "dagster/partition_set": "p_partition_set",
        "lazy_dagster/resumes": "p",
    }
    assert site.launch(request).success and posted(world) == [f"staging {D1}"]
    assert "LEDGER_HOST" not in str(site.registry.catalog.rows("SELECT * FROM passes"))


def test_keys_share_a_run_only_if_config_and_tags_match(one_site, world):
    load(one_site, world)
    launch(one_site, D1, at("test")), launch(one_site, D2, at("test"))
    launch(one_site, D3, at("test"), {"desk": "fx"}), launch(one_site, D4)
    approve_all(one_site)

    assert [ran.days("p/post") for ran in one_site.resume()] == [[D1, D2], [D3], [D4]]
    assert posted(world) == [f"test {D1}", f"test {D2}", f"test {D3}", f"live {D4}"]


def test_a_launch_from_another_job_keeps_that_jobs_config_but_not_other_assets(one_site, world):
    class Size(dg.Config):
        rows: int

    @dg.asset
    def extract(config: Size) -> None: ...

    other = Plan("other", world.source("amount"))
    config = {"ops": {"extract": {"config": {"rows": 1}}}, **run_config(other, concurrency=2)}
    config["resources"] |= at("test")["resources"]
    trial = dg.define_asset_job("trial", dg.AssetSelection.all(), config=config)
    beside = dg.Definitions([extract], jobs=[trial], resources={"ledger": Ledger()})
    one_site.load(posting(world, Approval("gate")), other, days=None, beside=beside)
    ran = one_site.execute(one_site.defs.resolve_job_def("trial"), {})
    approve_all(one_site)

    (resumed,) = one_site.resume()
    assert resumed.success and posted(world) == [f"test launch-{ran.id}"]


def test_each_step_has_the_config_of_the_last_run_that_selected_it(one_site, world):
    load(one_site, world)
    for day in (D1, D2, D3, D4):
        launch(one_site, day, at("test"))
    launch(one_site, D1, at("other"))
    launch(one_site, D2, select=["p/amount"])
    launch(one_site, D3, select=["p/gate"])
    one_site.plan.run(D4, registry=one_site.registry, resources={"ledger": Ledger()})
    approve_all(one_site)

    one_site.resume(), one_site.resume()
    assert sorted(posted(world)) == [f"other {D1}", f"test {D2}", f"test {D3}", f"test {D4}"]


def test_only_a_key_whose_own_config_is_lost_waits_for_a_person(one_site, world):
    load(one_site, world)
    lost, default = launch(one_site, D1, at("test")), launch(one_site, D2)
    resources = {"ledger": Ledger()}
    one_site.plan.run(D3, registry=one_site.registry, resources=resources)
    one_site.instance.delete_run(lost.id), one_site.instance.delete_run(default.id)
    approve_all(one_site)

    one_site.resume()
    assert posted(world) == [f"live {D2}", f"live {D3}"]
    message = one_site.tick().skip_message
    assert f"run {lost.id} had config of its own" in message and D1 in message
    assert launch(one_site, D1, at("test")).days("p/post") == [D1]


def test_config_for_a_resource_that_is_gone_is_not_dropped(one_site, world):
    load(one_site, world, old_name=Ledger())
    launch(one_site, D1, {"resources": {"old_name": {"config": {"host": "test"}}}})
    approve_all(one_site)
    load(one_site, world)

    assert "does not fit the job p" in one_site.tick().skip_message


def test_a_terminated_launch_is_resumed_only_once_a_person_launches_it_again(site, world):
    load(site, world)
    ran = launch(site, D1)
    terminate(site, ran.id)
    config = decision_config(site.plan, site.pending()[0].id, "approve", by="ops")
    launch(site, D2), terminate(site, launch(site, D2).id)
    decided = site.execute(site.defs.resolve_job_def("p_decide"), config)

    assert "launch it again" in str(site.instance.all_logs(decided.id))
    assert f"run {ran.id} was terminated: {D1}" in site.tick().skip_message
    launch(site, D2)
    approve_all(site)
    site.resume()
    assert posted(world) == [f"live {D2}"]


def test_a_terminated_run_that_is_deleted_is_still_not_resumed(one_site, world):
    def stall(ctx: Context) -> int:
        if ctx.key == D2:
            one_site.instance.report_run_canceling(one_site.instance.get_runs()[0])
            raise dg.DagsterExecutionInterruptedError
        return 1

    ran = one_site.load(Plan("p", stall, Approval("gate"))).run(D1, D2)
    one_site.instance.delete_run(ran.id)
    approve_all(one_site)

    assert f"run {ran.id} was terminated: {D1}" in one_site.tick().skip_message


def test_a_resume_that_is_terminated_in_the_queue_is_not_tried_again(one_site, world):
    load(one_site, world)
    launch(one_site, D1)
    approve_all(one_site)
    (request,) = one_site.tick().run_requests
    job = one_site.defs.resolve_job_def("p")
    run = one_site.instance.create_run_for_job(
        job, run_config=request.run_config, tags=request.tags
    )
    terminate(one_site, run.run_id)

    assert f"run {run.run_id} was terminated" in one_site.tick().skip_message
    world.set("amount", 2)
    launch(one_site, D1, run_config(one_site.plan, mode="fresh"))
    approve_all(one_site)
    one_site.resume()
    assert posted(world) == [f"live {D1}"]


def test_a_run_that_outlived_its_max_runtime_is_still_resumed(one_site, world):
    load(one_site, world)
    run = one_site.instance.get_run_by_id(launch(one_site, D1).id)
    message = "Canceling due to exceeding maximum runtime of 5 seconds."
    one_site.instance.report_run_canceling(run, message)
    terminate(one_site, run.run_id)
    approve_all(one_site)

    assert len(one_site.resume()) == 1


def interrupted(site, world):
    """A range whose second booking is cut short."""
    site.load(posting(world), beside=dg.Definitions(resources={"ledger": Ledger()}))
    world.set("interrupt", D2)
    return logged(site, site.run(D1, D3))


def logged(site, ran):
    """An interrupted op yields nothing, so its events are read from the run's log."""
    events = [entry.dagster_event for entry in site.instance.all_logs(ran.id)]
    return replace(ran, events=list(filter(None, events)))


def test_an_interrupted_effect_shows_its_doubt_and_no_retry_follows_a_termination(site, world):
    ran = interrupted(site, world)
    terminate(site, ran.id)
    site.instance.report_run_failed(site.instance.get_run_by_id(ran.id))

    assert not ran.checks["p/post", "not_waiting", D2].passed
    assert "it happened" in ran.observed["p/post", D2].metadata
    second = retry(site, first := retry(site, ran))
    assert f"Run {ran.id} was terminated" in first.error and ran.id in second.error
    assert posted(world) == [f"live {D1}", f"live {D2}"]
    assert site.reexecute(second).days("p/post") == [D1, D3]


def test_a_retry_does_not_turn_a_doubt_green(site, world):
    retried = retry(site, interrupted(site, world))

    assert not retried.success and f"p/post [{D2}]" in retried.error
    assert posted(world) == [f"live {day}" for day in (D1, D2, D3)]


def test_an_interrupted_effect_inside_a_step_shows_on_that_step(one_site):
    def wire() -> None:
        raise dg.DagsterExecutionInterruptedError

    def settle(ctx: Context) -> str:
        ctx.run(Plan("inner", Step(wire, effect=AtMostOnce())))
        return "sent"

    ran = logged(one_site, one_site.load(Plan("p", settle)).run(D1))

    (doubt,) = in_doubt(one_site.registry)
    assert ran.observed["p/settle", D1].metadata["id"].value == doubt.id


def test_a_later_op_does_not_pass_an_approval_that_was_deployed_meanwhile(registry, world):
    def deploy():
        if not world.get("deployed"):
            world.set("deployed")
            gated = posting(world, Approval("gate"))
            gated.run(D1, registry=registry, resources={"ledger": Ledger()})

    hook = dg.success_hook(name="deploy")(lambda _: deploy())
    with dg.DagsterInstance.ephemeral() as instance:
        site = Site(registry, instance, "step")
        site.load(posting(world), beside=dg.Definitions(resources={"ledger": Ledger()}))
        job = site.defs.resolve_job_def("p").with_hooks({hook})
        ran = site.execute(job, {}, {START: D1, END: D2})

    assert [wait.kind for wait in site.pending()] == ["approval"]
    assert posted(world) == [] and "a run with other code" in ran.error
