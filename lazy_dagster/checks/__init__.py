"""Ready checks for a step's table. They run in DuckDB on the stored file, and load nothing.

Each takes `name=` and `blocking=`, as `Check` does.
"""

from lazy_dagster.checks.history import max_change, no_schema_drift
from lazy_dagster.checks.model import matches
from lazy_dagster.checks.rows import accepted_values, fresh, in_range, not_null, row_count, unique

__all__ = [
    "accepted_values",
    "fresh",
    "in_range",
    "matches",
    "max_change",
    "no_schema_drift",
    "not_null",
    "row_count",
    "unique",
]
