"""Our side of each benchmark runs at a tiny size, and gives the right answer. Nothing is timed.

The workloads check their own results, so most of these tests have only to run them.
"""

import subprocess
import sys

import pytest

from benchmarks import backfill, catalog, harness, restate, scaling, startup
from benchmarks.__main__ import TOPICS
from benchmarks.peers import with_lazy_dagster
from benchmarks.peers.workloads import WORKLOADS, chain
from benchmarks.scaling_features import FEATURES
from benchmarks.scaling_ways import WAYS, NoSuchWay
from lazy_dagster import Registry

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dagster.BetaWarning")]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_plan_does_each_workload(kind, tmp_path, monkeypatch):
    for name in ("ROWS", "RAN", "FAIL"):
        monkeypatch.setenv(name, "")
    with WORKLOADS[kind](with_lazy_dagster.engine, tmp_path, 4) as one_round:
        one_round()
        one_round()
    with Registry(tmp_path / "registry") as registry:
        assert len(registry.names("work/")) >= 3


def test_an_engine_that_skips_a_step_is_caught(tmp_path):
    def lazy(folder, module, steps, pure):
        return with_lazy_dagster.engine(folder, module, steps[:-1], pure)

    with chain(lazy, tmp_path, 4) as one_round, pytest.raises(AssertionError):
        one_round()


@pytest.mark.parametrize("dates", [[], ["2015-01-01", "2015-01-03"]])
def test_a_plan_runs_on_a_real_instance(dates):
    assert backfill.timed("plan", 3, [dates], backfill.FAST_LOG).cpu > 0


@pytest.mark.parametrize("way", restate.WAYS)
def test_a_corrected_balance_is_restated_each_way(way, tmp_path):
    assert restate.restating(tmp_path, restate.fill(tmp_path, 6), 3, way) > 0


def test_eager_assets_take_a_tick_for_each_corrected_day():
    assert restate.eager_day(2, own_process=False) > 0


def test_the_commands_find_the_copied_revisions(tmp_path):
    startup.fill(tmp_path, 50)
    with Registry(tmp_path) as registry:
        assert [line.partitions for line in registry.ls()] == [10] * startup.STEPS
        assert not registry.verify()
    for arguments, expected, _ in startup.commands(tmp_path, 50).values():
        startup.seconds(arguments, expected)


@pytest.mark.parametrize("title", FEATURES)
def test_each_feature_works_each_way_that_offers_it(title):
    refused = set()
    for name, way in WAYS.items():
        try:
            scaling.seconds(FEATURES[title][1], way, 2)
        except NoSuchWay:
            refused.add(name)
    assert refused in (set(), {"CLI"}, {"Dagster"})


def test_a_target_is_judged_against_the_fastest_peer():
    figure = harness.race("work", 0.5, {"slow": 9.0, "fast": 0.75}, target=2)
    assert figure == ("work", "500 ms", "fast: 750 ms", "1.50x", "2x", False)
    assert harness.within("work", 0.1, limit=0.15).met


def test_every_topic_is_listed():
    files = (harness.ROOT / "benchmarks").glob("[a-z]*.py")
    runnable = {file.stem for file in files if '__name__ == "__main__"' in file.read_text()}
    assert runnable - {"backfill_jobs", "restate_jobs"} == set(TOPICS)


def test_the_report_ends_with_one_table_of_targets(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--quick", "--output", tmp_path / "report.md"]
    printed = subprocess.check_output([*command, "startup"], cwd=harness.ROOT, text=True)
    report = (tmp_path / "report.md").read_text()
    details, summary = report.split("## Summary")
    assert report.strip() == printed.strip()
    assert "Python alone" in details and "Verdict" not in details
    assert "cores" in summary and summary.count("| under ") == 4


def test_the_catalogs_bulk_rows_fit_the_current_format(tmp_path):
    with catalog.filled(tmp_path, 2 * len(catalog.PARTITIONS)) as registry:
        assert len(registry.heads("plan/step000")) == len(catalog.PARTITIONS)
