"""Backfills over finished dates, terminated and overlapping, through the webserver and daemon."""

import json
import shutil
import time
from urllib.request import Request, urlopen

import dagster as dg
import pytest

from lazy_dagster import Registry
from lazy_dagster.journal import freshness
from lazy_dagster.runtime.status import statuses
from tests.daemon import ROOT, dagster_dev
from tests.orchestration.backfilled import DAYS, plan
from tests.runtime.world import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
KEYS = DAYS.get_partition_keys()
LAUNCH = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) {
        ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
CANCEL = "mutation ($id: String!) { cancelPartitionBackfill(backfillId: $id) { __typename } }"


class Deployment:
    def __init__(self, url, instance, folder):
        self.url, self.instance, self.folder = url, instance, folder
        self.registry = Registry(folder / "registry")
        self.expected = [result.value for result in plan.run_many(KEYS, registry=self.registry)]

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"content-type": "application/json"})
        with urlopen(request, timeout=120) as reply:
            (answer,) = json.load(reply)["data"].values()
        return answer

    def backfill(self, keys, steps=("rate", "move", "report")):
        """As Materialize does on the lineage page."""
        assets = [{"path": ["fx", step]} for step in steps]
        answer = self.ask(LAUNCH, params={"assetSelection": assets, "partitionNames": keys})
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
def deployment(tmp_path):
    (home := tmp_path / "dagster").mkdir()
    shutil.copy(ROOT / "definitions/dagster.yaml", home)
    homes = {"DAGSTER_HOME": home, "LAZY_DAGSTER_HOME": tmp_path / "registry", "HOLDS": tmp_path}
    homes = {name: str(path) for name, path in homes.items()}
    with (
        pytest.MonkeyPatch.context() as patch,
        dagster_dev(["-m", "tests.orchestration.backfilled"], homes, tmp_path) as url,
        dg.DagsterInstance.from_config(str(home)) as instance,
    ):
        patch.setenv("HOLDS", str(tmp_path))
        yield Deployment(url, instance, tmp_path)


def test_terminated_and_overlapping_backfills_leave_every_date_usable(deployment):
    terminated = deployment.hold(KEYS[13], lambda: deployment.backfill(KEYS))
    deployment.ask(CANCEL, id=terminated)
    assert deployment.statuses_of(terminated) == ["CANCELED"]
    (deployment.folder / KEYS[13]).unlink()
    assert deployment.current_reports() == deployment.expected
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
    assert deployment.current_reports() == deployment.expected
    assert {status.state for status in statuses(deployment.registry, "fx")} == {"done"}
