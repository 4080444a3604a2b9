"""The Dagster code location."""

import dagster as dg

from definitions import review, settlement
from lazy_dagster import build_definitions

days = dg.DailyPartitionsDefinition("2015-01-01", end_date="2016-01-01")
defs = build_definitions(review.plan, settlement.plan, partitions_def=days)
