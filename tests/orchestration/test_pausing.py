"""Which steps get the check that turns amber while they wait."""

import sys
from functools import cache, partial
from types import ModuleType

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Approval, AtMostOnce, Context, Plan, PlanPaused, Step
from lazy_dagster.checks import not_null
from lazy_dagster.orchestration import build_assets


class NotYet(PlanPaused):
    pass


def hold():
    raise NotYet("later")


class Desk(dg.ConfigurableResource):
    @staticmethod
    def ask():
        hold()


class Caller:
    def __init__(self, function):
        self.function = function

    def __call__(self) -> int:
        return self.function()


HANDLERS = {"late": cache(hold)}


def apply(function, ctx: Context) -> int:
    return function()


def by_table() -> int:
    return HANDLERS["late"]()


def by_resource(desk: Desk) -> int:
    return desk.ask()


class Feed:
    def __fingerprint__(self):
        return "feed"

    def read(self):
        hold()


FEED = Feed()


def by_client() -> int:
    return FEED.read()


def by_import() -> int:
    from lazy_dagster import PlanPaused as Later

    raise Later("later")


def one() -> int:
    return 1


def by_inner_approval(ctx: Context) -> int:
    return ctx.run(Plan("inner", one, Approval("sign_off")))


def by_inner_effect(ctx: Context) -> int:
    return ctx.run(Step(one, effect=AtMostOnce()))


def is_watched(target, **settings):
    (assets,) = build_assets(Plan("p", Step(target, name="s", **settings)))
    return "not_waiting" in {key.name for key in assets.check_keys}


@pytest.mark.parametrize(
    "target",
    [
        *(partial(apply, hold), Caller(hold), by_table, by_resource, by_client, by_import),
        *(by_inner_approval, by_inner_effect),
    ],
)
def test_a_pause_is_found_however_the_step_comes_to_it(target):
    assert is_watched(target)


def test_a_pause_is_found_in_an_installed_library(monkeypatch):
    library = ModuleType("feeds")
    library.__file__ = "/site-packages/feeds.py"
    monkeypatch.setitem(sys.modules, "feeds", library)
    source = (
        "from lazy_dagster import PlanPaused\n"
        "def _wait(): raise PlanPaused('later')\n"
        "def fetch() -> int: return _wait()"
    )
    exec(source, vars(library))

    assert is_watched(library.fetch)


def test_a_step_that_cannot_wait_costs_no_check():
    def table(ctx: Context) -> pd.DataFrame:
        return pd.DataFrame({"day": [ctx.key]})

    assert not is_watched(table, checks=[not_null("day")])
    assert not is_watched(Caller(int))


def test_what_steps_share_is_searched_once_and_counts_for_each():
    looks = []

    class Table:
        def __fingerprint__(self):
            looks.append(self)
            return "table"

    table = Table()

    def step(name, helper):
        def read() -> int:
            return helper(table)

        return Step(read, name)

    plan = Plan("p", step("a", id), step("b", hold), step("c", id), step("d", hold))
    assert len(plan.wiring.assets) == 4
    looks.clear()
    (assets,) = build_assets(plan)
    assert {key.asset_key.path[-1] for key in assets.check_keys} == {"b", "d"}
    assert len(looks) == 2, "once for waits and once for stops, however many steps there are"
