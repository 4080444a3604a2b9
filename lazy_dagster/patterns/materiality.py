"""Materiality-aware allocation: inference is spent only on doubts that can change the outcome."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.patterns.governed import governed
from lazy_dagster.patterns.lineage import Lineage
from lazy_dagster.patterns.rules import OneOf
from lazy_dagster.plan import Loop, Step, from_previous_round
from lazy_dagster.recipes.roles import Task, step_of
from lazy_dagster.runtime import Context, Plan

MAX_COMBINATIONS = 100_000
Answers = dict[str, str]


class AskWhatMatters(Plan):
    """Put `questions`, each with its possible answers, until `decide` can go only one way.

    `decide` is a pure, annotated function of an answer to every question. They are asked in order,
    but one whose answer can no longer change its result is never asked. That result is the value.
    """

    def __init__(
        self,
        name: str,
        *,
        agent: Agent[Any],
        questions: Mapping[str, Sequence[str]],
        decide: Callable[[Answers], Any],
    ) -> None:
        options = [(question, list(answers)) for question, answers in questions.items()]
        if not 1 < math.prod(len(answers) for _, answers in options) <= MAX_COMBINATIONS:
            raise ValueError(f"{name}: the answers must combine in 2 to {MAX_COMBINATIONS:,} ways.")
        agent = governed(agent)

        def worlds(known: Answers) -> list[Answers]:
            open_ = [[known[q]] if q in known else answers for q, answers in options]
            return [dict(zip(dict(options), world, strict=True)) for world in product(*open_)]

        def matters(known: Answers) -> str | None:
            """The first question whose answer changes the outcome in some possible world."""
            for question, (usual, *others) in options:
                for world in () if question in known else worlds({**known, question: usual}):
                    if any(decide({**world, question: o}) != decide(world) for o in others):
                        return question
            return None

        def ask(task: Task, known: Answers, ctx: Context) -> Answers:
            if (question := matters(known)) is None:
                return known
            answers = dict(options)[question]
            handed = {"question": question, "answer_with_one_of": answers}
            found = Lineage().extend(governed(agent, OneOf(answers)), ctx, task, handed=handed)
            return {**known, question: found.conclusion or ""}

        def outcome(known: Answers) -> Any:
            """The outcome, which no question left unasked could change."""
            return decide(worlds(known)[0])

        returns = inspect.signature(decide, eval_str=True).return_annotation
        outcome.__annotations__["return"] = returns
        known = from_previous_round(f"{name}_ask", default={})
        rounds = Loop(
            step_of(agent, ask, f"{name}_ask", known=known),
            until=lambda answers_so_far: matters(answers_so_far) is None,
            max_iterations=len(options),
            name=f"{name}_answers",
        )
        final = Step(outcome, f"{name}_outcome", inputs={"known": rounds.name})
        super().__init__(name, rounds, final)
