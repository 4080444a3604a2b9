"""The tools with which an agent inspects the artifacts that it was given."""

from typing import Annotated

from pydantic import Field

from lazy_dagster.agents.handles import Handles
from lazy_dagster.agents.run import Run
from lazy_dagster.agents.sandbox import SqlLimits, run_query
from lazy_dagster.agents.sql_worker import as_csv
from lazy_dagster.agents.tools import Tool

NAMES = ("describe_table", "sample_table", "query_tables", "read_text")
_NOTE_CHARS = 100  # Room for a closing note, so that a page is not itself truncated.


def table_tools(limits: SqlLimits) -> list[Tool]:
    """Describe, sample and query."""

    def ours(query: str, table: str, handles: Handles) -> str:
        from lazy_dagster.registry.query.session import plain_rows

        found = plain_rows(handles.registry, handles.find(table, table=True)).query("t", query)
        assert found is not None
        return as_csv(found, limits.rows, handles.chars - _NOTE_CHARS)

    def describe_table(table: str, run: Run) -> str:
        """Each column of a table with its type, range, mean and share of nulls."""
        facts = "column_name, column_type, min, max, avg, approx_unique, null_percentage, count"
        return ours(f"select {facts} from (summarize t)", table, run.handles)

    def sample_table(table: str, run: Run, rows: Annotated[int, Field(ge=1)] = 10) -> str:
        """Rows drawn at random from a table, as CSV."""
        sample = f"reservoir({min(rows, limits.rows)} rows) repeatable (0)"
        return ours(f"select * from t using sample {sample}", table, run.handles)

    def query_tables(sql: str, run: Run) -> str:
        """Run one DuckDB SELECT over the tables you were given. Returns few rows: aggregate."""
        handles = run.handles
        return run_query(sql, handles.tables, handles.registry, limits, handles.chars - _NOTE_CHARS)

    return [Tool.wrap(fn) for fn in (describe_table, sample_table, query_tables)]


def read_text(name: str, start: Annotated[int, Field(ge=0)], run: Run) -> str:
    """Read on in a text that was cut short, from the character at `start`."""
    text: str = run.handles.registry.get(run.handles.find(name, table=False))
    end = start + run.handles.chars - _NOTE_CHARS
    return text[start:end] + (f"\n[Goes on at {end} of {len(text)}.]" if end < len(text) else "")
