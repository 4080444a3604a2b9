"""Duplicates, held registries and renames, as a person meets them in the command."""

import datetime
from typing import Literal

import pytest
from pydantic import BaseModel

from lazy_dagster.cli.values import blank_form

INVOICE = '{"payee": "supplier", "amount": "10.10"}'
SAME, DIFFERENT = "If it is the same, skip it", "If it is another, have it sent"
BANK = """
from pathlib import Path
from lazy_dagster import AtMostOnce, Plan, Step
from plans import Invoice, invoice, transfer

def file_away(transfer: str) -> str:
    if Path("fail").exists():
        raise OSError("the disk is full")
    return f"filed {transfer}"

def paying(name, **options):
    return Plan(name, invoice, Step(transfer, effect=AtMostOnce()), file_away, **options)

old, other, new = paying("old"), paying("other"), paying("new", was="old")
edited = Plan("old", invoice, Step(transfer, "wire", effect=AtMostOnce(), was="transfer"))
"""


@pytest.fixture
def pay(cli, project):
    (project / "bank.py").write_text(BANK)
    return lambda words, invoice=INVOICE: cli(f"run bank:{words} --input", invoice)


def deploy(project, plans):
    (project / "workspace.yaml").write_text("load_from: [python_file: deployed.py]")
    (project / "deployed.py").write_text(
        "import dagster as dg, bank\nfrom lazy_dagster import build_definitions\n"
        f"defs = build_definitions({plans}, partitions_def=dg.StaticPartitionsDefinition(['A']))"
    )


@pytest.mark.parametrize(("answer", "payments"), [(SAME, 1), (DIFFERENT, 2)])
def test_plans_that_only_share_a_module_may_be_one_deed(cli, pay, calls, answer, payments):
    pay("old A")
    asked = pay("other A")
    assert asked.code == 75 and "may be the same deed as old/" in asked.out
    (wait,) = cli("pending --json").json
    assert (wait["kind"], wait["twin"]["plan"]) == ("duplicate", "old")
    assert wait["sent"] == wait["would_send"] and "10.10" in wait["sent"]["invoice"]["preview"]
    for command in ("status other A", "why bank:other A", "pending other A"):
        shown = cli(command)
        assert "same deed" in shown.out and shown.hint(answer) == asked.hint(answer)

    assert cli(asked.hint(answer)).code == 0
    assert cli(asked.hint("Then resume")).code == 0 and len(calls()) == payments


def test_two_plans_are_told_apart_for_all_keys(cli, pay, calls):
    pay("old A B")
    asked = pay("other A")
    assert "only 'different'" in cli(asked.hint(SAME), "--all-keys").err
    assert cli(asked.hint("If the plans always differ")).code == 0
    assert pay("other A B").code == 0 and len(calls()) == 4


@pytest.mark.parametrize("way", ["settle", "earlier launch"])
def test_a_repeated_keyless_command_says_how_to_go_on(cli, pay, project, calls, way):
    (project / "fail").touch()
    failed = pay("old")
    assert failed.code == 1 and "would start a new launch" in failed.err
    (project / "fail").unlink()
    again = pay("old")
    assert again.code == 75 and "--all-keys" not in again.err

    if way == "settle":
        cli(again.hint(SAME))
        assert cli(again.hint("Then resume")).code == 0
    else:
        earlier = again.hint("Or go on with that launch instead")
        assert earlier == failed.hint("Run only what failed") and cli(earlier).code == 0
    assert len(calls()) == 1
    assert pay("old").code == 0 and len(calls()) == 1


def test_a_changed_effect_shows_both_sides(cli, pay):
    pay("old A")
    pay("old A", INVOICE.replace("10.10", "99.00"))
    sent, _, would = cli("pending old A").out.partition("would send invoice")
    assert "sent invoice" in sent and "10.10" in sent and "99.00" not in sent and "99.00" in would


def test_a_backup_holds_its_effects_until_it_is_released(cli, pay, calls, home):
    pay("old A")
    assert "holds its effects" in cli("backup copy").out
    assert "is not holding" in cli("release").err
    pay("old B")
    calls()
    assert "would be held, since this" in cli("why bank:old B --registry copy").err

    paid, unpaid = (pay(f"old {key} --registry copy") for key in "BC")
    assert (paid.code, unpaid.code) == (75, 75) and "is a backup" in paid.out
    assert "is a backup" in cli("status old B --registry copy").out
    waits = cli("pending --json --registry copy").json
    assert [(w["kind"], w["sent"], w["form"]["type"]) for w in waits] == [
        ("held", {}, "string")
    ] * 2

    happened = paid.hint("If it happened")
    assert "is not JSON" in cli(happened).err
    assert "not of type 'string'" in cli([w.replace("<string>", "7") for w in happened]).err
    assert cli([word.replace("<string>", '"R-7"') for word in happened]).code == 0
    release = unpaid.hint("Once all that was sent is settled as happened")
    assert cli(release, "--json").json == {"released": 1}
    assert cli("run bank:old B C --mode resume --registry copy").code == 0
    assert len(calls()) == 1
    assert "filed R-7" in cli("show old/file_away B --registry copy").out


def test_a_renamed_plan_is_found_before_it_has_run(cli, pay, project, calls):
    (project / "fail").touch()
    pay("old A")
    (project / "fail").unlink()

    status = cli("status bank:new A --json")
    assert status.json["status"] == "failed" and "new is on record as old" in status.err
    steps = cli("why bank:new A --json").json["steps"]
    assert [step["state"] for step in steps] == ["kept", "kept", "due"]
    assert cli("pending bank:new --json").json == []
    assert cli("status old A").code == 0

    assert cli("run bank:new A").code == 0 and len(calls()) == 1
    assert cli("status bank:new A").err == ""


def test_why_names_the_former_name_of_a_step(cli, pay, calls):
    pay("old A")
    assert "'transfer'" in cli("why bank:edited A --mode resume").out
    assert cli("run bank:edited A --mode resume").code == 0 and len(calls()) == 1


def test_a_hint_with_the_old_name_runs_the_renamed_plan(cli, pay, project, calls):
    (project / "drop").touch()
    doubt = pay("old A")
    (project / "drop").unlink()
    deploy(project, "bank.new")
    settled = cli(doubt.hint("If not, have it sent"))
    assert cli(settled.hint("Dagster's sensor resumes it, or"), "--json").json[0]["plan"] == "new"
    assert len(calls()) == 2


def test_plans_of_one_definitions_differ(cli, pay, project, calls):
    deploy(project, "bank.old, bank.other")
    assert [cli(f"run {plan} A --input", INVOICE).code for plan in ("old", "other")] == [0, 0]
    assert len(calls()) == 2


class Entry(BaseModel):
    day: datetime.date
    side: Literal["buy", "sell"]
    fee: int | None
    parts: list["Entry"]
    remark: str = ""


def test_a_blank_form_has_the_required_fields():
    assert blank_form(Entry.model_json_schema()) == (
        '{"day": <date>, "side": <"buy" or "sell">, "fee": <integer> or <null>, "parts": [<JSON>]}'
    )


DEPLOYED = """
import dagster as dg
from lazy_dagster import Approval, AtMostOnce, Context, Plan, Step, build_definitions

def wire(ctx: Context) -> None:
    with open("calls", "a") as file:
        print(ctx.date, file=file)

days = dg.DailyPartitionsDefinition({start!r}, fmt={fmt!r})
plan = Plan("wages", {gate} Step(wire, effect=AtMostOnce()))
defs = build_definitions(plan, partitions_def=days)
"""


def write_wages(project, start="2015-01-01", fmt="%Y-%m-%d", gate=""):
    (project / "wages.py").write_text(DEPLOYED.format(start=start, fmt=fmt, gate=gate))


@pytest.mark.slow
def test_the_dagster_instance_remembers_what_the_command_sent(cli, project, calls, monkeypatch):
    write_wages(project)
    (project / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    monkeypatch.setenv("DAGSTER_HOME", str(project))
    assert cli("run wages.py 2015-01-05 --registry one").code == 0
    held = cli("run wages.py 2015-01-05 --registry two")

    assert held.code == 75 and "another" in held.out
    assert cli("run wages.py 2015-01-06 --registry one").code == 0
    assert calls() == ["2015-01-05", "2015-01-06"]


def test_a_resume_finishes_a_key_in_an_earlier_format(cli, project, calls):
    write_wages(project, gate="Approval('ok'),")
    assert cli("run wages.py 2015-01-05").code == 75
    write_wages(project, "01.01.2015", "%d.%m.%Y", "Approval('ok'),")
    assert cli("approve wages 2015-01-05 --by ann -y").code == 0

    assert "another spelling" in cli("run wages.py 05.01.2015").err
    for refused in ("2015-01-05", "2015-01-06 --mode resume"):
        assert "has no partition" in cli(f"run wages.py {refused}").err
    assert cli("run wages.py 2015-01-05 --mode resume").code == 0
    assert calls() == ["2015-01-05"]
