"""From dbt back to a plan: trading limits, from the volatility that a dbt mart has published."""

from datetime import date

import pandas as pd
from pydantic import BaseModel

from definitions.settlement import DAILY_NEEDS
from lazy_dagster import Plan, Step, from_artifact

RISK_BUDGET_EUROS = 100_000
LEAST_FIXINGS = 10


class Limit(BaseModel):
    """The most that may be held in a currency, judged by one month's annualised volatility."""

    month: date
    volatility: float
    euros: int


def limits(volatility: pd.DataFrame) -> dict[str, Limit]:
    """For each traded currency, the position whose usual swing in a year is the risk budget."""
    known = volatility[volatility["fixings"] >= LEAST_FIXINGS].sort_values("month")
    latest = known[known["currency"].isin(DAILY_NEEDS)].drop_duplicates("currency", keep="last")
    return {
        row["currency"]: Limit(
            month=row["month"],
            volatility=row["volatility"],
            euros=int(RISK_BUDGET_EUROS / row["volatility"]),
        )
        for row in latest.sort_values("currency").to_dict("records")
    }


plan = Plan(
    "risk", Step(limits, inputs={"volatility": from_artifact("treasury/monthly_volatility")})
)
