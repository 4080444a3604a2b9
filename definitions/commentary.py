"""How much attention a day needs, and a few sentences about it: by a model, or by rules."""

import os
from datetime import date
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from lazy_dagster import Context, Plan, Step

RULES = "rules"
INSTRUCTIONS = """\
Explain the day's unusual exchange-rate moves to a corporate treasurer, in three sentences or fewer.
Rates are units per euro, so a negative `change` means that the currency strengthened. `sigmas` is
the change in standard deviations of the last 90 days. State no cause that the data does not show.
"""


class Triage(BaseModel):
    """What kind of day it was."""

    day: date
    category: Literal["urgent", "normal", "closed"]
    flagged: list[str]


class Commentary(BaseModel):
    """A few sentences on the day. `written_by` is a model's id, or "rules"."""

    written_by: str
    text: str


def triage(ctx: Context, rates: pd.DataFrame, anomalies: pd.DataFrame) -> Triage:
    """Urgent if any currency is flagged, closed if the ECB fixed no rates, else normal."""
    flagged = list(anomalies["currency"])
    if flagged:
        return Triage(day=ctx.date, category="urgent", flagged=flagged)
    return Triage(day=ctx.date, category="closed" if rates.empty else "normal", flagged=[])


def explain(anomalies: pd.DataFrame) -> Commentary:
    """A sentence on each of the three largest anomalies, written by rules."""
    sentences = _sentences(anomalies.head(3))
    if others := list(anomalies["currency"].iloc[3:]):
        sentences.append(f"Also flagged: {', '.join(others)}.")
    return Commentary(written_by=RULES, text=" ".join(sentences))


def note(moves: pd.DataFrame) -> Commentary:
    """Names the most unusual move of an ordinary day."""
    (first,) = _sentences(moves.sort_values("sigmas", key=abs).tail(1))
    return Commentary(written_by=RULES, text=f"No currency is flagged. {first}")


def closed(triage: Triage) -> Commentary:
    """Says why there is nothing to review."""
    why = "a weekend" if triage.day.weekday() >= 5 else "a holiday"
    return Commentary(written_by=RULES, text=f"The ECB fixed no rates: it is {why}.")


def explainer() -> Step | Plan:
    """An agent if `$FX_DEMO_MODEL` names a model, else the rules. A key alone spends nothing."""
    model = os.environ.get("FX_DEMO_MODEL", "")
    if not model:
        return Step(explain)

    from lazy_dagster import Agent

    def credit(analyst: str) -> Commentary:
        """The agent's explanation, marked with the model that wrote it."""
        return Commentary(written_by=model, text=analyst)

    analyst: Agent[str] = Agent(model, INSTRUCTIONS, input=pd.DataFrame, name="analyst")
    return Plan("explain", Step(analyst), Step(credit))


def _sentences(moves: pd.DataFrame) -> list[str]:
    return [
        f"EUR/{move['currency']} {'rose' if move['change'] > 0 else 'fell'} "
        f"{abs(move['change']):.1%}, from {move['previous']} to {move['rate']}: "
        f"{abs(move['sigmas']):.1f} standard deviations."
        for move in moves.to_dict("records")
    ]
