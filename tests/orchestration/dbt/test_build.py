import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import pytest

from lazy_dagster.journal import freshness
from lazy_dagster.orchestration.dbt import DbtError, run_dbt, run_dbt_tests
from lazy_dagster.orchestration.dbt.build import Build
from lazy_dagster.orchestration.dbt.project import Project
from lazy_dagster.registry import Registry, generate_key

pytestmark = pytest.mark.slow


def statuses(results):
    return {result.name: result.status for result in results}


def totals(registry):
    return dict(registry.sql("from shop.totals").fetchall())


def test_a_models_types_come_back_or_are_refused_by_name(shop, registry, sell):
    registry.publish("office/refunds", duckdb.sql("select interval 36 hour as took"))
    (shop / "models" / "late.sql").write_text("select took * 2 as took from {{ ref('refunded') }}")
    (shop / "models" / "closing.sql").write_text("select timetz '17:00+01' as bell")
    results = {result.name: result for result in run_dbt(shop, registry)}
    assert registry.sql("select took = interval 72 hour from shop.late").fetchall() == [(True,)]
    assert results["closing"].status == "error"
    assert "column 'bell': parquet holds no TIME WITH TIME ZONE" in results["closing"].message


def test_a_blank_partition_of_a_source_has_no_say_in_its_type(shop, registry):
    for day, fees in enumerate([pd.array([None], "string"), [9, 120]]):
        registry.publish("office/refunds", pd.DataFrame({"fee": fees}), partition=str(day))
    (shop / "models" / "top.sql").write_text("select max(fee) as fee from {{ ref('refunded') }}")
    run_dbt(shop, registry)
    assert registry.sql("select fee from shop.top").fetchall() == [(120,)]


def test_an_encrypted_registry_is_read_and_leaves_no_plain_copy(shop, tmp_path, monkeypatch):
    registry = Registry(tmp_path / "sealed", key=generate_key())
    registry.publish("till/sales", pd.DataFrame({"amount": [1.0, 2.0]}), partition="O'Neil/é")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    results = {result.name: result for result in run_dbt(shop, registry)}

    assert totals(registry) == {"O'Neil/é": 3}
    assert registry.load("shop/large", as_=pd.DataFrame).shape == (0, 2)
    assert [edge.source.name for edge in registry.lineage("shop/totals")] == ["till/sales"]
    assert "Nothing is published as office/refunds" in results["refunded"].message
    assert registry.names("shop/") == ["shop/large", "shop/totals"]
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(("error", "stays"), [(KeyboardInterrupt, True), (OSError, False)])
def test_a_failed_build_outdates_its_models_and_an_interrupted_one_does_not(
    shop, registry, sell, error, stays
):
    def end(_):
        raise error

    run_dbt(shop, registry)
    build = Build(Project(shop), registry, log=end)
    with pytest.raises(error):
        build.run(build.graph.models)
    found, refused = freshness.current(registry, "shop/totals", [None])
    assert (bool(found), bool(refused)) == (stays, not stays)


def test_a_slow_build_does_not_replace_a_later_one(shop, registry, sell):
    def overtake(_):
        sell("wed", 9)
        assert statuses(run_dbt(shop, registry))["usual"] == "warn"

    slow = Build(Project(shop), registry, log=overtake)
    slow.run(slow.graph.models)

    assert totals(registry) == {"mon": 3, "tue": 7, "wed": 9}


WRITER = """
import os, sys, time
import pandas as pd
from lazy_dagster import Registry

registry, writer, stop = Registry(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
last = False
while not last:
    last = os.path.exists(stop)
    for day in range(writer, 120, 8):
        amount = float(day) if last else time.time()
        value = registry.stage(pd.DataFrame({"amount": [amount]}))
        with registry.catalog.write() as tx:
            for name in ("till/sales", "office/refunds"):
                registry.commit(tx, value, name, str(day))
        time.sleep(0 if last else 0.1)
"""
SAME_MOMENT = """
from {{ ref('sales') }} s full join {{ ref('refunded') }} r using ("partition")
where s.amount is distinct from r.amount
"""


def test_two_first_builds_see_one_moment_each_while_eight_processes_write(shop, registry, tmp_path):
    (shop / "tests").mkdir()
    (shop / "tests" / "same_moment.sql").write_text(SAME_MOMENT)
    for name in ("till/sales", "office/refunds"):
        registry.publish(name, pd.DataFrame({"amount": [-1.0]}), partition="0")
    stop = tmp_path / "stop"
    command = [sys.executable, "-c", WRITER, registry.location]
    writers = [subprocess.Popen([*command, str(number), stop]) for number in range(8)]
    try:
        with ThreadPoolExecutor() as pool:
            builds = list(pool.map(run_dbt, [shop] * 2, [registry] * 2))
    finally:
        stop.touch()
        codes = [writer.wait() for writer in writers]

    assert codes == [0] * 8
    assert [str(result) for build in builds for result in build if result.failed] == []
    assert [statuses(build)["same_moment"] for build in builds] == ["pass", "pass"]
    assert len(totals(registry)) > 1
    assert dict(registry.sql("from till.sales").fetchall()) == {str(d): d for d in range(120)}


def test_a_profiles_own_file_keeps_the_models_and_tests_leave_it_alone(shop, registry, sell):
    output = "{type: duckdb, path: \"{{ env_var('SHOP_FILE', 'shop.duckdb') }}\"}"
    (shop / "profiles.yml").write_text(f"shop: {{target: a, outputs: {{a: {output}}}}}")
    (shop / "models" / "log.sql").write_text("{{ config(materialized='incremental') }} from own")
    with duckdb.connect(shop / "shop.duckdb") as warehouse:
        warehouse.execute("create table own as select 1 as one; create table log as from own")

    run_dbt(shop, registry)
    sell("wed", 3)
    tests = run_dbt_tests(shop, registry, ["mon", "wed"])

    assert statuses(tests) == {
        "not_null_sales_amount": "pass",
        "rung_up": "pass",
        "sums_by_day": "pass",
        "unique_totals_total": "fail",
        "usual": "pass",
    }
    assert totals(registry) == {"mon": 3, "tue": 7}
    assert registry.sql("from shop.log").fetchall() == [(1,), (1,)]
    with duckdb.connect(shop / "shop.duckdb") as warehouse:
        assert dict(warehouse.sql("from totals").fetchall()) == totals(registry)


def test_a_project_that_does_not_parse_is_reported_in_dbts_words(shop, registry):
    (shop / "models" / "large.sql").write_text("from {{ ref('nowhere') }}")

    with pytest.raises(DbtError, match=r"(?s)dbt parse failed.*nowhere"):
        run_dbt(shop, registry)


def test_secrets_of_the_environment_and_the_profile_are_masked(shop, registry, sell, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "from-the-environment")
    output = "{type: duckdb, secrets: [{type: http, bearer_token: from-the-profile}]}"
    (shop / "profiles.yml").write_text(f"shop: {{target: a, outputs: {{a: {output}}}}}")
    (shop / "models" / "large.sql").write_text(
        "{{ config(materialized='table') }} "
        """select error('{{ env_var("FEED_TOKEN") }} from-the' || '-profile') as never"""
    )
    printed = []

    build = Build(Project(shop), registry, log=printed.append)
    message = build.run({"model.shop.large"})["model.shop.large"].message

    for text in (message, *printed):
        assert "*** ***" in text and "from-the-" not in text
