"""The training job. It needs only dagster-pipes, so it could run on another machine."""

from datetime import date
from statistics import fmean, linear_regression

from dagster_pipes import open_dagster_pipes

with open_dagster_pipes() as pipes:
    history = pipes.get_extra("history")
    last = date.fromisoformat(max(history))
    points = {(date.fromisoformat(day) - last).days: euros for day, euros in history.items()}
    slope, today = linear_regression(list(points), list(points.values()))
    error = fmean(abs(today + slope * day - euros) for day, euros in points.items())
    pipes.report_custom_message({"tomorrow": today + slope, "per_day": slope, "mean_error": error})
