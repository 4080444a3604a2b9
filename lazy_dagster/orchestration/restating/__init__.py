"""Stale values in Dagster: their warnings, the job that restates them, and the sensor for both."""
