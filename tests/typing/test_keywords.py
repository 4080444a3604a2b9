"""The keywords that a type checker is told of are those that the code takes."""

import inspect

import pytest

from lazy_dagster import Agent, Plan, RegistryIOManager, RegistryResource, Step, build_definitions
from lazy_dagster.agents import agent
from lazy_dagster.orchestration import decision_config, inbox, retention
from lazy_dagster.plan import nodes
from lazy_dagster.testing import MockAgent


@pytest.mark.parametrize(
    ("declared", "takes", "others"),
    [
        (nodes._Settings, Step, {"target", "name"}),
        (agent.Changes, Agent, {"output"}),
        (inbox._Options, build_definitions, {"plans", "partitions_def"}),
    ],
)
def test_declared_keywords_are_the_real_ones(declared, takes, others):
    assert declared.__optional_keys__ == inspect.signature(takes).parameters.keys() - others


def test_declared_retention_rules_are_the_real_ones():
    assert retention._Rules.__optional_keys__ == retention.Retention.model_fields.keys()


@pytest.mark.parametrize(
    "call",
    [
        RegistryResource,
        RegistryIOManager,
        lambda **wrong: decision_config(Plan("p", Agent("model")), "id", "approve", **wrong),
        lambda **wrong: MockAgent(["Hi"], **wrong),
        Agent("model").replace,
    ],
)
def test_misspelt_keyword_is_refused_when_it_runs(call):
    with pytest.raises((TypeError, ValueError), match="locaton"):
        call(locaton="/data")


def test_step_can_be_subscripted_when_it_runs(registry):
    def one() -> int:
        return 1

    assert Plan("p", Step[int](one)).run(registry=registry).value == 1
