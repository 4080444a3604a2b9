"""After dbt, fit a line to the revenue in another process, and report how well it fits."""

import sys
from datetime import timedelta
from pathlib import Path

import dagster as dg

from lazy_dagster import Context, Plan, Step
from warehouse.postgres import Postgres

TRAIN = Path(__file__).parents[1] / "train.py"


class Training(dg.Config):
    days: int = 28


def history(postgres: Postgres, config: Training) -> dict[str, float]:
    latest = "select day::text, euros::float from marts.revenue order by day desc limit %s"
    with postgres.connect() as connection:
        return dict(sorted(connection.execute(latest, [config.days])))


def model(
    ctx: Context, pipes: dg.ResourceParam[dg.PipesSubprocessClient], history: dict[str, float]
) -> dict[str, float]:
    command = [sys.executable, str(TRAIN)]
    done = pipes.run(context=ctx.dagster, command=command, extras={"history": history})
    (fit,) = done.get_custom_messages()
    ctx.metadata(mean_error=fit["mean_error"], days=len(history))
    return {"tomorrow": fit["tomorrow"], "per_day": fit["per_day"]}


plan = Plan(
    "forecast",
    Step(history, deps=["revenue"]),
    Step(
        model,
        op_tags={
            "dagster-k8s/config": {"container_config": {"resources": {"limits": {"cpu": "2"}}}}
        },
        asset={
            "kinds": ["python"],
            "freshness_policy": dg.FreshnessPolicy.time_window(timedelta(days=2)),
            "automation_condition": dg.AutomationCondition.eager(),
        },
    ),
)
