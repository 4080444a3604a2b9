"""Some of the rows that failed a test. dbt reports only how many did."""

from collections.abc import Mapping
from typing import Any

import duckdb

from lazy_dagster.codecs.summary import MAX_PREVIEW_COLUMNS
from lazy_dagster.codecs.tables.sql_types import identifier
from lazy_dagster.orchestration.dbt.graph import Node
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.registry.secrets import mask_secrets

_MAX_CELL = 200


def failing_rows(
    connection: duckdb.DuckDBPyConnection, test: Node, sql: str
) -> tuple[Mapping[str, Any], ...]:
    """Run a test's compiled SQL again. dbt's `--store-failures` would keep every row for good."""
    if (column := test.get("column_name")) and test["test_metadata"]["name"] == "not_null":
        # It selects only the column that is null, which says nothing about the row.
        sql = "select *\nfrom".join(sql.rsplit(f"select {column}\nfrom", 1))
    try:
        rows = connection.sql(f"FROM (\n{sql}\n) LIMIT {MAX_SAMPLE_ROWS}")
        names = sorted(rows.columns, key=lambda name: name != column)[:MAX_PREVIEW_COLUMNS]
        found = rows.project(", ".join(f"{identifier(n)}::VARCHAR" for n in names)).fetchall()
    except duckdb.Error:  # It needs what only dbt's connection has, such as an attached database.
        return ()
    cells = ([cell and mask_secrets(cell)[:_MAX_CELL] for cell in row] for row in found)
    return tuple(dict(zip(names, row, strict=True)) for row in cells)
