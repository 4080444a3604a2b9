"""Values that are not tables, as rows: a model's fields are columns, anything else is `value`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from lazy_dagster.codecs import plain_data
from lazy_dagster.codecs.preview import DecimalText, MomentText
from lazy_dagster.codecs.scalars import sql_precision
from lazy_dagster.codecs.tables.sql_types import array, identifier, refusal, replaced

_MOST_FIELDS = 500
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has these floats only as text.
_ROUNDED = "rounded"  # Stands for a number that its column cannot hold.


def as_columns(manifests: Sequence[bytes]) -> dict[str, list[Any]]:
    """The cells of each column, with one row per value."""
    values = [plain_data(manifest) for manifest in manifests]
    if values and all(value is None or isinstance(value, dict) for value in values):
        fields = dict.fromkeys(name for value in values for name in value or ())
        nameable = {name.lower() for name in fields if name and name.isprintable()}
        if 0 < len(fields) == len(nameable) <= _MOST_FIELDS:
            return {name: [(value or {}).get(name) for value in values] for name in fields}
    return {"value": values} if values else {}


def as_select(columns: Mapping[str, list[Any]]) -> str:
    """The rows. A query fails if it reads a number that no type holds together with the others."""
    lists, checked = [], {}
    for name, cells in columns.items():
        column, kind = identifier(name), _kind(cells)
        if kind is None:
            cells = [cell if cell is None or _fits_float(cell) else _ROUNDED for cell in cells]
            problem = (
                f"Column {name!r} is a float in one value, and another has a number that a float "
                "would round. Store the column with one type."
            )
            fits = f"{column} IS DISTINCT FROM '{_ROUNDED}'"
            checked[name] = refusal(fits, f"{column}::DOUBLE", problem)
        if kind is None or kind.startswith(("DECIMAL", "HUGEINT")):  # JSON would round them.
            cells = [None if cell is None else str(cell) for cell in cells]
        lists.append(f"unnest({array(cells, kind or 'VARCHAR')}) AS {column}")
    return replaced(f"SELECT {', '.join(lists)}", checked)


def _kind(cells: list[Any]) -> str | None:
    """The narrowest type that holds every cell exactly; None for numbers that have none."""
    cells = [cell for cell in cells if cell is not None]
    kinds = {type(cell) for cell in cells}
    if kinds == {MomentText}:
        return "TIMESTAMPTZ"
    if kinds == {bool}:
        return "BOOLEAN"
    if kinds == {int} and (largest := max(map(abs, cells))) < 10**38:
        return "BIGINT" if largest < 2**63 else "HUGEINT"
    if kinds - {int} == {DecimalText} and (kind := _decimal(cells)):
        return kind
    numbers = {int, float, DecimalText}
    are_numbers = all(type(cell) in numbers or cell in _NOT_FINITE for cell in cells)
    if are_numbers and kinds & numbers and kinds & {float, str}:
        return "DOUBLE" if all(map(_fits_float, cells)) else _decimal(cells)
    return "VARCHAR" if all(issubclass(kind, str) for kind in kinds) else "JSON"


def _fits_float(cell: Any) -> bool:
    """As in a table, a decimal fits if the float prints as the same number."""
    if isinstance(cell, int):
        return abs(cell) < 2**1023 and float(cell) == cell
    if isinstance(cell, float) or cell in _NOT_FINITE:
        return True
    return Decimal(cell).is_finite() and Decimal(repr(float(cell))) == Decimal(cell)


def _decimal(cells: list[Any]) -> str | None:
    numbers = [Decimal(str(cell)) for cell in cells]
    if not all(number.is_finite() for number in numbers):
        return None
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    precision = sql_precision(numbers, scale)
    return f"DECIMAL({precision}, {scale})" if precision <= 38 else None
