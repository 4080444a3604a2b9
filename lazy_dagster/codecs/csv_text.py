"""CSV that reads back as it was. Python's own writer leaves a lone carriage return unquoted."""

import re
from collections.abc import Iterable

_SPECIAL = re.compile(r'[",\r\n]')


def csv_line(row: Iterable[str | None], null: str = "") -> str:
    """One record. `None` is written as `null`, and text that spells the same is quoted."""

    def field(cell: str) -> str:
        return (
            '"' + cell.replace('"', '""') + '"' if cell == null or _SPECIAL.search(cell) else cell
        )

    line = ",".join(null if cell is None else field(cell) for cell in row)
    return (line or '""') + "\n"  # Most readers would skip a blank line.
