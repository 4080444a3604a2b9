"""The daily review: which currencies moved unusually against the euro, and a report on it."""

from datetime import timedelta

import pandas as pd

from definitions import correction, ecb
from definitions.commentary import closed, explainer, note, triage
from definitions.report import report
from lazy_dagster import CheckResult, Context, Plan, Route, Step, from_artifact

MAJORS = {"CHF", "GBP", "JPY", "USD"}
TRAILING = timedelta(days=90)
# A pegged currency hardly moves, so without a floor its last digit would be an anomaly.
LEAST_VOLATILITY = 0.001


def rates(ctx: Context) -> pd.DataFrame:
    """The ECB's rates of the day as corrected, in units per euro. Empty if it fixed none."""
    day = ecb.fixings(ctx.date, ctx.date)
    for currency, rate in correction.of_day(ctx.date).items():
        day.loc[day["currency"] == currency, "rate"] = rate
    return day


def history(ctx: Context) -> pd.DataFrame:
    """The rates of the 90 days before, from the ECB, so that any date can be reviewed first."""
    return ecb.fixings(ctx.date - TRAILING, ctx.date - timedelta(days=1))


def moves(rates: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Each rate's change since its last fixing, and that change in standard deviations."""
    past = history.pivot(index="day", columns="currency", values="rate")
    volatility = past.pct_change(fill_method=None).std()
    usual = pd.DataFrame({"previous": past.ffill().iloc[-1], "volatility": volatility})
    day = rates.join(usual, on="currency")
    change = day["rate"] / day["previous"] - 1
    return day.assign(change=change, sigmas=change / day["volatility"].clip(lower=LEAST_VOLATILITY))


def anomalies(moves: pd.DataFrame, threshold: float = 5.0) -> pd.DataFrame:
    """The moves of five standard deviations or more, most unusual first."""
    flagged = moves[moves["sigmas"].abs() >= threshold]
    return flagged.sort_values("sigmas", key=abs, ascending=False, ignore_index=True)


def rates_are_positive(rates: pd.DataFrame) -> CheckResult:
    """No rate is zero, negative or missing."""
    bad = rates[~(rates["rate"] > 0)]
    sample = [{"currency": row.currency, "rate": row.rate} for row in bad.itertuples()]
    return CheckResult(bad.empty, count=len(bad), sample=sample)


def majors_are_quoted(rates: pd.DataFrame) -> CheckResult:
    """A day that has any rates has those that the treasury trades."""
    missing = [] if rates.empty else sorted(MAJORS - set(rates["currency"]))
    return CheckResult(not missing, ", ".join(f"no {currency}" for currency in missing))


def every_move_is_scored(moves: pd.DataFrame) -> bool:
    """Each currency has enough history, or its anomalies would go unseen."""
    return bool(moves["sigmas"].notna().all())


plan = Plan(
    "fx",
    Step(rates, checks=[rates_are_positive, majors_are_quoted]),
    Step(history),
    Step(moves, pure=True, checks=[every_move_is_scored]),
    Step(anomalies, pure=True),
    Route(
        triage,
        {"urgent": explainer(), "normal": Step(note), "closed": Step(closed)},
        by="category",
        name="commentary",
    ),
    Step(report, inputs={"week": from_artifact("fx/triage", window=7, allow_missing=True)}),
)
