"""A backfill on Celery, while a worker is killed and PostgreSQL and S3 each crash."""

import time
from collections import Counter

import dagster as dg
import pytest

from lazy_dagster.runtime import in_doubt
from tests.cluster.deployment import deployment
from tests.cluster.payments import DAYS, plan
from tests.cluster.servers import ACCESS_KEY, PASSWORD, SECRET_KEY

pytestmark = pytest.mark.cluster
KEYS = DAYS.get_partition_keys()
KILLED, NO_CATALOG, NO_STORAGE = KEYS[10], KEYS[70], KEYS[45]
LAUNCH = """mutation($backfill: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $backfill) { __typename } }"""


def launch_backfill(cluster):
    """As the UI does it."""
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget
    from dagster_graphql.test.utils import execute_dagster_graphql

    assets = [{"path": [plan.name, step]} for step in plan.wiring.assets]
    target = WorkspaceFileTarget([str(cluster.workspace)])
    with WorkspaceProcessContext(cluster.instance, target) as workspace:
        backfill = {"backfill": {"assetSelection": assets, "partitionNames": KEYS}}
        answer = execute_dagster_graphql(workspace.create_request_context(), LAUNCH, backfill)
    assert answer.data["launchPartitionBackfill"]["__typename"] == "LaunchBackfillSuccess"


def has_settled(instance):
    runs = instance.get_runs()
    owed = [run for run in runs if run.tags.get("dagster/will_retry") == "true"]
    retried = {run.parent_run_id for run in runs}
    return (
        sum(run.parent_run_id is None for run in runs) >= 6
        and all(run.is_finished for run in runs)
        and all(run.run_id in retried for run in owed)
    )


def test_every_date_is_done_or_in_doubt_and_none_is_paid_twice(
    storage, shared, registry, tmp_path, monkeypatch
):
    def kill_worker(gate):
        (worker,) = [w for w in cluster.workers if w.process.pid == int(gate.read_text())]
        with worker.down():
            gate.unlink()

    def crash(server):
        def under_the_step(gate):
            with server.down():
                gate.unlink()
                time.sleep(2)

        return under_the_step

    (outside := tmp_path / "outside").mkdir()
    faults = {
        outside / f"pay {KILLED}": kill_worker,
        outside / f"pay {NO_CATALOG}": crash(storage.postgres),
        outside / f"trades {NO_STORAGE}": crash(storage.s3),
    }
    for gate in faults:
        gate.touch()
    monkeypatch.setenv("PAYMENTS_FOLDER", str(outside))
    monkeypatch.setenv("LAZY_DAGSTER_HOME", shared.location)

    with deployment(tmp_path, storage.postgres, "tests.cluster.payments", monkeypatch) as cluster:
        launch_backfill(cluster)
        with cluster.daemon:
            deadline = time.monotonic() + 480
            while faults or not has_settled(cluster.instance):
                assert time.monotonic() < deadline, cluster.daemon.log.read_text()[-3000:]
                for gate in [gate for gate in faults if gate.read_text()]:
                    faults.pop(gate)(gate)
                time.sleep(0.5)
        runs = cluster.instance.get_runs()
        events = [repr(e) for run in runs for e in cluster.instance.all_logs(run.run_id)]
        shown = cluster.instance.get_materialized_partitions(dg.AssetKey(["payments", "pay"]))

    paid = Counter((outside / "bank").read_text().split())
    assert paid == Counter(KEYS)
    assert [item.key for item in in_doubt(shared)] == [KILLED]
    assert set(shared.heads("payments/pay")) == shown == set(KEYS) - {KILLED}
    assert shared.verify() == []

    assert plan.run_many(KEYS, registry=registry)
    for step in ("trades", "total", "pay"):
        local = registry.heads(f"payments/{step}")
        found = {key: head.hash for key, head in shared.heads(f"payments/{step}").items()}
        assert found == {k: h.hash for k, h in local.items() if (step, k) != ("pay", KILLED)}

    said = "".join([*events, repr(runs), *(log.read_text() for log in tmp_path.glob("*.log"))])
    assert all(f"celery@{worker}" in "".join(events) for worker in ("one", "two"))
    assert not [secret for secret in (PASSWORD, ACCESS_KEY, SECRET_KEY) if secret in said]
