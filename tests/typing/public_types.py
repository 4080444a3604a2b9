"""What a user's type checker sees. `make lint` runs mypy on this file, and nothing runs the file.

Strict mypy reports an `ignore` that is not needed, so each one asserts that its line is refused.
"""

from datetime import timedelta
from functools import partial
from typing import Any, Literal, assert_type

import pandas as pd
from pydantic import BaseModel

from lazy_dagster import (
    Agent,
    ArtifactRef,
    Plan,
    Registry,
    RegistryIOManager,
    RegistryResource,
    Sql,
    Step,
    Tool,
)
from lazy_dagster.checks import fresh, not_null
from lazy_dagster.inbox import Inbox
from lazy_dagster.orchestration import (
    build_gc_definitions,
    build_inbox_definitions,
    decision_config,
)
from lazy_dagster.runtime import inspect_key
from lazy_dagster.testing import MockAgent


class Quote(BaseModel):
    price: float


def count(limit: int) -> int:
    return limit


def maybe() -> Quote | None:
    return None


async def fetch() -> Quote:
    return Quote(price=1)


def stored(registry: Registry) -> ArtifactRef[pd.DataFrame]:
    return registry.put(pd.DataFrame())


async def stored_later(registry: Registry) -> ArtifactRef[str]:
    return registry.put("text", as_=str)


def steps(declared: Step) -> None:
    assert_type(Step(count), Step[int])
    assert_type(Step(count, "total", pure=True, retry=2), Step[int])
    assert_type(Step(partial(count, limit=1)), Step[int])
    assert_type(Step(maybe), Step[Quote | None])
    assert_type(Step(fetch), Step[Quote])
    assert_type(Step(stored), Step[pd.DataFrame])
    assert_type(Step(stored_later), Step[str])
    assert_type(Step(Agent("model")), Step[str])
    assert_type(Step(Agent("model", output=Quote)), Step[Quote])
    assert_type(Step(Sql("select 1")), Step[Any])  # pyarrow has no types.
    assert_type(declared, Step[Any])
    Plan("mixed", Step(count), Step(fetch), maybe)


def agents() -> None:
    assert_type(Agent("model"), Agent[str])
    assert_type(Agent("model", "Count.", output=int, max_turns=3), Agent[int])
    assert_type(Agent("model", output=list[Quote])("task"), list[Quote])
    assert_type(Agent("model", output=Literal["yes", "no"]), Agent[Any])
    assert_type(Agent("model", output=int).replace(instructions="Add."), Agent[int])
    assert_type(Agent("model").replace(output=int), Agent[Any])
    assert_type(MockAgent([1]), MockAgent[Any])


def values(registry: Registry, number: ArtifactRef[int], quote: ArtifactRef[Quote]) -> None:
    assert_type(registry.put([1], as_=list[int]), ArtifactRef[list[int]])
    assert_type(registry.put(1), ArtifactRef[Any])
    assert_type(registry.get(quote, as_=Quote), Quote)
    assert_type(registry.get("hash", pd.DataFrame, columns=["a"]), pd.DataFrame)
    assert_type(registry.get(number), int)
    assert_type(registry.get(quote), Any)  # Without `as_` it is a dict.
    assert_type(registry.get(registry.ref("hash")), Any)
    assert_type(registry.get("hash", as_=Literal["a"]), Any)
    assert_type(registry.load("fx/quote", "2015-01-15", as_=Quote), Quote)
    assert_type(registry.load("fx/quote"), Any)
    assert_type(registry.load_many("fx/quote", as_=dict[str, Quote]), dict[str, Quote])
    assert_type(registry.load_many("fx/rates", as_=pd.DataFrame), pd.DataFrame)
    assert_type(registry.gather({"a": quote}, list[Quote]), list[Quote])


def results(plan: Plan) -> None:
    step = Step(count)
    assert_type(plan.run("2015-01-15")[step], int)
    assert_type(plan.run("2015-01-15")["count"], Any)
    assert_type(plan.replay("2015-01-15", replace={})[step], int)


async def misspelt_run_options(registry: Registry, plan: Plan, inbox: Inbox) -> None:
    await plan.arun(mod="fresh")  # type: ignore[call-arg]
    plan.run_many([], resource={})  # type: ignore[call-arg]
    plan.replay(replace={}, pas=1)  # type: ignore[call-arg]
    inspect_key(plan, registry, partition=[])  # type: ignore[call-arg]
    inbox.drain(resource={})  # type: ignore[call-arg]


def misspelt_keywords(registry: Registry, plan: Plan, inbox: Inbox) -> None:
    Step(count, retries=2)  # type: ignore[call-overload]
    Agent("model", max_turn=3)  # type: ignore[call-overload]
    Agent("model").replace(instruction="Add.")  # type: ignore[call-overload]
    MockAgent(["Hi"], tool=[count])  # type: ignore[call-arg]
    Tool.wrap(count, aproval=True)  # type: ignore[call-arg]
    registry.load("fx/quote", partiton="2015-01-15")  # type: ignore[call-overload]
    not_null("rate", blockng=False)  # type: ignore[call-arg]
    fresh("day", timedelta(1), nam="recent")  # type: ignore[call-arg]
    decision_config(plan, "id", "approve", coment="fine")  # type: ignore[call-arg]
    build_gc_definitions(keep_day=3)  # type: ignore[call-arg]
    build_inbox_definitions(inbox, regsitry=registry)  # type: ignore[call-arg]
    RegistryResource(locaton="/data")  # type: ignore[call-arg]
    RegistryIOManager(locaton="/data")  # type: ignore[call-arg]
