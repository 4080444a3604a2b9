import threading

import pandas as pd
import pytest

from lazy_dagster.registry import Registry


def test_a_finished_key_exits_0_and_shows_its_steps_and_cost(cli, home):
    ran = cli("run plans:fx --key 2015-01-15")
    assert ran.code == 0
    assert "fx [2015-01-15] ✓ done" in ran.out and "$0.2500, 1,200 tokens" in ran.out
    assert home.load("fx/commentary", "2015-01-15") == "high"


def test_keys_may_follow_the_plan_as_they_do_for_status(cli, calls):
    assert cli("run plans:fx 2015-01-14 2015-01-15 --key 2015-01-16").code == 0
    assert calls() == [f"rates 2015-01-{day}" for day in (14, 15, 16)]


def test_a_file_and_its_module_name_the_same_plan(cli, calls):
    cli("run plans.py:fx --key 2015-01-15")
    assert cli("run plans:fx --key 2015-01-15 --mode resume").code == 0
    assert calls() == ["rates 2015-01-15"]


def test_a_failed_step_shows_its_own_traceback_without_our_frames_or_its_locals(cli, project):
    (project / "fail-2015-01-15").touch()
    ran = cli("run plans:fx --key 2015-01-15")
    assert ran.code == 1
    frames = [line for line in ran.err.splitlines() if line.startswith("  File ")]
    assert len(frames) == 1 and frames[0].endswith("in rates")
    assert "ConnectionError: the feed refused" in ran.out
    assert "hunter2" not in ran.out + ran.err


def test_a_failed_check_has_no_traceback(cli, project):
    (project / "spoil-2015-01-15").touch()
    ran = cli("run plans:fx --key 2015-01-15")
    assert ran.code == 1 and "a rate is not positive" in ran.out and "Traceback" not in ran.err


@pytest.mark.parametrize("bad", [[3], [2, 3, 5, 7]])
def test_the_hint_after_a_partly_failed_range_runs_only_what_failed(cli, project, calls, bad):
    markers = [project / f"fail-2015-01-0{day}" for day in bad]
    for marker in markers:
        marker.touch()
    ran = cli("run plans:fx --from 2015-01-01 --to 2015-01-08 -j 3")
    assert ran.code == 1 and len(calls()) == 8 and f"failed {len(bad)}" in ran.out
    for marker in markers:
        marker.unlink()
    assert cli(ran.hint("Run only what failed")).code == 0
    assert calls() == [f"rates 2015-01-0{day}" for day in bad]


def test_a_failure_outranks_a_pause_in_the_exit_code(cli, project):
    (project / "wait-2015-01-01").touch()
    assert cli("run plans:fx --from 2015-01-01 --to 2015-01-02").code == 75
    (project / "fail-2015-01-02").touch()
    assert cli("run plans:fx --from 2015-01-01 --to 2015-01-02").code == 1


def test_an_interrupt_exits_130_and_says_how_to_carry_on(cli, project, calls):
    (project / "interrupt-2015-01-04").touch()
    ran = cli("run plans:fx --from 2015-01-01 --to 2015-01-05")
    assert ran.code == 130 and "Traceback" not in ran.err and len(calls()) == 4
    (project / "interrupt-2015-01-04").unlink()
    assert cli(ran.hint("Carry on")).code == 0
    assert calls() == ["rates 2015-01-04", "rates 2015-01-05"]


def test_carrying_on_after_an_interrupt_runs_no_finished_key_again(cli, project, calls):
    (project / "interrupt").touch()
    before = set(threading.enumerate())
    ran = cli("run plans:race --from 2015-01-01 --to 2015-01-07 -j 2")
    for worker in set(threading.enumerate()) - before:  # A real process waits for them at exit.
        if not worker.daemon:
            worker.join()
    assert ran.code == 130 and "2015-01-02" in calls()
    (project / "interrupt").unlink()
    assert cli(ran.hint("Finish")).code == cli(ran.hint("Carry on")).code == 0
    assert calls() == [f"2015-01-0{day}" for day in (1, 3, 4, 5, 6, 7)]


def test_keys_that_failed_with_an_effect_in_doubt_point_to_its_verdict(cli, project):
    run = ["run", "plans:pay", "a", "b", "--input", '{"payee": "Ann", "amount": "5"}']
    cli(run)
    for key in "ab":
        cli("approve pay", key, "--yes")
    (project / "drop").touch()
    ran = cli(run)
    assert ran.code == 1
    listed = cli(ran.hint("See what they wait for"), "--json").json
    assert [item["kind"] for item in listed] == ["doubt", "doubt"]


def test_json_is_all_that_reaches_standard_output(cli):
    first, second = cli("run plans:fx -k 2015-01-15 -k 2015-01-01 --json").json
    assert (first["key"], first["status"], first["cost"]["usd"]) == ("2015-01-15", "done", 0.25)
    assert [step["name"] for step in second["steps"]] == ["rates", "commentary"]


def test_select_runs_only_those_steps(cli, home):
    assert cli("run plans:fx -k 2015-01-15 --select rates").code == 0
    assert home.names() == ["fx/rates"]
    ran = cli("run plans:fx -k 2015-01-16 --select commentary")
    assert ran.code == 1 and "has not run" in ran.out + ran.err


@pytest.mark.parametrize(
    ("type_", "given", "expected"),
    [
        ("str", "007", "'007'"),
        ("int", "7", "7"),
        ("Decimal", "12345678901234567.890", "Decimal('12345678901234567.890')"),
        ("date", "2015-01-15", "datetime.date(2015, 1, 15)"),
        ("list[int]", "@numbers.json", "[1, 2]"),
        ("pd.DataFrame", "@table.parquet", "   a\n0  1"),
    ],
)
def test_input_is_read_as_the_declared_type(cli, project, home, type_, given, expected):
    (project / "numbers.json").write_text("[1, 2]")
    pd.DataFrame({"a": [1]}).to_parquet(project / "table.parquet")
    (project / "typed.py").write_text(
        "from datetime import date\nfrom decimal import Decimal\nimport pandas as pd\n"
        f"from lazy_dagster import Plan\ndef echo(given: {type_}) -> str: return repr(given)\n"
        "plan = Plan('typed', echo)"
    )
    assert cli("run typed.py --input", given).code == 0
    assert home.load("typed/echo") == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere:plan", "There is no module 'nowhere'"),
        ("nowhere.py:plan", "There is no file"),
        ("plans:fxx", "Did you mean 'fx'?"),
        ("plans.py", "needs :NAME"),
        ("fx", "There is no workspace.yaml"),
        ("plans:fx --from 2015-01-02", "both --from and --to"),
        ("plans:fx --from 2015-01-02 --to 2015-01-01", "comes after"),
        ("plans:fx --from 2015-02-30 --to 2015-03-01", "is not a date"),
        ("plans:fx --from a --to b", "is not a range"),
        ("plans:fx --from 1015-01-01 --to 2015-01-01", "at most 100,000 keys"),
        ("plans:fx -k 2015-01-15 --select ratez", "has no step 'ratez'"),
        ("plans:fx -k 2015-01-15 --input 1", "takes no input"),
        ("plans:pay -k 1", "needs an input. Give it with --input"),
        ("plans:pay -k 1 --input '{\"payee\": 1}'", "amount: Field required"),
        ("plans:pay -k 1 --input '{payee}'", "is not JSON"),
        ("plans:pay -k 1 --input '{\"amount\": 12345678901234567.89}'", "Put it in quotes"),
        ("plans:pay -k 1 --input @gone.json", "gone.json"),
    ],
)
def test_a_mistake_is_one_message(cli, calls, arguments, message):
    ran = cli(f"run {arguments}")
    assert ran.code == 1 and ran.err.startswith("error: ") and ran.err.count("\n") == 1
    assert message in ran.err and calls() == []


def test_a_plan_that_has_keys_is_not_run_without_one(cli):
    cli("run plans:fx -k 2015-01-15")
    assert "fx needs a key, such as 2015-01-15" in cli("run plans:fx").err


def test_a_module_that_cannot_be_imported_shows_where(cli, project):
    (project / "broken.py").write_text("import json\n\njson.loads('{')")
    ran = cli("run broken:plan")
    assert ran.code == 1 and 'broken.py", line 3' in ran.err and "importlib" not in ran.err


def test_a_plan_that_does_not_build_lists_its_faults(cli, project):
    (project / "bad.py").write_text("from lazy_dagster import Plan\nPlan('p', lambda x: x).wiring")
    ran = cli("run bad:plan")
    assert ran.code == 1 and "(bad.py:2)" in ran.err and "Traceback" not in ran.err


def test_a_bare_name_runs_as_dagster_would(cli, workspace, project, monkeypatch, tmp_path):
    workspace(f"registry={str(tmp_path / 'elsewhere')!r}")
    (project / "deep").mkdir()
    monkeypatch.chdir(project / "deep")
    assert "There is no registry" in cli("why fx 2015-01-30").err
    assert not (tmp_path / "elsewhere").exists()

    (project / "deep/fail-2015-01-31").touch()
    ran = cli("run fx --from 2015-01-30 --to 2015-02-05")
    assert list(Registry(tmp_path / "elsewhere").heads("fx/rates")) == ["2015-01-30"]
    assert ran.hint("Run only what failed")[-2:] == ["--registry", str(tmp_path / "elsewhere")]
    assert not (tmp_path / "home").exists()

    assert "run from 2015-01-01 to 2015-01-31" in cli("run fx -k 2015-1-15").err
    assert "needs a key" in cli("run fx").err
    assert "is unpartitioned" in cli("run squares -k 2015-01-15").err
    assert "Did you mean 'squares'?" in cli("run square").err


def test_a_bare_name_gets_its_dagster_resources(cli, project, home):
    (project / "workspace.yaml").write_text("load_from:\n  - python_module: bank\n")
    (project / "bank.py").write_text(
        "import dagster as dg\nfrom lazy_dagster import Plan, build_definitions\n"
        "class Bank(dg.ConfigurableResource):\n    city: str\n"
        "def ask(bank: Bank) -> str: return bank.city\n"
        "@dg.definitions\ndef defs():\n"
        "    return build_definitions(Plan('p', ask), resources={'bank': Bank(city='Basel')})"
    )
    assert cli("run p").code == 0
    assert home.load("p/ask") == "Basel"
