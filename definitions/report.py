"""The day's report: one HTML page that needs no script, font or network."""

from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from definitions.commentary import Commentary, Triage
from lazy_dagster import Context

# Read at import, so that the template is part of the step's fingerprint.
TEMPLATE = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
WIDTH, HEIGHT = 620, 200


def report(
    ctx: Context,
    history: pd.DataFrame,
    moves: pd.DataFrame,
    triage: Triage,
    commentary: Commentary,
    week: dict[str, Triage],
) -> str:
    """The day as an HTML page, with a chart of the currency that moved most unusually."""
    ranked = moves.sort_values("sigmas", key=abs, ascending=False).head(8)
    currency = "USD" if ranked.empty else ranked["currency"].iloc[0]
    fixings = pd.concat([history, moves[history.columns]])
    days = [ctx.date - timedelta(days=back) for back in range(7, 0, -1)]
    return _template().render(
        triage=triage,
        commentary=commentary,
        moves=ranked.to_dict("records"),
        currency=currency,
        chart=_chart(fixings[fixings["currency"] == currency]),
        week=[(day, week.get(day.isoformat())) for day in days],
    )


def _chart(fixings: pd.DataFrame) -> dict[str, Any]:
    """Where the line and the labels of its axes go, in the SVG's coordinates."""
    day, rate = fixings["day"], fixings["rate"]
    low, high = rate.min(), rate.max()
    x = ((day - day.min()) / (day.max() - day.min()) * WIDTH).round(1)
    y = ((high - rate) / (high - low or 1) * HEIGHT).round(1)
    starts_month = day.dt.month.diff().fillna(0) != 0
    return {
        "points": list(zip(x, y, strict=True)),
        "levels": [(HEIGHT * part, high - (high - low) * part) for part in (0, 0.5, 1)],
        "months": list(zip(x[starts_month], day[starts_month], strict=True)),
        "width": WIDTH,
        "height": HEIGHT,
    }


@cache
def _template() -> jinja2.Template:
    options = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return options.from_string(TEMPLATE)
