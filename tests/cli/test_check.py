import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.cli.plans import HOSTILE

RANGE = "--from 2015-01-09 --to 2015-01-12"
REPORTS = "--junit out/checks.xml --markdown out/checks.md"


def failures(project):
    cases = ElementTree.parse(project / "out/checks.xml").iter("testcase")
    found = ((case.get("classname"), case.get("name"), case.find("failure")) for case in cases)
    return {(asset, name): failure.text for asset, name, failure in found if failure is not None}


def test_sound_data_passes_whichever_branch_was_taken(cli, project, calls):
    (project / "stop-2015-01-10").touch()
    cli(f"run plans:fx {RANGE}")
    calls()
    assert cli(f"check plans:fx {RANGE} {REPORTS}").code == 0
    totals = ElementTree.parse(project / "out/checks.xml").getroot().attrib
    assert (totals["tests"], totals["failures"], totals["skipped"]) == ("26", "0", "8")
    assert "Checks passed" in (project / "out/checks.md").read_text() and calls() == []


def test_spoiled_data_fails_that_key_alone(cli, project, home, workspace):
    cli(f"run fx {RANGE}")
    cli("run squares")
    assert cli(f"check {RANGE}").code == 0
    spoiled = pd.DataFrame({"currency": ["CHF"], "rate": [-1.0]})
    home.publish("fx/rates", spoiled, partition="2015-01-11")

    ran = cli(f"check {RANGE} {REPORTS}")
    assert ran.code == 1 and "a rate is not positive" in ran.out
    found = failures(project)
    assert '"rate":-1.0' in found.pop(("fx/rates", "positive [2015-01-11]"))
    assert all("[2015-01-11]" in check and "stale" in why for (_, check), why in found.items())
    assert "Checks failed" in (project / "out/checks.md").read_text()
    assert cli("check fx -k 2015-01-12").code == 0


@pytest.mark.parametrize("name", ["fx/rates", "fx/explain"])
def test_a_missing_head_fails_even_in_a_branch(cli, project, home, name):
    cli("run plans:fx -k 2015-01-15")
    home.rm(name, "2015-01-15")
    assert cli(f"check plans:fx {REPORTS}").code == 1
    assert list(failures(project)) == [(name, "has a value [2015-01-15]")]


@pytest.mark.parametrize("marker", ["spoil", "fail", "wait"])
def test_an_older_head_does_not_vouch_for_a_pass_that_did_not_finish(cli, project, marker):
    cli("run plans:fx -k 2015-01-15")
    (project / f"{marker}-2015-01-15").touch()
    cli("run plans:fx -k 2015-01-15")
    assert cli("check plans:fx").code == 1


def test_a_key_that_never_ran_fails(cli):
    cli("run plans:fx -k 2015-01-15")
    assert "the plan has not run" in cli("check plans:fx -k 2015-01-16").out


def test_pauses_and_warnings_fail_unless_allowed(cli, project):
    (project / "wait-2015-01-29").touch()
    cli("run plans:fx -k 2015-01-29 -k 2015-01-31")
    for key, allowance in (("2015-01-29", "--allow-paused"), ("2015-01-31", "--allow-warnings")):
        assert cli("check plans:fx -k", key).code == 1
        assert cli("check plans:fx -k", key, allowance).code == 0


@pytest.mark.parametrize(
    "keys", ["-k 2051-01-15", "-k 2015-01-15 -k 2015-15-01", "--from 2016-01-01 --to 2016-01-02"]
)
def test_a_mistyped_key_does_not_pass_on_the_strength_of_others(cli, workspace, home, keys):
    cli("run fx -k 2015-01-15")
    cli("run squares")
    ran = cli(f"check {keys}")
    assert ran.code == 1 and "No plan has" in ran.err


def test_a_head_whose_input_has_changed_fails(cli, project):
    cli("run plans:fx -k 2015-01-15")
    source = project / "plans.py"
    source.write_text(source.read_text().replace("1.5]", "1.25]"))
    sys.modules.pop("plans", None)
    cli("run plans:fx -k 2015-01-15 --select rates")

    assert cli(f"check plans:fx {REPORTS}").code == 1
    message = failures(project)["fx/is_high", "is up to date [2015-01-15]"]
    assert "it is stale, since fx/rates [2015-01-15] has changed" in message


@pytest.mark.slow
def test_dbt_tests_run_on_the_keys_asked_for(cli, project, home, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    (project / "marts/models").mkdir(parents=True)
    (project / "marts/dbt_project.yml").write_text("{name: marts, profile: marts}")
    (project / "marts/profiles.yml").write_text(
        "marts: {target: live, outputs: {live: {type: postgres}, local: {type: duckdb}}}"
    )
    (project / "marts/models/quotes.sql").write_text("from {{ source('fx', var('table')) }}")
    (project / "marts/models/schema.yml").write_text(
        "sources: [{name: fx, config: {meta: {registry: true}}, tables: [{name: rates}]}]\n"
        "models: [{name: quotes, columns: [{name: currency, data_tests: [not_null]}]}]"
    )
    with open("deployed.py", "a") as module:
        print("from lazy_dagster.orchestration.dbt import build_dbt_definitions", file=module)
        print("given = {'target': 'local', 'vars': {'table': 'rates'}}", file=module)
        print("marts = build_dbt_definitions('marts', **given)", file=module)
        print("defs = dg.Definitions.merge(defs, marts)", file=module)
    cli(f"run fx {RANGE}")
    spoiled = pd.DataFrame({"currency": ["CHF", None], "rate": [1.0, 1.0]})
    home.publish("fx/rates", spoiled, partition="2015-01-11")

    assert cli("check fx --dbt -k 2015-01-12").code == 0
    assert cli(f"check fx --dbt {RANGE} {REPORTS}").code == 1
    failed = [where for where, why in failures(project).items() if "stale" not in why]
    assert failed == [("marts/quotes", "not_null_quotes_currency")]
    assert '"partition":"2015-01-11"' in (project / "out/checks.xml").read_text()


def test_users_text_stays_text_in_the_reports(cli, project):
    cli("run plans:rude -k", HOSTILE)
    cli(f"check plans:rude --allow-paused {REPORTS}")
    assert "<b>|&" in next(iter(failures(project).values()))
    page = MarkdownIt().enable("table").render((project / "out/checks.md").read_text())
    assert page.count("<td>") == 5 and "<b>" not in page
