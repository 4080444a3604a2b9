"""A feature whose extra is missing says so as it is declared, and says how to install it."""

import re
import sys

import pytest

from lazy_dagster import Plan, Registry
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
    monkeypatch.setitem(sys.modules, module, None)
    advice = f'not installed. In your clone of lazy-dagster, run: pip install ".[{extra}]"'
    with pytest.raises(Exception, match=re.escape(f"{module} is {advice}")):
        declare()


def test_what_does_not_need_an_extra_does_not_ask_for_it(monkeypatch, registry):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert Agent(Model(SONNET, price=Price(1, 5))).models[0].price == Price(1, 5)
    monkeypatch.setitem(sys.modules, "anthropic", None)
    assert MockAgent(["yes"]).run("Well?", registry=registry).value == "yes"


def test_nothing_sends_a_reader_to_a_package_index():
    sources = [*(ROOT / "lazy_dagster").rglob("*.py"), *(ROOT / "lazy_dagster").rglob("*.tmpl")]
    by_name = re.compile(r"""(?i)(install|add) ['"]?lazy[-_]dagster(?![^\n]*@ git)""")
    files = [*sources, *map(ROOT.joinpath, PAGES)]
    assert [file for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []
