"""Which steps get the check that turns amber while they wait."""

import sys
from functools import cache, partial
from types import ModuleType

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Context, Plan, PlanPaused, Step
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


def is_watched(target, **settings):
    (assets,) = build_assets(Plan("p", Step(target, name="s", **settings)))
    return "not_waiting" in {key.name for key in assets.check_keys}


@pytest.mark.parametrize("target", [partial(apply, hold), Caller(hold), by_table, by_resource])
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
