"""Backfills that are terminated, overlap, fail or wait, through the webserver and daemon."""

import json
import time
from urllib.request import Request, urlopen

import dagster as dg
import pytest

from lazy_dagster import Registry
from lazy_dagster.journal import freshness
from lazy_dagster.orchestration import decision_config, run_config
from lazy_dagster.runtime import in_doubt, pending
from lazy_dagster.runtime.status import status_of, statuses
from tests.daemon import ROOT, dagster_dev
from tests.orchestration.backfilled import DAYS, plan
from tests.orchestration.support import asset_key
from tests.orchestration.test_waiting import drop
from tests.runtime.world import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
KEYS = DAYS.get_partition_keys()
LAUNCH = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) {
        ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
CANCEL = "mutation ($id: String!) { cancelPartitionBackfill(backfillId: $id) { __typename } }"

TERMINATE = "mutation ($id: String!) { terminateRun(runId: $id) { __typename } }"
REEXECUTE = """mutation ($id: String!) { launchRunReexecution(
    reexecutionParams: {parentRunId: $id, strategy: ALL_STEPS}) { __typename } }"""
RUN = """mutation ($params: ExecutionParams!) { launchRun(executionParams: $params) {
    __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
RELOAD = "mutation { reloadWorkspace { __typename } }"
STALE = """query ($asset: [String!]!, $day: String) { assetNodeOrError(assetKey: {path: $asset}) {
    ... on AssetNode { staleStatus(partition: $day) } } }"""
REPOSITORY = {
    "repositoryName": "__repository__",
    "repositoryLocationName": "tests.orchestration.troubled",
}
NO_RETRIES = [{"key": "dagster/max_retries", "value": "0"}]


class Deployment:
    def __init__(self, url, instance, folder):
        self.url, self.instance, self.folder = url, instance, folder
        self.registry = Registry(folder / "registry")

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"content-type": "application/json"})
        with urlopen(request, timeout=120) as reply:
            (answer,) = json.load(reply)["data"].values()
        return answer

    def backfill(self, keys, steps=("rate", "move", "report"), plan="fx", tags=()):
        """As Materialize does on the lineage page."""
        assets = [{"path": [plan, step]} for step in steps]
        return self._backfill(assetSelection=assets, partitionNames=keys, tags=tags)

    def backfill_job(self, keys, job):
        partitions = {"partitionSetName": f"{job}_partition_set", "repositorySelector": REPOSITORY}
        return self._backfill(selector=partitions, partitionNames=keys, tags=NO_RETRIES)

    def run(self, job, config=None, day=None, **selection):
        tags = [{"key": "dagster/partition", "value": day}] if day else []
        params = {"runConfigData": config or {}, "executionMetadata": {"tags": tags}}
        selector = {**REPOSITORY, "jobName": job, **selection}
        answer = self.ask(RUN, params={"selector": selector, **params})
        assert "run" in answer, answer
        return answer["run"]["id"]

    def until_idle(self, is_ready=lambda: True):
        def is_idle():
            time.sleep(0.5)  # The poll's pace.
            return is_ready() and all(run.is_finished for run in self.instance.get_runs())

        eventually(is_idle, 300)

    def days(self, asset, status):
        found = self.instance.get_status_by_partition(asset_key(asset), KEYS, DAYS)
        return [day for day in KEYS if found[day] and found[day].value == status]

    def checks(self, asset, name):
        """The newest evaluation of each partition."""
        check = dg.AssetCheckKey(asset_key(asset), name)
        history = self.instance.event_log_storage.get_asset_check_execution_history(check, 200)
        return {r.partition: r.evaluation for r in history[::-1] if r.status.value != "PLANNED"}

    def ended(self, backfill):
        self.statuses_of(backfill)
        return self.instance.get_runs(dg.RunsFilter.for_backfill(backfill))[0]

    def _backfill(self, **params):
        answer = self.ask(LAUNCH, params=params)
        assert "backfillId" in answer, answer
        return answer["backfillId"]

    def hold(self, key, launch):
        """Launch something, and wait until it is held at that date."""
        (self.folder / key).touch()
        launched = launch()
        eventually((self.folder / f"{key}.reached").exists, patience=300)
        return launched

    def statuses_of(self, backfill):
        def runs():
            time.sleep(0.5)  # The poll's pace.
            return self.instance.get_runs(dg.RunsFilter.for_backfill(backfill))

        eventually(lambda: (found := runs()) and all(run.is_finished for run in found), 300)
        return [run.status.value for run in runs()]

    def current_reports(self):
        found, _ = freshness.current(self.registry, "fx/report", KEYS)
        return [self.registry.get(ref) for ref in found.values()]


@pytest.fixture
def deployment(tmp_path, request):
    (home := tmp_path / "dagster").mkdir()
    settings = (ROOT / "definitions/dagster.yaml").read_text()
    (home / "dagster.yaml").write_text(settings + "run_retries: {enabled: true, max_retries: 2}")
    homes = {"DAGSTER_HOME": home, "LAZY_DAGSTER_HOME": tmp_path / "registry", "HOLDS": tmp_path}
    homes = {name: str(path) for name, path in homes.items()}
    with (
        pytest.MonkeyPatch.context() as patch,
        dagster_dev(["-m", f"tests.orchestration.{request.param}"], homes, tmp_path) as url,
        dg.DagsterInstance.from_config(str(home)) as instance,
    ):
        patch.setenv("HOLDS", str(tmp_path))
        yield Deployment(url, instance, tmp_path)


@pytest.mark.parametrize("deployment", ["booked"], indirect=True)
def test_nothing_is_sent_after_a_termination_until_a_person_acts(deployment):
    instance, registry, (first, cut, last) = deployment.instance, deployment.registry, KEYS[:3]

    def sent():
        return (deployment.folder / "sent").read_text().split()

    def sensor_says(text):
        time.sleep(0.5)  # The poll's pace.
        (sensor,) = instance.all_instigator_state()
        ticks = instance.get_ticks(sensor.instigator_origin_id, sensor.selector_id, limit=5)
        return any(text in (tick.skip_reason or "") for tick in ticks)

    deployment.statuses_of(deployment.backfill(KEYS[:3], ["amount", "book"], "pay"))
    # The sensor's run books the first date, and is held in the booking of the second.
    deployment.hold(cut, lambda: (deployment.folder / "amount").write_text("5"))
    (run,) = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]), limit=1)
    deployment.ask(TERMINATE, id=run.run_id)
    eventually(lambda: sensor_says(f"run {run.run_id} was terminated"), 300)

    assert instance.get_run_by_id(run.run_id).status is dg.DagsterRunStatus.CANCELED
    assert instance.get_runs(limit=1)[0].run_id == run.run_id and sent() == [first, cut]
    (doubt,) = in_doubt(registry)
    on_book = dg.AssetRecordsFilter(dg.AssetKey(["pay", "book"]), asset_partitions=[cut])
    (shown,) = instance.fetch_observations(on_book, limit=1).records
    assert shown.asset_observation.metadata["id"].value == doubt.id
    check = dg.AssetCheckKey(on_book.asset_key, "not_waiting")
    history = instance.event_log_storage.get_asset_check_execution_history(check, limit=20)
    assert next(record for record in history if record.partition == cut).status.value == "FAILED"

    doubt.settle("happened", by="ops", value="booked")
    deployment.ask(REEXECUTE, id=run.run_id)
    eventually(lambda: status_of(registry, "pay", last).state == "done", 300)
    assert sent() == [first, cut, last]


@pytest.mark.parametrize("deployment", ["restated"], indirect=True)
def test_a_correction_is_restated_by_one_run_that_nobody_launches(deployment):
    instance, registry = deployment.instance, deployment.registry
    for day in KEYS[:10]:
        registry.publish("bank/flow", 10, partition=day)
    deployment.statuses_of(deployment.backfill(KEYS[:10], ["balance"], "books"))
    registry.publish("bank/flow", 1000, partition=KEYS[6])
    check = dg.AssetCheckKey(dg.AssetKey(["books", "balance"]), "not_stale")

    def warnings():
        time.sleep(0.5)  # The poll's pace.
        history = instance.event_log_storage.get_asset_check_execution_history(check, limit=20)
        return sorted((r.status.value, r.partition) for r in history if r.status.value != "PLANNED")

    both = [(status, day) for status in ("FAILED", "SUCCEEDED") for day in KEYS[6:10]]
    eventually(lambda: warnings() == both, 300)
    (run,) = instance.get_runs(dg.RunsFilter(job_name="registry_restate"))
    eventually(lambda: instance.get_run_by_id(run.run_id).is_success, 300)
    made = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    assert [entry.dagster_event.partition for entry in made] == KEYS[6:10]
    assert registry.load("books/balance", KEYS[9]) == 1090


@pytest.mark.parametrize("deployment", ["backfilled"], indirect=True)
def test_terminated_and_overlapping_backfills_leave_every_date_usable(deployment):
    expected = [result.value for result in plan.run_many(KEYS, registry=deployment.registry)]
    terminated = deployment.hold(KEYS[13], lambda: deployment.backfill(KEYS))
    deployment.ask(CANCEL, id=terminated)
    assert deployment.statuses_of(terminated) == ["CANCELED"]
    (deployment.folder / KEYS[13]).unlink()
    assert deployment.current_reports() == expected
    states = [status.state for status in statuses(deployment.registry, "fx", last=len(KEYS))]
    assert states == ["done"] * 13 + ["open"] + ["done"] * 76

    first = deployment.hold(KEYS[40], lambda: deployment.backfill(KEYS))
    # It runs through dates that the first has passed, is held at, and has yet to reach.
    later = deployment.backfill(KEYS[30:60], steps=["rate"])
    assert deployment.statuses_of(later) == ["SUCCESS"]
    whole = deployment.hold(KEYS[35], lambda: deployment.backfill(KEYS[20:70]))
    for key in (KEYS[35], KEYS[40]):
        (deployment.folder / key).unlink()
    assert deployment.statuses_of(first) == deployment.statuses_of(whole) == ["SUCCESS"]
    assert deployment.current_reports() == expected
    assert {status.state for status in statuses(deployment.registry, "fx")} == {"done"}


@pytest.mark.parametrize("deployment", ["troubled"], indirect=True)
def test_each_date_of_a_troubled_backfill_shows_what_became_of_it(deployment):
    from tests.orchestration.troubled import pay

    site, folder, instance = deployment, deployment.folder, deployment.instance
    fx_days, broken, (sunday, bad, corrected, mistaken) = KEYS[31:41], KEYS[33], KEYS[3:7]
    fx_steps = ["rate", "move", "is_urgent", "commentary", "report"]
    pay_steps = ["rate", "statement", "gate", "book"]

    def asked():
        return {w.key: w for w in pending(site.registry, "pay") if w.kind == "approval"}

    (folder / f"break {broken}").touch()
    clean = site.backfill(KEYS[60:62], fx_steps)
    backfills = [
        site.backfill(fx_days, fx_steps, tags=NO_RETRIES),
        site.backfill_job(KEYS[3:7], "pay"),
        site.backfill(KEYS[9:12], pay_steps, "pay"),
    ]
    failed, from_job, from_lineage = map(site.ended, backfills)
    assert site.days("fx/report", "FAILED") == [broken]
    assert from_job.tags["lazy_dagster/outcome.pay"] == "1 stopped, 3 waiting for a file"
    assert from_lineage.tags["lazy_dagster/outcome.pay"] == "2 stopped, 1 waiting for a file"
    assert from_lineage.is_success and site.days("pay/book", "FAILED") == []

    (folder / f"break {broken}").unlink()
    site.ask(REEXECUTE, id=failed.run_id)
    for day, text in {bad: "?", corrected: "1", mistaken: "2"}.items():
        drop(folder / f"{day}.csv", text)
    site.until_idle(lambda: len(asked()) == 2)
    assert site.days("fx/report", "MATERIALIZED") == fx_days + KEYS[60:62]
    assert site.days("fx/report", "FAILED") == [] and site.days("pay/gate", "FAILED") == [bad]

    first = asked()
    for wait in first.values():
        wait.reject(by="treasury")
    checks = [{"assetKey": {"path": ["fx", "rate"]}, "name": "positive"}]
    checked = site.run("__ASSET_JOB", assetSelection=[], assetCheckSelection=checks)
    site.until_idle(lambda: status_of(site.registry, "pay", mistaken).state == "rejected")
    evaluated = instance.all_logs(checked, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    assert len(evaluated) == len(fx_days) + 2 and instance.get_run_by_id(checked).is_success
    assert "Ask again" in site.checks("pay/gate", "not_waiting")[mistaken].description

    drop(folder / f"{corrected}.csv", "10", age=30)
    site.run("pay_decide", decision_config(pay, first[mistaken].id, "reopen", by="treasury"))
    (folder / f"urgent {broken}").touch()
    turned = site.run("fx", day=broken)
    site.until_idle(lambda: asked().keys() == first.keys())
    assert instance.get_run_by_id(turned).is_success
    (shown,) = instance.fetch_observations(asset_key("fx/note"), limit=1).records
    assert "No current value" in shown.asset_observation.metadata["preview"].value

    (folder / f"holiday {corrected}").touch()
    assets = [{"path": ["pay", step]} for step in pay_steps]
    site.run("__ASSET_JOB", run_config(pay, mode="fresh"), corrected, assetSelection=assets)
    site.until_idle()
    warnings = site.checks("pay/statement", "not_stale")
    assert warnings[corrected].description.startswith("No current value")
    assert sunday not in warnings

    route = {"asset": ["fx", "commentary"], "day": fx_days[0]}
    assert site.ask(STALE, **route) == {"staleStatus": "FRESH"}
    (folder / "edit").touch()
    site.ask(RELOAD)
    site.until_idle(lambda: site.ask(STALE, **route) == {"staleStatus": "STALE"})
    site.until_idle(lambda: instance.get_backfill(clean).status.value == "COMPLETED_SUCCESS")
