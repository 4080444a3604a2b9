"""Numbers that are stored as text, since they share no type. As text, 9 would follow 120."""

import json
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Node, Reader
from lazy_dagster.codecs.scalars import sql_precision
from lazy_dagster.codecs.tables.scan import Scan
from lazy_dagster.codecs.tables.sql_types import literal, refusal

Number = int | float | Decimal

# The JSON of a number in a frame's column of objects.
_CELL = re.compile(
    r'^(\{"\$":"(?:decimal"|numpy\.scalar","dtype":".[fiu]\d"),"v":"?)?'
    r'(-?(?:Infinity|\d[\d.eE+-]*))"?\}?$'
)


def exact_type(numbers: Sequence[Number]) -> str | None:
    """The SQL type that holds all these numbers, if there is one."""
    kinds = set(map(type, numbers))
    if kinds == {int} and (largest := max(abs(int(n)) for n in numbers)) < 10**38:
        return "BIGINT" if largest < 2**63 else "HUGEINT"
    if float not in kinds and (kind := _decimal(numbers)):
        return kind
    return "DOUBLE" if all(map(fits_float, numbers)) else _decimal(numbers)


def fits_float(number: Number) -> bool:
    """As in a table, a decimal fits if the float prints as the same number."""
    if isinstance(number, int):
        return abs(number) < 2**1023 and float(number) == number
    if isinstance(number, float) or not number.is_finite():
        return True
    return Decimal(repr(float(number))) == number


def _decimal(numbers: Sequence[Number]) -> str | None:
    decimals = [Decimal(str(number)) for number in numbers]
    if not all(number.is_finite() for number in decimals):
        return None
    scale = max(0, *(-int(number.as_tuple().exponent) for number in decimals))
    precision = sql_precision(decimals, scale)
    return f"DECIMAL({precision}, {scale})" if precision <= 38 else None


def numbers_in(node: Node, reader: Reader, at: int) -> list[Number]:
    """The cells of a frame's column that is stored as JSON, if they are all numbers."""
    notes, numbers = node["notes"][at], list[Number]()
    if not isinstance(notes, dict) or "json" not in notes.get("by_row", ()):
        return []
    if not CLOSED.read(notes["by_row"], reader)["json"].all():  # Some cells are true text.
        return []
    for batch in Scan(node, reader, [node["columns"][at]]).batches():
        for cell in batch[0].drop_null():
            if not (found := _CELL.match(cell.as_py())):
                return []
            is_decimal = "decimal" in (found[1] or "")
            numbers.append(Decimal(found[2]) if is_decimal else json.loads(found[2]))
    return numbers


def as_numbers(labels: Iterable[Any]) -> list[Number]:
    """A categorical's labels as Python's own numbers, if they are all numbers."""
    numbers = []
    for label in labels:
        numbers.append(label.item() if hasattr(label, "dtype") and not label.shape else label)
        if type(numbers[-1]) not in (int, float, Decimal):
            return []
    return numbers


def as_number(column: str, cell: str, kind: str) -> str:
    """The SQL for such a cell as a `kind`. With none, it fails a query that reads a value."""
    if kind:
        return f"regexp_extract({cell}, {literal(_CELL.pattern)}, 2)::{kind}"
    problem = (
        f"Column {column!r} has numbers that no one SQL type holds without rounding. Store them "
        "as floats, or as decimals that together need at most 38 digits."
    )
    return refusal(f"{cell} ISNULL", "NULL::DECIMAL(38, 0)", problem)
