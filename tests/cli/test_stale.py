"""`stale` and `restate`, and how the other commands show a stale value."""

import shutil
from pathlib import Path

import pytest

from lazy_dagster import Registry
from lazy_dagster.cli.staleness import ranges
from lazy_dagster.registry.provenance.sources import Source

DAYS = [f"2015-01-0{day}" for day in range(1, 6)]
DEPLOYED = """
import dagster as dg
import books
from lazy_dagster import Plan, Step, build_definitions, from_artifact

class Bank(dg.ConfigurableResource):
    fee: int

    def setup_for_execution(self, context):
        books.note_call("bank started")

def fee(balance: int, bank: Bank) -> int:
    return balance + bank.fee

fees = Plan("fees", Step(fee, inputs={"balance": from_artifact("books/balance")}))
days = dg.DailyPartitionsDefinition("2015-01-01", end_date="2015-02-01")
defs = build_definitions(
    books.books, fees, partitions_def=days, registry="elsewhere", resources={"bank": Bank(fee=7)}
)
"""


def words(printed):
    return " ".join(printed.split())


@pytest.fixture(autouse=True)
def books(project):
    return Path(shutil.copy(Path(__file__).with_name("books.py"), project))


@pytest.fixture
def correct(cli, project, calls):
    """Five days have run. Gives a function that corrects one day's amount."""

    def correct(day=DAYS[1], amount=100):
        (project / f"amount-{day}").write_text(str(amount))
        assert cli(f"run books:books {day} --select amount").code == 0
        calls()

    for plan in ("books", "taxes"):
        assert cli(f"run books:{plan} --from {DAYS[0]} --to {DAYS[-1]}").code == 0
    return correct


def test_stale_lists_ranges_and_imports_no_plan(cli, correct, books):
    assert cli("stale") == (0, "", "Nothing is stale.\n")
    correct()
    books.unlink()
    listed = cli("stale")
    assert [words(line) for line in listed.out.splitlines()[2:]] == [
        f"{name} {DAYS[1]} to {DAYS[-1]} 4 corrected books/amount [{DAYS[1]}] has changed"
        for name in ("books/balance", "taxes/tax")
    ]
    found = cli("stale taxes --json").json
    assert [(s["plan"], s["step"], s["key"], s["cause"]) for s in found] == [
        ("taxes", "tax", day, "corrected") for day in DAYS[1:]
    ]
    assert "Did you mean 'taxes'?" in cli("stale taxs").err


def test_a_range_ends_at_a_key_that_is_not_stale():
    assert ranges({*"abceghjl"}, "abcdefghijkl") == "a to c, e, g to h and 2 more"
    assert ranges({""}, []) == ""


def test_restate_runs_only_what_is_stale_in_order(cli, correct, calls, home):
    correct()
    done = cli("restate books:taxes books:books --json")
    assert (done.code, calls()) == (0, [f"balance {day}" for day in DAYS[1:]])
    assert (len(done.json["results"]), done.json["left"]) == (8, [])
    assert home.load("taxes/tax", DAYS[-1]) == 208
    code, out, said = cli("restate books:books")
    assert (code, out, said.strip()) == (0, "", "Nothing is stale in books:books.")


def test_it_names_the_plan_that_has_to_go_first(cli, correct):
    correct()
    done = cli("restate books:taxes")
    assert done.code == 75
    assert f"waiting it needs books/balance [{DAYS[1]}]: the plan books has to" in words(done.out)
    done = cli("restate books:books")
    assert (done.code, done.hint("Stale elsewhere, 4 values")) == (0, ["stale"])


def test_a_failure_leaves_what_reads_it_and_the_same_command_carries_on(cli, correct, project):
    correct()
    (project / f"fail-{DAYS[2]}").touch()
    done = cli("restate books:books books:taxes")
    assert done.code == 1 and 'raise ConnectionError("the bank refused")' in done.err
    assert "2 values brought up to date, 6 left stale" in done.out
    assert f"books/balance {DAYS[2]} 1 failed ConnectionError" in words(done.out)
    assert f"taxes/tax {DAYS[2]} to {DAYS[-1]} 3 waiting it needs" in words(done.out)
    (project / f"fail-{DAYS[2]}").unlink()
    assert (cli(done.hint("Then")).code, cli("stale --json").json) == (0, [])


def test_an_interrupted_restatement_keeps_what_had_finished(cli, correct, project, calls):
    correct()
    (project / f"interrupt-{DAYS[3]}").touch()
    assert cli("restate books:books").code == 130
    (project / f"interrupt-{DAYS[3]}").unlink()
    calls()
    assert (cli("restate books:books").code, calls()) == (0, [f"balance {d}" for d in DAYS[3:]])


def test_approvals_and_effects_are_counted_first_and_then_asked_about(cli, correct, calls, home):
    cli(cli(f"run books:pay {DAYS[1]}").hint("Approve"))
    cli(f"run books:pay {DAYS[1]}")
    correct()
    before = list(home.catalog.rows("SELECT * FROM passes"))
    forecast = cli("restate books:books books:pay --dry-run")
    assert (forecast.code, calls(), home.catalog.rows("SELECT * FROM passes")) == (0, [], before)
    assert "up to 7 steps in 5 keys" in forecast.out
    assert "1 approval could be asked again, and 1 effect could be disputed" in forecast.out

    asked = cli("restate books:books books:pay")
    assert asked.code == 75 and f"pay/ok {DAYS[1]} 1 paused Pay it?" in words(asked.out)
    cli(asked.hint("Approve"))
    disputed = cli(asked.hint("Then"))
    cli(disputed.hint("Keep what was sent"))
    assert (disputed.code, cli(disputed.hint("Then")).code) == (75, 0)
    assert not [call for call in calls() if call.startswith("send")]


def test_an_edit_counts_only_with_code(cli, correct, books, home):
    books.write_text(books.read_text().replace("balance * 2", "balance * 30"))
    assert cli("stale books:taxes --json").json == []
    listed = cli("stale books:taxes --code")
    assert f"{DAYS[0]} to {DAYS[-1]} 5 code its code has changed" in words(listed.out)
    assert cli("restate books:taxes --code --dry-run --json").json["steps"] == 5
    assert cli(listed.hint("Bring up to date")).code == 0
    assert home.load("taxes/tax", DAYS[-1]) == 150


def test_no_command_shows_a_stale_value_as_simply_done(cli, correct):
    correct()
    why = f"books/amount [{DAYS[1]}] has changed"
    for plan in ("taxes", "books:taxes"):
        assert "! stale" in cli("status", plan, DAYS[2]).out.splitlines()[0]
    (step,) = cli("status taxes --json", DAYS[2]).json["steps"]
    assert (step["state"], step["reason"]) == ("stale", why)
    assert cli("why books:taxes", DAYS[2]).hint("Bring up to date") == ["restate", "books:taxes"]
    assert [key["stale"] for key in cli("status taxes --json").json] == [False] + [True] * 4
    assert [name["stale"] for name in cli("ls --json").json] == [0, 4, 4]
    assert "stale" in cli("ls").out and "stale" not in cli("ls books/amount").out
    assert f"corrected, since {why}" in cli("show taxes/tax").out
    assert cli("show taxes/tax --raw") == (0, "10\n", f"This value is stale, since {why}.\n")
    assert cli("show taxes/tax --json", DAYS[0]).json["stale"] is None
    checked = cli("check books:taxes")
    assert checked.code == 1
    assert f"is up to date it is stale, since {why}. Run `lazy-dagster restate`" in words(
        checked.out
    )


@pytest.mark.slow
def test_the_workspace_gives_its_registry_and_resources(cli, project, calls):
    (project / "workspace.yaml").write_text("load_from:\n  - python_file: deployed.py\n")
    (project / "deployed.py").write_text(DEPLOYED)
    for plan in ("books", "fees"):
        cli(f"run {plan} --from {DAYS[0]} --to {DAYS[-1]}")
    with Registry("elsewhere") as registry:
        read = Source("fees/fee", DAYS[-1], registry.head("fees/fee", DAYS[-1]).hash)
        with registry.catalog.write() as tx:
            registry.commit(tx, registry.stage(0), "ordinary", DAYS[-1], sources=[read])
        (project / f"amount-{DAYS[1]}").write_text("100")
        cli(f"run books {DAYS[1]} --select amount")
        calls()
        assert (cli("restate --dry-run --json").json["steps"], calls()) == (8, [])
        done = cli("restate")
        assert (calls().count("bank started"), registry.load("fees/fee", DAYS[-1])) == (1, 111)
    assert done.code == 75 and "1 elsewhere no plan makes it" in words(done.out)


def test_without_a_workspace_restate_needs_a_plan(cli, correct):
    refused = cli("restate")
    assert refused.code == 1 and "Name one as module:plan" in refused.err
