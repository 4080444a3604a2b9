"""Correct one day's rates after `make demo`, and bring everything up to date with the command."""

import json
import os
import subprocess
import sys
from datetime import date

import pytest

from definitions import correction, ledger
from lazy_dagster.registry import Registry

WEEK = [f"2015-01-{day}" for day in range(14, 22)]
MARTS = {
    f"treasury/{name}" for name in ("anomaly_league", "monthly_volatility", "settlement_breaks")
}


@pytest.mark.slow
def test_a_corrected_rate_is_restated_and_nothing_is_booked_twice(demo_home, pytestconfig):
    def python(command, code=0):
        done = subprocess.run(
            [sys.executable, "-m", *command.split()],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"DAGSTER_HOME": str(demo_home / "dagster")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def cli(command, code=0):
        return json.loads(python(f"lazy_dagster {command} --json", code))

    def correct(day, rate):
        said = python(f"definitions.correction {day} {rate}")
        cli(said.partition("Read it: lazy-dagster ")[2])

    def reports():
        return [registry.head("fx/report", day).revision for day in WEEK]

    python("definitions.demo")
    booked, registry = ledger.entries(), Registry()
    assert cli("stale") == []

    correct(WEEK[0], "SEK 9.9")
    stale = {(item["name"], item["key"]) for item in cli("stale")}
    assert {key for name, key in stale if name == "fx/report"} == set(WEEK)
    assert {key for name, key in stale if name != "fx/report"} == {WEEK[0], None}
    assert {"fx/triage", "settlement/bookings", "risk/limits", *MARTS} <= dict(stale).keys()
    assert cli("restate")["left"] == cli("stale") == []
    assert registry.load("fx/triage", WEEK[0])["flagged"] == ["SEK"]
    assert reports() == [2] * 8
    league = "select worst_day from treasury.anomaly_league where currency = 'SEK'"
    assert registry.sql(league).fetchall() == [(date(2015, 1, 14),)]

    # The verdict stands, so no later report runs. The order changes, so a person is asked.
    correct(WEEK[2], "GBP 0.765")
    done = cli("restate", code=75)
    assert [result["key"] for result in done["results"] if result["plan"] == "fx"] == [WEEK[2]]
    assert {(item["plan"], item["state"]) for item in done["left"]} == {("settlement", "paused")}
    python(f"lazy_dagster approve settlement {WEEK[2]} --yes")
    (result,) = cli("restate settlement", code=75)["results"]
    for wait in result["pending"]:
        python(f"lazy_dagster settle {wait['id']} keep")
    assert cli("restate settlement")["left"] == cli("stale") == []
    assert ledger.entries() == booked


def test_only_a_published_rate_can_be_corrected():
    with pytest.raises(LookupError, match="no rate for GBP on 2015-01-17"):
        correction.correct(date(2015, 1, 17), "GBP", 0.7)
