"""The commands in the README of examples/warehouse work on a real PostgreSQL."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import psycopg
import pytest

from lazy_dagster import Registry
from tests.cluster.servers import HOST

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).parents[2]
LINEAGE = ["extract/orders", "daily/sales", "daily/load", "revenue", "forecast/history"]


def test_plans_run_before_and_after_the_users_own_dbt_assets(storage, tmp_path, monkeypatch):
    project = shutil.copytree(ROOT / "examples" / "warehouse", tmp_path / "warehouse")
    (home := tmp_path / "dagster").mkdir()
    storage.postgres.execute("create database warehouse")
    programs = Path(sys.executable).parent
    for name, value in {
        "PGHOST": HOST,
        "PGPORT": storage.postgres.port,
        "PGUSER": "lazy",
        "PGDATABASE": "warehouse",
        "DAGSTER_HOME": home,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{project / 'src'}{os.pathsep}{ROOT}",
    }.items():
        monkeypatch.setenv(name, str(value))
    with psycopg.connect() as connection:
        connection.execute((project / "shop.sql").read_text())

    (commands,) = re.findall(r"(?s)```sh\n(.*?)```", (project / "README.md").read_text())
    for command in commands.splitlines():
        done = subprocess.run(shlex.split(command), cwd=project, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}"

    registry = Registry()
    marks = [registry.load("extract/watermark", f"2025-01-01-{h:02}:00") for h in (0, 8, 9, 23)]
    assert marks == [2, 2, 3, 5]
    with psycopg.connect() as connection:
        revenue = connection.execute("select euros from marts.revenue order by day").fetchall()
        assert revenue == [(10,), (20,), (30,)]
        # The command has loaded the day again since dbt ran, and replaced its three rows.
        newer = "age(xmin) < (select min(age(xmin)) from marts.revenue)"
        assert connection.execute(f"select {newer} from raw.sales").fetchall() == [(True,)] * 3
    assert registry.load("forecast/model") == {"tomorrow": 40, "per_day": 10}

    with dg.DagsterInstance.from_config(str(home)) as instance:
        names = [*LINEAGE, "forecast/model"]
        events = [
            instance.get_latest_materialization_event(dg.AssetKey(n.split("/"))) for n in names
        ]
    made = dict(zip(names, (event.asset_materialization for event in events), strict=True))
    for child, parent in (("revenue", "daily/load"), ("forecast/history", "revenue")):
        assert f"dagster/input_data_version/{parent}" in made[child].tags
    metrics = made["forecast/model"].metadata
    assert (metrics["days"].value, metrics["mean_error"].value) == (2, 0)
