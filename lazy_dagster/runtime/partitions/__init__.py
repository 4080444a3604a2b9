"""Dagster's partitions definitions. These modules import Dagster, so import them when needed."""
