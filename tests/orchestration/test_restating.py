"""Stale values in Dagster: the warning, the job, and the sensor that launches it."""

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Check,
    Context,
    Plan,
    Step,
    from_artifact,
    from_asset,
    stale,
)
from lazy_dagster.orchestration import (
    RegistryIOManager,
    build_definitions,
    decision_config,
    run_config,
)
from lazy_dagster.orchestration.restating import warning
from tests.orchestration.support import D1, D2, D3, END, JANUARY, START, asset_key
from tests.orchestration.test_launches import Ledger, at, terminate

pytestmark = pytest.mark.slow
JOB = "registry_restate"


def plans(world, *later):
    def rate(ctx: Context) -> int:
        return world.get(f"rate {ctx.key}") or 1

    def fee() -> int:
        return 1

    def amount(rate: int, fee: int, ctx: Context) -> int:
        world.did(f"amount {ctx.key}")
        if world.get("fails") == ctx.key:
            raise RuntimeError("no good")
        if world.get("interrupt") == ctx.key:
            raise dg.DagsterExecutionInterruptedError
        return 100 * rate * fee

    inputs, checks = {"rate": from_artifact("fx/rate")}, [Check(lambda amount: True, name="sane")]
    return Plan("pay", fee, Step(amount, inputs=inputs, checks=checks), *later), Plan("fx", rate)


def posting(world):
    def post(amount: int, ledger: Ledger, ctx: Context) -> str:
        world.did(f"posted {amount} to {ledger.host}")
        return "posted"

    return Step(post, effect=AtMostOnce())


def launch(site, job, first=D1, last=D3, config=None):
    return site.execute(site.defs.resolve_job_def(job), config or {}, {START: first, END: last})


def correct(site, world, rate, first=D2, last=D2):
    for day in JANUARY.get_partition_keys_in_range(dg.PartitionKeyRange(first, last)):
        world.set(f"rate {day}", rate)
    assert launch(site, "fx", first, last).success


def restate(site, config=None, **settings):
    ops = {"ops": {"restate_stale_values": {"config": settings}}}
    return site.execute(site.defs.resolve_job_def(JOB), {**ops, **(config or {})})


def tick(site):
    return site.tick(site.defs.resolve_sensor_def("registry_stale"))


def follow(site):
    """Launch what the sensor asks for."""
    job = site.defs.resolve_job_def(JOB)
    return [site.execute(job, each.run_config, each.tags) for each in tick(site).run_requests]


def warnings(site, asset):
    """The history of the check, oldest first."""
    key = dg.AssetCheckKey(asset_key(asset), "not_stale")
    records = site.instance.event_log_storage.get_asset_check_execution_history(key, 100)
    evaluated = sorted((r for r in records if r.status.value != "PLANNED"), key=lambda r: r.id)
    return [(record.partition, record.status.value) for record in evaluated]


def logged(site, ran):
    return "\n".join(entry.user_message for entry in site.instance.all_logs(ran.id))


def decide(site, verdict):
    (wait,) = site.pending()
    config = decision_config(site.plan, wait.id, verdict, by="ops")
    assert site.execute(site.defs.resolve_job_def("pay_decide"), config).success
    return wait.kind


@pytest.fixture
def paid(one_site, world):
    """Three days of a plan that restates itself."""
    one_site.load(*plans(world), restate="auto")
    assert launch(one_site, "fx").success and launch(one_site, "pay").success
    return one_site


def test_a_stale_partition_warns_once_and_the_job_restates_only_it(site, world):
    site.load(*plans(world))
    assert launch(site, "fx").success and launch(site, "pay").success
    assert not tick(site).run_requests and warnings(site, "pay/amount") == []
    assert [key.asset_key for key in site.graph.asset_check_keys if key.name == "not_stale"] == [
        asset_key("pay/amount")
    ]

    correct(site, world, 5)
    assert follow(site) == follow(site) == []
    assert warnings(site, "pay/amount") == [(D2, "FAILED")]
    key = dg.AssetCheckKey(asset_key("pay/amount"), "not_stale")
    shown = site.instance.get_latest_asset_check_evaluation_record(key).evaluation
    assert shown.severity.value == "WARN" and shown.target_materialization_data
    assert shown.metadata["cause"].value == "corrected" and "fx/rate" in shown.description
    assert f"/guess/{JOB}/" in shown.description

    assert "pay/amount" in logged(site, dry := restate(site, dry_run=True)) and not dry.made
    ran = restate(site)
    assert ran.success and list(ran.made) == [("pay/amount", D2)], ran.error
    head = site.registry.head("pay/amount", D2)
    assert site.registry.get(head.ref) == 500
    assert ran.made["pay/amount", D2].tags["dagster/data_version"] == head.hash
    assert ran.checks["pay/amount", "sane", D2].passed
    assert site.unsynced([D1, D2, D3]) == {}
    assert follow(site) == follow(site) == []
    assert warnings(site, "pay/amount") == [(D2, "FAILED"), (D2, "SUCCEEDED")]


def test_the_stale_check_runs_alone(site, world):
    check = dg.AssetSelection.checks(dg.AssetCheckKey(asset_key("pay/amount"), "not_stale"))
    site.load(*plans(world), beside=dg.Definitions(jobs=[dg.define_asset_job("checks", check)]))
    dg.Definitions.validate_loadable(site.defs)
    launch(site, "fx"), launch(site, "pay")
    correct(site, world, 5)
    ran = launch(site, "checks")
    assert ran.success and not ran.made
    assert [check.passed for check in ran.checks.values()] == [True, False, True]


def test_only_a_range_that_fails_evaluates_the_stale_check(site, world):
    site.load(*plans(world, Approval("gate")))
    launch(site, "fx")
    assert [key for key in launch(site, "pay").checks if "not_stale" in key] == []
    world.set("fails", D2)
    fresh = run_config(site.plan, mode="fresh")
    checks = launch(site, "pay", config=fresh).checks
    first, failed, last = (checks["pay/amount", "not_stale", day] for day in (D1, D2, D3))
    assert first.passed and last.passed and not failed.passed
    assert failed.description.startswith("No current value")


def test_a_warning_comes_and_goes_with_the_source_of_a_value_that_stays(paid, world):
    for rate, status in ((5, "FAILED"), (1, "SUCCEEDED"), (6, "FAILED")):
        correct(paid, world, rate)
        tick(paid)
        assert warnings(paid, "pay/amount")[-1] == (D2, status)


def test_a_tick_reports_only_so_many_warnings(paid, world, monkeypatch):
    monkeypatch.setattr(warning, "MAX_EVENTS_PER_TICK", 2)
    correct(paid, world, 5, D1, D3)
    for count in (2, 3, 3):
        tick(paid)
        assert len(warnings(paid, "pay/amount")) == count


def test_a_failure_reddens_one_partition_and_is_tried_again_only_on_news(paid, world):
    correct(paid, world, 5, D1, D3)
    world.set("fails", D2)
    (ran,) = follow(paid)
    assert not ran.success and "no good" in ran.error and ran.days("pay/amount") == [D1, D3]
    status = get_and_update_asset_status_cache_value(
        paid.instance, asset_key("pay/amount"), JANUARY
    )
    assert list(status.deserialize_failed_partition_subsets(JANUARY).get_partition_keys()) == [D2]
    assert follow(paid) == []

    world.set("fails", None)
    correct(paid, world, 6)
    (ran,) = follow(paid)
    assert ran.success and paid.registry.load("pay/amount", D2) == 600 and follow(paid) == []


def test_a_restatement_that_dies_is_tried_three_times(paid, world):
    correct(paid, world, 2)
    world.set("interrupt", D2)
    assert [[ran.success for ran in follow(paid)] for _ in range(4)] == [[False]] * 3 + [[]]
    assert "died" in tick(paid).skip_message


def test_an_unpartitioned_source_that_moves_on_disputes_no_launch_by_itself(one_site, world):
    def amount(fee: int) -> int:
        return fee

    def post(amount: int) -> None:
        world.did("posted")

    steps = Step(amount, inputs={"fee": from_artifact("crm/fee")}), Step(post, effect=AtMostOnce())
    site = one_site.load(Plan("pay", *steps), days=None, restate="auto")
    site.registry.publish("crm/fee", 1)
    assert site.run(None).success
    site.registry.publish("crm/fee", 2)
    assert [ran.success for ran in follow(site) + follow(site)] == [True]
    assert (site.pending(), world.log) == ([], ["posted"])


def test_a_terminated_restatement_waits_for_a_launch_by_hand(paid, world):
    correct(paid, world, 5, D1, D3)
    world.set("interrupt", D2)
    (ran,) = follow(paid)
    terminate(paid, ran.id)
    world.set("interrupt", None)
    correct(paid, world, 6, D3, D3)
    assert f"{ran.id} was terminated" in tick(paid).skip_message and paid.resume() == []

    assert restate(paid).days("pay/amount") == [D2, D3]
    correct(paid, world, 7)
    assert [ran.days("pay/amount") for ran in follow(paid)] == [[D2]]


@pytest.mark.parametrize("job", [JOB, "fx", "pay"])
def test_the_sensor_waits_for_an_active_restatement_or_range(paid, world, job):
    correct(paid, world, 5)
    tags = {} if job == JOB else {START: D1, END: D3}
    run = paid.instance.create_run_for_job(paid.defs.resolve_job_def(job), tags=tags)
    assert tick(paid).run_requests == []
    paid.instance.report_run_failed(run)
    assert len(tick(paid).run_requests) == 1


def test_the_sensor_waits_for_a_backfill_between_its_runs(paid, world):
    correct(paid, world, 5)
    backfill = PartitionBackfill(
        *("b", BulkActionStatus.REQUESTED, False, {}, 0.0),
        asset_selection=[asset_key("pay/amount")],
        serialized_asset_backfill_data="{}",
    )
    paid.instance.add_backfill(backfill)
    assert "backfill" in tick(paid).skip_message
    paid.instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    assert len(tick(paid).run_requests) == 1


def test_a_restated_key_asks_again_and_is_carried_on_without_a_second_posting(site, world):
    both = plans(world, Approval("gate"), posting(world))
    site.load(*both, restate="auto", resources={"ledger": Ledger()})
    launch(site, "fx"), launch(site, "pay", D2, D2), decide(site, "approve"), site.resume()
    correct(site, world, 5)

    (ran,) = follow(site)
    assert ran.success and not ran.checks["pay/gate", "not_waiting", D2].passed
    assert "Approve" in ran.observed["pay/gate", D2].metadata["approve"].value
    assert follow(site) == site.resume() == []
    for verdict, kind in (("approve", "approval"), ("keep", "changed")):
        assert decide(site, verdict) == kind
        assert [ran.success for ran in site.resume()] == [True]
        assert all(ran.success for ran in follow(site)) and follow(site) == []
    assert [line for line in world.log if "posted" in line] == ["posted 100 to live"]
    assert stale(registry=site.registry) == [] == site.pending()


def test_a_key_is_restated_and_resumed_only_with_the_config_of_its_launch(one_site, world):
    site = one_site.load(*plans(world, posting(world)), resources={"ledger": Ledger()})
    launch(site, "fx"), launch(site, "pay", D1, D1)
    sandbox = launch(site, "pay", D2, D2, at("sandbox"))
    site.run(D2, select=["pay/fee"])  # A later pass, without config, that leaves the posting be.
    launch(site, "pay", D3, D3, at("sandbox"))
    correct(site, world, 5, D1, D3)

    ran = restate(site)
    assert ran.success and ran.days("pay/amount") == [D1]
    assert f"Run {sandbox.id} had other config" in logged(site, ran)
    decide(site, "keep"), site.resume()

    assert restate(site, at("sandbox")).days("pay/amount") == [D3]
    decide(site, "repeat"), site.resume()
    assert [line for line in world.log if "posted 500" in line] == ["posted 500 to sandbox"]


def test_a_key_that_python_posted_elsewhere_is_refused(one_site, world):
    site = one_site.load(*plans(world, posting(world)), resources={"ledger": Ledger()})
    launch(site, "fx")
    site.plan.run(D2, registry=site.registry, resources={"ledger": Ledger(host="sandbox")})
    correct(site, world, 5)
    assert "with other resources for its effects" in restate(site).error
    assert site.registry.load("pay/amount", D2) == 100


def test_a_resource_that_does_not_start_fails_only_its_plan(one_site, world, monkeypatch):
    def total(rate: int) -> int:
        return rate

    other = Plan("sum", Step(total, inputs={"rate": from_artifact("fx/rate")}))
    ledger = Ledger(host=dg.EnvVar("LEDGER_HOST"))
    site = one_site.load(*plans(world, posting(world)), other, resources={"ledger": ledger})
    monkeypatch.setenv("LEDGER_HOST", "the-secret-host")
    assert all(launch(site, job).success for job in ("fx", "pay", "sum"))
    correct(site, world, 5)
    monkeypatch.delenv("LEDGER_HOST")
    ran = restate(site)
    assert "resources of pay did not start" in ran.error and list(ran.made) == [("sum/total", D2)]


def test_an_edited_step_runs_only_with_code(one_site):
    def returning(number):
        def one() -> int:
            return number

        return Plan("p", one)

    site = one_site.load(returning(1), days=None)
    site.run()
    site.load(returning(2), days=None)
    assert not restate(site).made and list(restate(site, code=True).made) == [("p/one", None)]
    assert site.registry.load("p/one") == 2


def test_a_stale_ordinary_asset_is_observed_and_named(one_site, world):
    @dg.asset(partitions_def=JANUARY, ins={"amount": dg.AssetIn(["pay", "amount"])})
    def tax(amount: int) -> int:
        return amount // 10

    def net(tax: int) -> int:
        return -tax

    manager = RegistryIOManager(location=one_site.registry.location)
    beside = dg.Definitions([tax], resources={"io_manager": manager})
    after = Plan("after", Step(net, inputs={"tax": from_asset(tax)}))
    site = one_site.load(*plans(world), after, beside=beside, restate="auto")
    launch(site, "fx"), launch(site, "pay"), site.run(D2, select=["tax"])
    launch(site, "after", D2, D2)
    correct(site, world, 5)

    (ran,) = follow(site)
    assert ran.success and list(ran.made) == [("pay/amount", D2)]
    assert "tax" in logged(site, ran) and "Materialise it" in logged(site, ran)
    (seen,) = site.instance.fetch_observations(tax.key, 1).records
    assert seen.partition_key == D2 and "Stale (corrected)" in seen.asset_observation.description
    assert follow(site) == []

    site.run(D2, select=["tax"])
    assert [list(ran.made) for ran in follow(site)] == [[("after/net", D2)]]
    assert site.registry.load("after/net", D2) == -50


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_merged_definitions_share_one_job_which_restates_only_the_plans_that_ask(one_site, world):
    def copy(rate: int) -> int:
        return rate

    own = Plan("restate", Step(copy, inputs={"rate": from_artifact("fx/rate")}))
    other = build_definitions(own, partitions_def=JANUARY, registry=one_site.registry)
    beside = other.with_definition_metadata_update(lambda old: {**old, "as": "a component does"})
    site = one_site.load(*plans(world), beside=beside, restate="auto")
    dg.Definitions.validate_loadable(site.defs)
    assert all(launch(site, job).success for job in ("fx", "pay", "restate"))
    correct(site, world, 5)
    assert [list(ran.made) for ran in follow(site)] == [[("pay/amount", D2)]] and not follow(site)
    assert "`plans` names 'nope'" in restate(site, plans=["nope"]).error
    assert list(restate(site).made) == [("restate/copy", D2)]


def test_restate_is_manual_or_auto_with_a_sensor(world):
    with pytest.raises(ValueError, match='"manual" or "auto", not True'):
        build_definitions(*plans(world), restate=True)
    with pytest.raises(ValueError, match="needs the sensor"):
        build_definitions(*plans(world), restate="auto", sensor=False)
