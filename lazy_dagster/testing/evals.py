"""Eval suites: inputs with expectations on the answers, run under pytest or as an asset check."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from lazy_dagster.agents import Agent, DeadEnd
from lazy_dagster.agents.review import objection
from lazy_dagster.plan import Check, CheckResult, Step
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Context, Plan

Expectation = Callable[[Any], Any] | Agent[Any]
"""A function of the answer that returns True or None to pass, or else False or a reason."""


def exact_match(expected: Any) -> Expectation:
    """The answer equals `expected`."""
    return lambda answer: answer == expected or f"it is not {expected!r}"


def contains(text: str) -> Expectation:
    """The answer, or its JSON, has `text` in it, in any case."""
    return lambda answer: text.casefold() in _text(answer).casefold() or f"it lacks {text!r}"


def not_contains(text: str) -> Expectation:
    """The answer, or its JSON, does not have `text` in it, in any case."""
    return lambda answer: text.casefold() not in _text(answer).casefold() or f"it has {text!r}"


def min_length(chars: int) -> Expectation:
    """The answer, or its JSON, has at least this many characters."""
    return lambda answer: len(_text(answer)) >= chars or f"it is under {chars} characters"


def max_length(chars: int) -> Expectation:
    """The answer, or its JSON, has at most this many characters."""
    return lambda answer: len(_text(answer)) <= chars or f"it is over {chars} characters"


def judge(agent: Agent[Any], criterion: str) -> Expectation:
    """Another agent finds that the answer meets `criterion`."""
    instructions = f"{agent.instructions}\n\nPass the answer only if: {criterion}".strip()
    return agent.replace(instructions=instructions).as_judge()


@dataclass(frozen=True, init=False)
class Case:
    """An input, and what must hold of the answer."""

    input: Any
    expectations: tuple[Expectation, ...]

    def __init__(self, input: Any, *expectations: Expectation) -> None:
        if not expectations:
            raise ValueError(f"The case {input!r} expects nothing, so it could never fail.")
        vars(self).update(input=input, expectations=expectations)


@dataclass(frozen=True)
class Report:
    """How a suite went. Each failure has the case's number and input, the answer and why."""

    cases: int
    min_pass_rate: float
    failures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def pass_rate(self) -> float:
        """The share of cases that met all their expectations."""
        return (self.cases - len(self.failures)) / self.cases

    @property
    def passed(self) -> bool:
        """Whether enough cases passed."""
        return self.pass_rate >= self.min_pass_rate

    def __str__(self) -> str:
        lines = [
            f"case {f['case']}: {f['input']} -> {f['answer']}: {f['why']}" for f in self.failures
        ]
        return "\n".join([f"{self.cases - len(lines)} of {self.cases} cases passed", *lines])

    def assert_passed(self) -> None:
        """Fail a test with the list of failures."""
        if not self.passed:
            raise AssertionError(str(self))


class EvalSuite:
    """Cases for one agent. It passes if `min_pass_rate` of them do.

    An agent that reaches a dead end fails its case. An outage is no verdict: it fails the run.
    """

    def __init__(self, *cases: Case, min_pass_rate: float = 1.0) -> None:
        if not cases or not 0 <= min_pass_rate <= 1:
            raise ValueError("An EvalSuite needs a case, and a min_pass_rate from 0 to 1.")
        self.cases, self.min_pass_rate = cases, min_pass_rate

    def run(self, agent: Agent[Any], *, registry: Registry | None = None) -> Report:
        """Ask `agent` every case anew."""
        result = Plan("evals", self.step(agent, checked=False)).run(registry=registry)
        if result.status != "done":
            raise AssertionError(f"The suite is {result.status}: {result.pending}")
        report: Report = result[f"{agent.name}_evals"]
        return report

    def step(self, agent: Agent[Any], *, checked: bool = True) -> Step:
        """A step, `<agent>_evals`, whose value is the report and whose check is that it passed."""
        if agent.gates:
            raise ValueError(
                f"{agent.name} has effects or approvals. Evaluate a copy with stand-in tools."
            )
        cases, min_pass_rate = self.cases, self.min_pass_rate

        def evaluate(ctx: Context) -> Report:
            """The agent's answers to a fixed set of cases."""
            failures = (_failure(agent, case, n, ctx) for n, case in enumerate(cases, 1))
            return Report(len(cases), min_pass_rate, [failure for failure in failures if failure])

        checks = [enough_cases_pass] if checked else []
        return Step(evaluate, f"{agent.name}_evals", checks=checks)


def enough_cases_pass(report: Report) -> CheckResult:
    """The suite reached its pass rate."""
    summary = str(report).partition("\n")[0]
    return CheckResult(report.passed, summary, len(report.failures), report.failures[:10])


def expect(*expectations: Expectation, name: str = "expectations", blocking: bool = True) -> Check:
    """A check that holds each key's real answer to these expectations.

    A check has no checkpoints, so a judge runs as a plan of its own. The step pays for it.
    """

    def check(answer: Any, ctx: Context) -> CheckResult:
        faults = _faults(
            expectations,
            answer,
            lambda judge, _: judge.run({"answer": answer}, registry=ctx.registry).value,
        )
        return CheckResult(not faults, "; ".join(faults))

    return Check(check, name, blocking)


def _failure(agent: Agent[Any], case: Case, number: int, ctx: Context) -> dict[str, Any] | None:
    outcome = agent.attempt(ctx, case.input, label=f"case {number}")
    if isinstance(outcome, DeadEnd):
        answer, faults = None, [str(outcome)]
    else:
        answer = outcome.output
        exchange = {"task": case.input, "answer": answer}
        faults = _faults(
            case.expectations,
            answer,
            lambda judge, n: judge.converse(ctx, exchange, label=f"case {number} judge {n}").output,
        )
    shown = {"input": repr(case.input)[:200], "answer": repr(answer)[:200]}
    return {"case": number, **shown, "why": "; ".join(faults)} if faults else None


def _faults(
    expectations: tuple[Expectation, ...], answer: Any, ask: Callable[[Agent[Any], int], Any]
) -> list[str]:
    verdicts = [
        ask(test.as_judge(), n) if isinstance(test, Agent) else test(answer)
        for n, test in enumerate(expectations, 1)
    ]
    return [fault for fault in map(objection, verdicts) if fault]


def _text(answer: Any) -> str:
    return answer if isinstance(answer, str) else to_json(answer).decode()
