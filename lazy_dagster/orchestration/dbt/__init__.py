"""A dbt-duckdb project over the registry: artifacts are its sources, and its models are artifacts.

This needs the `dbt` extra. dagster-dbt is imported only by `build_dbt_definitions`, and dbt itself
runs in a child process.
"""

from lazy_dagster.orchestration.dbt.build import run_dbt, run_dbt_tests
from lazy_dagster.orchestration.dbt.definitions import build_dbt_definitions, dbt_projects
from lazy_dagster.orchestration.dbt.project import DbtError
from lazy_dagster.orchestration.dbt.results import DbtResult

__all__ = [
    "DbtError",
    "DbtResult",
    "build_dbt_definitions",
    "dbt_projects",
    "run_dbt",
    "run_dbt_tests",
]
