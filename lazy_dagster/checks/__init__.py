"""Ready checks for a step's table. They run in DuckDB on the stored file, and load nothing.

Each takes `name=` and `blocking=`, as `Check` does.
"""

from lazy_dagster._exports import public_names
from lazy_dagster.checks.history import max_change as max_change, no_schema_drift as no_schema_drift
from lazy_dagster.checks.model import matches as matches
from lazy_dagster.checks.rows import (
    accepted_values as accepted_values,
    fresh as fresh,
    in_range as in_range,
    not_null as not_null,
    row_count as row_count,
    unique as unique,
)

__all__ = public_names(globals())
