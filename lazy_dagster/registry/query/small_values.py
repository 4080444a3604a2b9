"""Values that are not tables, as rows: a model's fields are columns, anything else is `value`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from lazy_dagster.codecs import plain_data
from lazy_dagster.codecs.preview import DecimalText, MomentText
from lazy_dagster.codecs.tables.mixed_numbers import Number, exact_type, fits_float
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


def as_select(columns: Mapping[str, list[Any]], *, wide_as_text: bool = False) -> str:
    """The rows. A query fails if it reads a number that no type holds together with the others.

    With `wide_as_text`, such a column is text.
    """
    lists, checked = [], {}
    for name, cells in columns.items():
        column, kind = identifier(name), _kind(cells)
        if kind is None and not wide_as_text:
            cells = [c if c is None or fits_float(_number(c)) else _ROUNDED for c in cells]
            problem = (
                f"Column {name!r} has a number that a float would round, and its values together "
                "fit no decimal of 38 digits. Store them as floats, or with fewer places."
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
    numbers = {int, float, DecimalText}
    if kinds & numbers and all(type(cell) in numbers or cell in _NOT_FINITE for cell in cells):
        return exact_type(list(map(_number, cells)))
    return "VARCHAR" if all(issubclass(kind, str) for kind in kinds) else "JSON"


def _number(cell: Number | str) -> Number:
    if isinstance(cell, str):
        return Decimal(cell) if isinstance(cell, DecimalText) else float(cell)
    return cell
