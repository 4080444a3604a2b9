"""Fingerprints and stored hashes that hold something of ours. Both versions import this file."""

import functools
import importlib
import inspect
import tempfile
from datetime import date, timedelta
from typing import Annotated

import pandas as pd
from pydantic import BaseModel

import lazy_dagster as ld
from lazy_dagster import (
    Agent,
    ArtifactRef,
    Context,
    Cost,
    Plan,
    Registry,
    Step,
    Tool,
    agents,
    checks,
    inbox,
    patterns,
    recipes,
    runtime,
    testing,
)
from lazy_dagster.patterns import local
from lazy_dagster.plan.fingerprint import fingerprint
from lazy_dagster.testing import evals, fake_api

MODEL = "claude-sonnet-5-6"
MODULES = """
    lazy_dagster .agents .checks .cli .codecs .inbox .orchestration .orchestration.component
    .orchestration.dbt .orchestration.event_log .orchestration.inbox .patterns .patterns.local .plan
    .plan.fingerprint .plan.mermaid .recipes .registry .runtime .testing .testing.agents
    .testing.codecs .testing.evals .testing.fake_api .testing.replies
"""


def everything():
    return {
        "names": {path: of_name(path) for path in _public_names()},
        "steps": of_steps(),
        "values": of_values(),
    }


def _public_names():
    """Each documented module, what it offers, and the documented methods of its classes."""
    seen = set()
    for name in MODULES.split():
        module = importlib.import_module(name, "lazy_dagster")
        yield module.__name__
        own = [
            name
            for name, member in vars(module).items()
            if getattr(member, "__module__", None) == module.__name__ and member.__doc__
        ]
        for name in getattr(module, "__all__", own):
            if name[0] == "_" or id(member := getattr(module, name)) in seen:
                continue
            seen.add(id(member))
            yield f"{module.__name__}:{name}"
            for method, fn in inspect.getmembers_static(member, inspect.isfunction):
                ours = inspect.isclass(member) and fn.__module__.startswith("lazy_dagster")
                if ours and fn.__doc__ and method[0] != "_" and id(fn) not in seen:
                    seen.add(id(fn))
                    yield f"{module.__name__}:{name}.{method}"


def find(path):
    module, _, name = path.partition(":")
    return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))


def of_name(path):
    """The fingerprint of a step that captures it and, for a model, of agents that answer with it.

    A model's docstring and field descriptions are in its schema, which is part of the prompt.
    """
    found = find(path)
    is_model = inspect.isclass(found) and issubclass(found, BaseModel)
    if is_model and not found.__module__.startswith("lazy_dagster.orchestration"):
        return fingerprint(_capturing(found, found.model_json_schema()))
    return fingerprint(_capturing(found))


def _capturing(*values):
    return lambda: values


class Quote(BaseModel):
    cost: Cost
    table: ArtifactRef[pd.DataFrame] | None = None


class Late(ld.NotPerformed):
    pass


class Careful(agents.Policy):
    limit = 3


def rates(ctx: Context) -> pd.DataFrame:
    raise ld.PlanPaused("not yet", ld.Poll(5))


def total(rates: ArtifactRef[pd.DataFrame], ctx: "ld.Context | None" = None) -> Quote:
    raise Late


def imports_in_its_body() -> str:
    import lazy_dagster.runtime
    from lazy_dagster.runtime import pending

    return str([pending, lazy_dagster.runtime.due, runtime.settle, ld.Stop])


def lookup(name: str, ctx: Context, progress: agents.Progress, quote: Quote) -> str:
    """Look something up."""
    return name


def search(query: str) -> list[patterns.Evidence]:
    """Find evidence."""
    return []


def count(items: Annotated[list[int], Cost()]) -> int:
    return len(items)


def numbers() -> list[int]:
    return [1]


def act(finding: patterns.Finding) -> str:
    return finding.conclusion


def decide(answers: dict[str, str]) -> str:
    return answers["size"]


def reply(message: inbox.Message) -> str:
    return message.subject


def always(*_):
    return True


def _plans(vault):
    """Every kind of node, and every plan that the package builds for its users."""
    agent = Agent(MODEL, "Help.", tools=[lookup])
    seeker = Agent(MODEL, "Seek.", tools=[search], output=patterns.Finding, name="seeker")
    team = {"one": seeker, "two": seeker}
    roles = {"planner": agent, "executor": agent, "evaluator": agent}
    ready = [
        checks.not_null("a"),
        checks.unique("a", blocking=False),
        checks.in_range("a", 0, 1),
        checks.accepted_values("a", [1, 2]),
        checks.row_count(2),
        checks.fresh("a", timedelta(days=1)),
        checks.no_schema_drift(),
        checks.max_change(0.1, "a"),
        checks.matches(agents.Verdict),
    ]
    rules = (
        patterns.InForce(jurisdiction="CH", on=date(2015, 1, 15)),
        patterns.OneOf(["yes", "no"]),
        patterns.Portfolio(sources=2),
        patterns.Patience(),
        patterns.Phases({"broad": always}),
    )
    expectations = (
        evals.exact_match("a"),
        evals.contains("a"),
        evals.not_contains("b"),
        evals.min_length(1),
        evals.max_length(9),
        evals.judge(agent, "polite"),
    )
    sources = {
        "a": ld.from_artifact("fx/rates", window=2),
        "b": ld.from_asset("raw/rates"),
        "c": ld.from_resource("bank"),
        "d": ld.from_start,
        "e": ld.from_step("rates"),
    }

    def gather(a: list[int], b: int, c: object, d: int, e: pd.DataFrame) -> int:
        return b

    def spend(before: Cost) -> Cost:
        return before

    inner = Plan("inner", numbers, Step(count, effect=ld.AtLeastOnce("count")), retry=ld.Retry(2))
    yield inner
    yield Plan(
        "nodes",
        Step(rates, checks=ready, retry=ld.Retry(on=ld.NotPerformed), timeout=3, version=2),
        ld.Parallel(total, Step(ld.Sql("select $n as n from rates", n=1), name="query")),
        Step(gather, inputs=sources, pure=True),
        ld.Approval("gate", form=agents.Verdict, quorum=2, on_reject=imports_in_its_body),
        ld.Route("gate", {True: inner}, by="passed", default=Step(numbers, "none")),
        ld.Fallback(Step(numbers, "first"), Step(numbers, "second")),
        ld.Map(Step(count, "each", effect=ld.AtMostOnce()), over=[[1], [2]], key=str),
        ld.Loop(
            Step(spend, inputs={"before": ld.from_previous_round("spend", Cost(1))}),
            until=lambda cost: True,
        ),
        input=int,
    )
    yield Plan(
        "agents",
        Agent(
            agents.Model(MODEL, price=agents.Price(1, 2)),
            "Do it.",
            tools=[
                Tool.wrap(lookup, effect=ld.AtMostOnce(), approval=True),
                Tool.from_schema("raw", "Raw.", {"type": "object"}, always, catch=(ld.CodecError,)),
                seeker,
                inner,
            ],
            output=Quote,
            verify=agent,
            policy=Careful(),
            memory=agents.Memory("notes"),
            budget=agents.Budget(per_key=1),
            fallback="claude-haiku-5-5",
        ),
        Step(Agent(MODEL, output=Cost), "costs", checks=[evals.expect(*expectations)]),
        Step(testing.MockAgent(["Yes.", testing.call("lookup"), 3]), "mock"),
        Step(patterns.governed(seeker, *rules, entitlements=["legal"])),
    )
    yield Plan("evals", evals.EvalSuite(evals.Case("hi", *expectations)).step(agent))
    yield testing.replace(inner, numbers=[2])
    yield recipes.CritiqueAndRewrite("critique", writer=agent, critic=agent)
    yield recipes.Orchestrator("orchestrator", lead=agent, worker=agent)
    yield recipes.PlanExecuteEvaluate("evaluate", **roles)
    yield recipes.PlanThenLoop("loop", **roles, world=always)
    yield recipes.Router("router", triage=agent, specialists=team)
    yield recipes.Supervisor("supervisor", supervisor=agent, workers=team)
    tiers = {"low": patterns.Tier(checks=[always])}
    yield patterns.BurdenOfProof("burden", proposer=seeker, risk=str, tiers=tiers, execute=act)
    yield patterns.VerifiedContinuation("chosen", trunk="case", candidates=team)
    yield patterns.VerifiedContinuation("accepted", trunk="case", candidates=team, accept=always)
    yield patterns.ResolveContradictions("resolve", agent=seeker)
    questions = {"size": ["small", "large"]}
    yield patterns.AskWhatMatters("ask", agent=seeker, questions=questions, decide=decide)
    yield patterns.PreserveMinority("minority", panel=team, conclusions=["yes", "no"])
    yield patterns.TransferConstraints(
        "transfer", establisher=seeker, workers=team, accept=always, holds=always
    )
    yield Plan(
        "lineage",
        patterns.investigate(seeker),
        patterns.confidential(
            seeker, entitlements=["legal"], conclusions=["yes"], vault=vault, name="secret"
        ),
    )
    policy = inbox.InboxPolicy(receivers=["mx.example"], allow=["@bank.example"])
    yield inbox.Inbox("inbox", reply, mailbox=inbox.Folder("/mail"), policy=policy)


def of_steps():
    with tempfile.TemporaryDirectory() as folder, Registry(folder) as registry:
        found = {}
        for plan in _plans(registry):
            found[f"{plan.name}, captured"] = fingerprint(_capturing(plan))
            for number, call in enumerate(plan.wiring.calls):
                found[f"{plan.name}, call {number}"] = call.fingerprint()
        captured = {
            "registry": registry,
            "method": functools.partial(registry.load, "fx/rates"),
            "handle": registry.put([1]),
            "resource": ld.RegistryResource(location="/data"),
            "io manager": ld.RegistryIOManager(),
            "options": ld.AssetOptions(),
            "conditions": [ld.FileReady("a"), ld.Published("a"), ld.Poll()],
            "errors": {ld.Stop, ld.PlanFailed, runtime.CheckFailed, runtime.DecisionError},
            "raised": [ld.Stop("done"), ld.PlanPaused("wait"), ld.NotPerformed("no")],
            "generics": [Agent[int], ArtifactRef[Cost], agents.Outcome[str], list[Cost | None]],
            "mailboxes": [inbox.Folder("/mail"), inbox.Imap("mail.example", "ada", "PASSWORD")],
            "replies": [fake_api.Fault(500), testing.Reply("Hi"), agents.Withhold()],
            "limits": [agents.Budget(per_key=1), agents.SqlLimits(), agents.Conversation()],
            "local": [local.Panel("task", {"a": "b"}), local.NoAnswer("none")],
        }
        return found | {name: fingerprint(_capturing(value)) for name, value in captured.items()}


def of_values():
    """The codec and the hash of stored values whose types are ours."""
    with tempfile.TemporaryDirectory() as folder, Registry(folder) as registry:
        values = [
            Cost(1, usd=None),
            Quote(cost=Cost(2), table=registry.put(pd.DataFrame({"a": [1]}))),
            ld.CheckResult(True, "fine"),
            ld.Poll(5),
            agents.Verdict(feedback="", passed=True),
            agents.ToolCall(name="lookup", arguments={"a": 1}, result="b"),
            patterns.Finding(conclusion="yes"),
            recipes.Delegation(worker=None),
            evals.Report(1, 1.0),
        ]
        found = {}
        for value in values:
            for label, as_ in (("declared", type(value)), ("listed", list[type(value)])):
                ref = registry.put(value if label == "declared" else [value], as_=as_)
                found[f"{type(value).__name__}, {label}"] = f"{ref.codec} {ref.hash}"
        return found
