import os
import subprocess
import sys

import pytest

from definitions import counterparty, ledger, settlement
from lazy_dagster.registry import Registry


@pytest.mark.slow
def test_the_demo_runs_twice_and_books_nothing_twice(demo_home, pytestconfig):
    def demo():
        environment = os.environ | {"DAGSTER_HOME": str(demo_home / "dagster"), "COLUMNS": "100"}
        done = subprocess.run(
            [sys.executable, "-m", "definitions.demo"],
            cwd=pytestconfig.rootpath,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return " ".join(done.stdout.split())

    first, booked, registry = demo(), ledger.entries(), Registry()

    assert "2015-01-15 CHF 1.201 1.028 -14.4%" in first
    assert "2015-01-30 waiting: file" in first
    assert "CHF per euro" in (demo_home / "report-2015-01-15.html").read_text()
    assert [entry.day.day for entry in booked] == [14] * 4 + [15] * 3 + [16] * 3
    breaks = registry.sql("select order_id, difference from treasury.settlement_breaks")
    assert breaks.fetchall() == [("FX-20150116-USD", 25)]
    assert registry.sql("select currency from treasury.anomaly_league").fetchall()[0] == ("CHF",)

    counterparty.confirm("2015-01-30", registry)
    settlement.plan.run("2015-01-30", registry=registry)
    second = demo()

    assert ledger.entries() == booked
    assert "2015-01-30 waiting: approval" in second
