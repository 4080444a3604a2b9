"""A feature whose extra is missing says so as it is declared, and says how to install it."""

import re
import subprocess
import sys

import pytest

from lazy_dagster import Plan, Registry, _extras
from lazy_dagster.agents import Agent, Model, Price, mcp_tools
from lazy_dagster.orchestration.dbt import build_dbt_definitions
from lazy_dagster.patterns.local import LocalModel
from lazy_dagster.registry import generate_key
from lazy_dagster.testing.agents import MockAgent
from lazy_dagster.testing.fake_api import FakeAPI
from tests.test_docs import PAGES, ROOT

SONNET = "claude-sonnet-5-6"


@pytest.mark.parametrize(
    ("module", "extra", "declare"),
    [
        ("anthropic", "agents", lambda: Plan("p", Agent(SONNET, input=None))),
        ("anthropic", "agents", lambda: MockAgent(["a"], fallback=SONNET)),
        ("anthropic", "agents", lambda: FakeAPI().client()),
        ("genai_prices", "agents", lambda: Agent(SONNET)),
        ("mcp", "mcp", lambda: mcp_tools(object())),
        ("torch", "local", lambda: LocalModel("weights")),
        ("dagster_dbt", "dbt", lambda: build_dbt_definitions(ROOT / "dbt_project")),
        ("dbt.adapters.duckdb", "dbt", lambda: build_dbt_definitions(ROOT / "dbt_project")),
        ("cryptography", "encryption", lambda: Registry(key=generate_key())),
        ("psycopg", "postgres,s3", lambda: Registry("postgresql:///plans")),
    ],
)
def test_a_missing_extra_is_named_before_anything_runs(monkeypatch, module, extra, declare):
    monkeypatch.setattr(_extras, "_deferred", False)  # As it is outside pytest.
    monkeypatch.setitem(sys.modules, module, None)
    advice = f'not installed. In your clone of lazy-dagster, run: pip install ".[{extra}]"'
    with pytest.raises(Exception, match=re.escape(f"{module} is {advice}")):
        declare()


def test_what_does_not_need_an_extra_does_not_ask_for_it(monkeypatch, registry):
    monkeypatch.setattr(_extras, "_deferred", False)
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert Agent(Model(SONNET, price=Price(1, 5))).models[0].price == Price(1, 5)
    monkeypatch.setitem(sys.modules, "anthropic", None)
    assert MockAgent(["yes"]).run("Well?", registry=registry).value == "yes"


WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(anthropic=None, genai_prices=None, torch=None)
from lazy_dagster import Plan
from lazy_dagster.agents import Agent
from lazy_dagster.patterns.local import LocalModel

local = LocalModel("weights")
plan = Plan("p", Agent("{SONNET}", name="ask"), input=str)
"""
ON_STAND_INS = """
import pytest
from lazy_dagster.testing.agents import MockAgent
from lazy_dagster.testing.steps import replace
from plans import local, plan

def test_a_stand_in_runs(registry):
    assert replace(plan, ask=MockAgent(["yes"])).run(input="?", registry=registry).value == "yes"

def test_the_real_one_names_its_extra(registry):
    with pytest.raises(Exception, match="needs the `agents` extra"):
        plan.run(input="?", registry=registry)
    with pytest.raises(ImportError, match="needs the `local` extra"):
        local.load()
"""


def test_a_plan_is_tested_and_its_status_read_without_its_extras(tmp_path, registry):
    (tmp_path / "plans.py").write_text(WITHOUT_EXTRAS)
    (tmp_path / "test_plans.py").write_text(ON_STAND_INS)
    Plan("p", MockAgent(["yes"], name="ask"), input=str).run(input="?", registry=registry)

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "2 passed" in python("-m", "pytest", "-q", "--basetemp=scratch").stdout
    cli = ("-c", "from lazy_dagster.cli import main; main()")
    assert (
        "110 tokens" in python(*cli, "status", "plans:plan", "--registry", registry.location).stdout
    )
    assert "ask" in python(*cli, "graph", "plans:plan").stdout
    assert "needs the `local` extra" in python(*cli, "run", "plans:plan").stderr


def test_nothing_sends_a_reader_to_a_package_index():
    sources = [*(ROOT / "lazy_dagster").rglob("*.py"), *(ROOT / "lazy_dagster").rglob("*.tmpl")]
    by_name = re.compile(r"""(?i)(install|add) ['"]?lazy[-_]dagster(?![^\n]*@ git)""")
    files = [*sources, *map(ROOT.joinpath, PAGES)]
    assert [file for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []
