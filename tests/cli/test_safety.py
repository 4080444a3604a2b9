"""What holds for every command."""

import re

import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.cli.app import COMMANDS
from lazy_dagster.cli.output import err, lines, out, text
from tests.cli.plans import HOSTILE

NAMES = [name for modules in COMMANDS.values() for names in modules.values() for name in names]


@pytest.mark.parametrize(
    "command",
    [
        *("ls", "show a", "sql 1", "snapshot s.duckdb", "history a", "diff a", "lineage a", "du"),
        *("status fx k", "status plans:fx k", "why plans:fx k", "check plans:fx", "pending"),
        *("transcript a/b", "approve 1", "reject 1", "reopen fx k", "settle 1 keep", "pin"),
        *("rollback a", "rm a", "unpin a", "gc", "verify", "backup b", "rotate-key"),
    ],
)
def test_only_run_creates_a_registry(cli, project, tmp_path, command):
    ran = cli(command)
    assert ran.code == 1 and ran.err.startswith("error: There is no registry")
    assert not (tmp_path / "home").exists()
    assert [file.name for file in project.iterdir()] == ["plans.py"]


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_is_never_markup_or_a_control_code(cli, project, monkeypatch, terminal):
    for console in (out, err):
        monkeypatch.setattr(console, "_force_terminal", terminal)
        monkeypatch.setattr(console, "_width", 400)
    (project / "fail").touch()
    runs = [cli("run plans:rude -k", HOSTILE), cli("status rude")]
    (project / "fail").unlink()
    runs += [
        cli(command, HOSTILE)
        for command in (
            *("run plans:rude -k", "status rude", "why plans:rude", "pending rude"),
            *(
                "show rude/words",
                "show rude/shout",
                "lineage rude/shout",
                "show nothing --registry",
            ),
            *("check plans:rude -k", "pin rude/words", "rm rude/shout"),
        )
    ]
    runs += [cli("ls"), cli("pending"), cli("sql", "from rude.words"), cli("pending --json")]
    runs.append(cli("reject rude -y", HOSTILE, "--by", HOSTILE))
    for ran in runs:
        shown = re.sub(r"\x1b\[[\d;]*m" if terminal else "^$", "", ran.out + ran.err)
        assert "[bold red]x[/] :smile:" in shown
        assert shown.replace("\n", "").isprintable(), shown


LEAKY = """
import os
from lazy_dagster import Check, CheckResult, Context, Plan, Step

def said():
    return f"{'.' * 488} {os.environ['BANK_TOKEN']} at https://ann:in-the-url@bank.example"

def echo() -> dict[str, str]:
    return {"message": said()}

def agreed(echo: dict[str, str]) -> CheckResult:
    return CheckResult(False, said(), 1, [echo])

def call(ctx: Context) -> int:
    ctx.log.warning(said())
    raise ConnectionError(said()) from ValueError(said())

plan = Plan("leaky", Step(echo, checks=[Check(agreed, blocking=False)]), call)
"""


def test_no_error_or_report_shows_a_secret_and_a_stored_value_stays_exact(
    cli, project, monkeypatch
):
    secret = "zq8_x*Wv<3-long-enough"
    monkeypatch.setenv("BANK_TOKEN", secret)
    monkeypatch.setenv("LAZY_DAGSTER_DEBUG", "1")
    (project / "leaky.py").write_text(LEAKY)
    (project / "broken.py").write_text("import os\nraise KeyError(os.environ['BANK_TOKEN'])")
    commands = [
        *("run leaky.py A", "run leaky.py A B", "status leaky A", "status leaky"),
        *("why leaky.py A --mode resume", "check leaky.py --junit c.xml --markdown c.md"),
        *("run broken.py", "ls fx postgresql://ann:in-the-url@db.example/books"),
    ]
    runs = [cli(command) for command in commands]
    shown = [ran.out + ran.err for ran in runs] + [(project / "c.xml").read_text()]
    for command in commands[:6]:
        document = cli(command, "--json").out
        shown.append(re.sub(r'(?s)"sample": \[.*?\]', "", document))
    shown.append((project / "c.md").read_text().replace("\\", ""))

    assert [each for each in shown if "***" not in each] == []
    assert [each for each in shown if "zq8" in each or "in-the-url" in each] == []
    assert secret in cli("show leaky/echo --raw").out


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.characters()))
def test_any_text_is_shown_printable(value):
    assert text(value).plain.isprintable()
    assert lines(value).plain.count("\n") == value.count("\n")
    assert text(value).plain == value or not value.isprintable()


def test_every_command_has_help_and_is_in_the_manual(cli, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    listing = cli("--help").out
    for name in NAMES:
        assert f" {name} " in listing and f"`{name}" in manual
        assert f"lazy-dagster {name}" in cli(name, "--help").out
