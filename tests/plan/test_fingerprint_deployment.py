"""The project's folder and a rotated secret do not count. A setting does."""

import random

import pytest

from lazy_dagster.plan import deeds
from lazy_dagster.plan.fingerprint import fingerprint

FLOW = """
import os, pathlib, urllib.parse, pandas as pd, pydantic
from lazy_dagster import Agent
HERE = os.path.dirname(__file__)
K = {}
def step(): return K
"""
PATHS = [
    "os.path.join(HERE, 'NAME')",
    "f'sqlite:///{HERE}/NAME.db'",
    "os.fsencode(HERE + '/NAME')",
    "pathlib.Path(HERE).parents[1] / 'NAME'",
    "pd.DataFrame({'file': [HERE + '/NAME']})",
]
SECRETS = [
    "os.environ['BANK_TOKEN']",
    "{'Authorization': 'Bearer ' + os.environ['BANK_TOKEN']}",
    "os.environ['BANK_TOKEN'].encode()",
    "'https://bank.example/?t=' + urllib.parse.quote(os.environ['BANK_TOKEN'], safe='')",
    "os.environ['STRIPE_KEY']",
    "os.environ['DATABASE_URL']",
    "{'password': os.environ['DB_PASSWORD'], 'user': 'postgres'}",
    "pydantic.SecretStr(os.environ['BANK_TOKEN'][::-1])",
]
WRAPPERS = ["[{}, 1]", "({}, [])", "{{'k': {}}}", "(lambda v: lambda: v)({})", "['m' * 70, {}]"]


@pytest.fixture
def deploy(install, monkeypatch):
    """The module, in another folder and with other secrets for each number."""

    def deploy(number, value, **environment):
        secrets = {
            "BANK_TOKEN": f"t/{number}+" * (3 + number),
            "STRIPE_KEY": f"sk_live_4eC39HqLyjWDarj{number}",
            "DATABASE_URL": f"postgresql://app:hunter{number}@db.example/books",
            "DB_PASSWORD": "postgres" if number % 2 else "swordfish",
        }
        for name, text in (secrets | environment).items():
            monkeypatch.setenv(name, text)
        return install(f"{'release' * number}/src", {"shop/flow.py": FLOW.format(value)})

    return deploy


@pytest.mark.parametrize("value", PATHS)
def test_a_path_counts_from_the_projects_folder_on(deploy, value):
    first, moved = (fingerprint(deploy(number, value).step) for number in (1, 2))
    assert first == moved != fingerprint(deploy(3, value.replace("NAME", "other")).step)


def test_the_folder_of_a_tool_does_not_count_for_its_agent(deploy):
    def of_agent(number):
        flow = deploy(number, PATHS[0])
        flow.step.__doc__ = "Gives the path."
        return fingerprint(flow.Agent("claude-haiku-5-5", tools=[flow.step]))

    assert of_agent(1) == of_agent(2)


@pytest.mark.parametrize("value", SECRETS)
def test_a_rotated_secret_does_not_count(deploy, value):
    assert fingerprint(deploy(1, value).step) == fingerprint(deploy(2, value).step)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("REGION", "eu-west-1", "us-east-1"),
        ("GROUP_KEY", "customer_id", "account_id"),
        ("S3_KEY", "exports/20150115T000000/a.csv", "exports/20150116T000000/a.csv"),
        ("TOKEN_SYMBOL", "USDC-1", "USDT-1"),
        ("SHEET_KEY", "1BxiMVs0XRA5nFMdKvBdBZjgm", "1CxiMVs0XRA5nFMdKvBdBZjgm"),
        ("EOS_TOKEN", "<|endoftext|>", "<|im_end|>"),
        ("REPORT_URL", "https://a.example/?key=customer_id", "https://a.example/?key=account_id"),
        ("MAX_TOKENS", "100000", "200000"),
        ("DATABASE_URL", "postgresql://a:hunter2@test/db", "postgresql://a:hunter2@live/db"),
    ],
)
def test_a_setting_from_the_environment_counts(deploy, name, old, new):
    value = f"os.environ[{name!r}]"
    before = fingerprint(deploy(1, value, **{name: old}).step)
    assert before != fingerprint(deploy(2, value, **{name: new}).step)


def test_a_change_to_another_secret_is_an_edit_and_another_deed(deploy):
    hooks = {f"{team}_WEBHOOK": f"https://chat.example/{team}4eC39HqL" for team in ("OPS", "SALES")}
    found = []
    for name in hooks:
        flow = deploy(1, f"(lambda to: lambda: to)(os.environ[{name!r}])", **hooks)
        found += fingerprint(flow.step), deeds.describe(flow.K, ())
    assert len(set(found)) == 4
    assert "4eC39HqL" not in str(found)


@pytest.mark.parametrize("form", ["{!r}", "['{}', 1]", "'select * from {}'", "dict(password={!r})"])
def test_an_edit_to_a_constant_that_equals_a_secret_counts(deploy, form):
    secrets = {"A_PASSWORD": "trades_2014", "B_PASSWORD": "trades_2015"}
    texts = [*secrets.values(), "trades_2016"]
    assert len({fingerprint(deploy(1, form.format(t), **secrets).step) for t in texts}) == 3


@pytest.mark.parametrize("path", [PATHS[0], PATHS[3]])
def test_a_librarys_function_with_a_path_counts_from_the_projects_folder_on(deploy, path):
    value = f"__import__('functools').partial(pd.read_csv, {path})"
    first, moved = (fingerprint(deploy(number, value).K) for number in (1, 2))
    assert first == moved != fingerprint(deploy(3, value.replace("NAME", "other")).K)


def test_a_word_that_is_also_a_password_counts_as_it_does_without(deploy):
    value = "['postgres', 'postgres://db', 'Ask postgres.']"
    assert fingerprint(deploy(1, value).step) == fingerprint(deploy(2, value).step)


def test_an_effect_is_the_same_deed_in_every_deployment(deploy):
    value = "(lambda a, b: lambda: (a, b))(HERE + '/out', os.environ['DATABASE_URL'])"
    first, moved = (deeds.describe(deploy(number, value).K, ()) for number in (1, 2))
    assert first == moved != deeds.describe(deploy(3, value.replace("out", "in")).K, ())


@pytest.mark.parametrize("seed", range(20))
def test_at_any_depth_an_edit_counts_and_the_deployment_does_not(deploy, seed):
    rng = random.Random(seed)
    members = ", ".join([*PATHS[:4], SECRETS[0], SECRETS[4], repr("x" * rng.randrange(120))])
    value = f"{{{members}}}" if seed % 2 else f"[{rng.choice(PATHS)}, {rng.choice(SECRETS)}]"
    for wrapper in rng.choices(WRAPPERS, k=rng.randrange(4)):
        value = wrapper.format(value)
    first, moved = (fingerprint(deploy(number, value).step) for number in (1, 9))
    assert first == moved != fingerprint(deploy(3, value.replace("NAME", "other")).step)
