"""The Dagster code location: three plans and a dbt project, in one lineage."""

from pathlib import Path

import dagster as dg

from definitions import review, risk, settlement
from lazy_dagster import build_definitions
from lazy_dagster.orchestration.dbt import build_dbt_definitions

days = dg.DailyPartitionsDefinition("2015-01-01", end_date="2016-01-01")

defs = dg.Definitions.merge(
    build_definitions(
        review.plan, settlement.plan, risk.plan, partitions_def={"fx": days, "settlement": days}
    ),
    build_dbt_definitions(Path(__file__).parents[1] / "dbt_project"),
)
