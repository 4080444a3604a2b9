"""Values that are not tables, as rows: a model's fields are columns, anything else is `value`."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from lazy_dagster.codecs import plain_data
from lazy_dagster.codecs.preview import DecimalText, MomentText
from lazy_dagster.codecs.scalars import sql_precision

_MOST_FIELDS = 500
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has these floats only as text.


def as_columns(manifests: Sequence[bytes]) -> dict[str, tuple[str, list[Any]]]:
    """The SQL type and the cells of each column, with one row per value."""
    values = [plain_data(manifest) for manifest in manifests]
    columns = {"value": values}
    if all(value is None or isinstance(value, dict) for value in values):
        fields = dict.fromkeys(name for value in values for name in value or ())
        nameable = {name.lower() for name in fields if name and name.isprintable()}
        if 0 < len(fields) == len(nameable) <= _MOST_FIELDS:
            columns = {name: [(value or {}).get(name) for value in values] for name in fields}
    return {name: (_kind(cells), cells) for name, cells in columns.items()}


def _kind(cells: list[Any]) -> str:
    """The narrowest type that holds every cell exactly."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds == {MomentText}:
        return "TIMESTAMPTZ"
    if kinds - {int} == {DecimalText} and (kind := _decimal(cells)):
        return kind
    kinds = {str if issubclass(each, str) else each for each in kinds}
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if kinds <= {str}:
        return "VARCHAR"
    if kinds == {bool}:
        return "BOOLEAN"
    if kinds == {int} and largest < 2**63:
        return "BIGINT"
    numeric = all(cell in _NOT_FINITE for cell in cells if isinstance(cell, str))
    if kinds <= {int, float, str} and numeric and largest <= 2**53:
        return "DOUBLE"
    return "JSON"


def _decimal(cells: list[Any]) -> str | None:
    numbers = [Decimal(cell) for cell in cells if cell is not None]
    if not all(number.is_finite() for number in numbers):
        return None
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    precision = sql_precision(numbers, scale)
    return f"DECIMAL({precision}, {scale})" if precision <= 38 else None
