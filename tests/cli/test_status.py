import subprocess
import sys

import pytest


def states(steps):
    flat = {}
    for step in steps:
        flat |= {step["name"] + step["scope"]: step["state"], **states(step["steps"])}
    return flat


def edit(project, old, new):
    file = project / "plans.py"
    file.write_text(file.read_text().replace(old, new))


def test_status_by_name_needs_only_the_catalog(cli, project):
    cli("run plans:fx -k 2015-01-15")
    (project / "plans.py").unlink()
    shown = cli("status fx 2015-01-15 --json").json
    assert (shown["status"], shown["pass"], shown["cost"]["usd"]) == ("done", 1, 0.25)
    assert states(shown["steps"]) == dict.fromkeys(
        ["rates", "is_high", "commentary", "explain"], "done"
    )
    assert "└─ explain" in cli("status fx 2015-01-15").out


@pytest.mark.parametrize("command", ["ls", "status fx 2015-01-15"])
def test_the_quick_commands_import_nothing_heavy(cli, command):
    cli("run plans:fx -k 2015-01-15")
    timed = [sys.executable, "-X", "importtime", "-m", "lazy_dagster", *command.split()]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"dagster", "duckdb", "numpy", "pandas", "plans", "pyarrow"}


def test_status_with_the_plan_shows_what_is_skipped_and_out_of_date(cli, project):
    cli("run plans:fx -k 2015-01-15")
    edit(project, 'return "high"', 'return "very high"')
    shown = states(cli("status plans:fx 2015-01-15 --json").json["steps"])
    assert (shown["rates"], shown["shrug"], shown["explain"]) == ("done", "skipped", "due")


def test_status_without_a_key_lists_the_last_keys(cli, project):
    (project / "wait-2015-01-03").touch()
    cli("run plans:fx --from 2015-01-01 --to 2015-01-03")
    cli("run plans:fx -k 2015-01-02")
    listed = [(k["key"], k["pass"], k["status"]) for k in cli("status fx --limit 2 --json").json]
    assert listed == [("2015-01-02", 2, "done"), ("2015-01-03", 1, "paused")]
    assert "the feed is late" in cli("status fx 2015-01-03").out
    assert "Its last is '2015-01-03'" in cli("status fx 2016-01-01").err


def test_a_long_map_is_folded_around_its_unfinished_items(cli, project):
    (project / "fail").touch()
    cli("run plans:squares")
    shown = cli("status squares")
    assert len(shown.out.splitlines()) == 4
    assert 'square["70"]' in shown.out and "(x99)" in shown.out and "seventy" in shown.out
    (project / "fail").unlink()
    assert cli("run plans:squares", *shown.hint("Resume")[2:]).code == 0
    assert cli("show squares/all --raw").json[70] == 4900


def test_why_gives_the_reason_and_runs_nothing(cli, project, calls):
    cli("run plans:fx -k 2015-01-15")
    calls()
    assert "would join pass 1, and run nothing" in cli("why plans:fx 2015-01-15 --mode resume").out
    assert "would open pass 2" in cli("why plans:fx 2015-01-15").out
    edit(project, 'return "high"', 'return "very high"')
    rates, commentary = cli("why plans:fx 2015-01-15 --mode resume --json").json["steps"]
    explain = commentary["steps"][1]
    assert rates["state"] == "kept"
    assert (explain["state"], explain["reason"]) == ("due", "its code changed")
    assert calls() == [] and cli("status fx 2015-01-15 --json").json["pass"] == 1


def test_why_says_that_an_effect_is_not_repeated(cli):
    cli(cli("run plans:pay -k A --input", '{"payee": "a", "amount": 1}').hint("Approve"))
    cli("run plans:pay -k A")
    assert "is not repeated" in cli("why plans:pay A").out


@pytest.mark.parametrize("plan", ["invitations", "plans:invitations"])
def test_a_map_waits_for_its_last_item_and_is_then_rejected(cli, plan):
    def shown():
        cli("run plans:invitations -k party --mode resume")
        found = cli("status", plan, "party", "--json").json
        return found["status"], states(found["steps"])["guests"]

    shown()
    first, second = (item["id"] for item in cli("pending --json").json)
    cli("reject", first)
    assert shown() == ("paused", "paused")
    cli("approve", second)
    assert shown() == ("rejected", "rejected")
