"""A script or a step's process pays only for the libraries that it uses."""

import subprocess
import sys

import pytest

HEAVY = {
    *("anthropic", "boto3", "dagster", "dbt", "duckdb", "mcp", "numpy", "pandas", "polars"),
    *("psycopg", "pyarrow", "sqlalchemy", "torch", "transformers"),
}


@pytest.mark.parametrize(
    "statement",
    ["import lazy_dagster", "from lazy_dagster import Context, Plan, Registry, Route, Step"],
)
def test_importing_loads_no_heavy_library(statement):
    script = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "lazy_dagster" in loaded
    assert HEAVY.intersection(loaded) == set()
