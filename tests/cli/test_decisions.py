import subprocess
import sys

import pytest

INVOICE = '{"payee": "supplier", "amount": "10.10"}'


@pytest.fixture
def asked(cli):
    ran = cli("run plans:pay -k A --input", INVOICE)
    assert ran.code == 75
    return ran


def test_an_approval_is_shown_recorded_and_resumed(cli, asked, calls):
    (waiting,) = cli("pending --json").json
    assert (waiting["kind"], waiting["node"], [*waiting["covers"]]) == (
        "approval",
        "sign_off",
        ["invoice"],
    )
    assert waiting["id"] in cli("pending").out
    assert "10.10" in cli("pending pay A").out

    made = cli(asked.hint("Approve"), "--by", "treasury", "-m", "agreed", "--json").json
    assert (made["verdict"], made["by"], made["comment"]) == ("approved", "treasury", "agreed")
    assert made["digest"] == waiting["digest"] and calls() == []
    assert "answered; it goes on when the key is resumed" in cli("status pay A").out
    assert "already approved" in cli(asked.hint("Reject")).err

    assert cli(asked.hint("Then resume")).code == 0
    assert calls() == ["paid 10.10"] and cli("pending --json").json == []


def test_a_rejection_exits_77_and_stands_until_reopened(cli, asked, calls):
    assert cli(asked.hint("Reject"), "--by", "treasury").code == 0
    rejected = cli(asked.hint("Then resume"))
    assert rejected.code == 77 and "rejected by treasury" in rejected.out
    assert cli("run plans:pay -k A").code == 77
    assert cli(rejected.hint("Lift the rejection"), "--json").json["reopened"] == 1
    assert cli("run plans:pay -k A").code == 75 and calls() == []


def test_an_id_does_not_approve_values_that_have_changed_since(cli, asked):
    cli("run plans:pay -k A --input", INVOICE.replace("10.10", "999"))
    ran = cli(asked.hint("Approve"))
    assert ran.code == 1 and "void" in ran.err


def test_a_plan_and_key_are_not_approved_unseen(cli, asked):
    assert cli("approve pay A").code == 1
    assert len(cli("pending --json").json) == 1
    assert cli("approve pay A --yes").code == 0
    assert "not waiting for an approval" in cli("approve pay A --yes").err


def test_an_approver_sees_failed_checks_and_can_read_the_whole_value(cli, project):
    (project / "big.py").write_text(
        "from lazy_dagster import Approval, Check, Plan, Step\n"
        "def bill() -> list[int]: return list(range(5000))\n"
        "def short(bill: list[int]) -> bool: return False\n"
        "plan = Plan('big', Step(bill, checks=[Check(short, blocking=False)]), Approval('gate'))"
    )
    cli("run big.py -k A")
    shown = cli("pending big A")
    assert "check 'short' failed" in shown.out
    assert cli(shown.hint("All of it")).json == list(range(5000))


def test_a_form_and_a_quorum(cli, home):
    cli("run plans:board -k A --input", INVOICE)
    assert "'limit' is a required property" in cli("approve board A -y --by ops").err
    assert "needs 1 more" in cli("approve board A -y --by ops --answer", '{"limit": 5}').err
    assert cli("approve board A -y --by treasury --json").json["approvals_needed"] == 0
    assert cli("run plans:board -k A").code == 0
    assert cli("show board/vote A --raw").json == {"limit": 5}


@pytest.mark.parametrize(
    ("verdict", "payments", "filed"),
    [(["happened", "--value", '"R-7"'], 1, "filed R-7"), (["not-happened"], 2, "filed receipt")],
)
def test_an_effect_in_doubt_is_settled(cli, asked, project, calls, home, verdict, payments, filed):
    cli(asked.hint("Approve"))
    (project / "drop").touch()
    cli("run plans:pay -k A")
    (project / "drop").unlink()
    (doubt,) = cli("pending --in-doubt --json").json
    assert "decide happened or not" in cli("settle", doubt["id"], "repeat").err
    assert cli("settle", doubt["id"], *verdict).code == 0
    assert cli("run plans:pay -k A").code == 0
    assert len(calls()) == payments and home.load("pay/file_away", "A") == filed


def test_status_shows_an_effect_that_a_crash_left_in_doubt(cli, asked, project):
    cli(asked.hint("Approve"))
    (project / "crash").touch()
    command = [sys.executable, "-m", "lazy_dagster", *asked.hint("Then resume")]
    assert subprocess.run(command, capture_output=True).returncode == 9
    for plan in ("pay", "plans:pay"):
        shown = cli(f"status {plan} A")
        assert (
            "in doubt (its runner died)" in shown.out
            and shown.hint("If it happened")[2] == "happened"
        )


def test_an_effect_is_not_repeated_by_naming_the_plan_another_way(cli, project, calls):
    (project / "workspace.yaml").write_text("load_from: [python_file: deployed.py]")
    (project / "deployed.py").write_text(
        "import dagster as dg, plans\nfrom lazy_dagster import build_definitions\n"
        "keys = dg.StaticPartitionsDefinition(['A'])\n"
        "defs = build_definitions(plans.pay, partitions_def=keys, registry='elsewhere')"
    )
    cli(cli("run pay -k A --input", INVOICE).hint("Approve"))
    assert cli("run pay -k A").code == 0
    assert cli("run plans:pay -k A --input", INVOICE).code == 0
    assert calls() == ["paid 10.10"]


def test_a_mistyped_plan_is_not_reported_as_waiting_for_nothing(cli, asked):
    ran = cli("pending pai")
    assert ran.code == 1 and "Did you mean 'pay'?" in ran.err
