"""Dagster's daemon and two Celery workers, set up as docs/deployment.md describes."""

import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import dagster as dg
import yaml

from tests.cluster.servers import HOST, Process, Redis

ROOT = Path(__file__).parents[2]
CELERY_CONFIG = """
import os

broker_url = result_backend = os.environ["BROKER_URL"]
task_acks_late = task_reject_on_worker_lost = True
worker_prefetch_multiplier = 1
broker_transport_options = {
    "visibility_timeout": 15, "unacked_restore_interval": 2, "unacked_restore_throttle": 1
}
"""


class Deployment(NamedTuple):
    instance: dg.DagsterInstance
    workspace: Path
    daemon: Process
    workers: list[Process]


def _settings(postgres, database):
    address = {"hostname": HOST, "port": postgres.port, "db_name": database}
    login = {"username": "lazy", "password": {"env": "PGPASSWORD"}, "scheme": "postgresql+psycopg2"}
    return {
        "storage": {"postgres": {"postgres_db": address | login}},
        "run_retries": {"enabled": True, "max_retries": 3},
        "concurrency": {"runs": {"max_concurrent_runs": 3}},
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        "telemetry": {"enabled": False},
    }


@contextmanager
def deployment(folder, postgres, module, monkeypatch):
    """The workers are running. The daemon is for the caller to enter."""
    postgres.execute(f"CREATE DATABASE {(database := f'dagster_{os.urandom(4).hex()}')}")
    (folder / "dagster.yaml").write_text(yaml.dump(_settings(postgres, database)))
    (folder / "dagster_celery_config.py").write_text(CELERY_CONFIG)
    location = {"python_module": {"module_name": module, "working_directory": str(ROOT)}}
    (workspace := folder / "workspace.yaml").write_text(yaml.dump({"load_from": [location]}))
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(folder / "redis"))
        monkeypatch.setenv("BROKER_URL", redis.url)
        monkeypatch.setenv("DAGSTER_HOME", str(folder))
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(folder)))
        work = "-m celery -A dagster_celery.app worker --concurrency 1 --without-mingle -n"
        workers = [
            stack.enter_context(Process(folder / f"{n}.log", [sys.executable, *work.split(), n]))
            for n in ("one", "two")
        ]
        command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-w", workspace]
        yield Deployment(instance, workspace, Process(folder / "daemon.log", command), workers)
