"""What makes PostgreSQL treat the catalog's SQL and values as SQLite does."""

import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from psycopg.abc import Buffer
from psycopg.adapt import Loader

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|\?""")


@lru_cache(maxsize=512)
def statement(sql: str) -> bytes:
    """Number the placeholders, and have new text columns compare by code point."""
    if sql.startswith(("CREATE TABLE", "ALTER TABLE")):
        sql = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql)
    numbers = itertools.count(1)
    return _QUOTED_OR_PLACEHOLDER.sub(
        lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    ).encode()


def parameters(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold NUL. No name or key has one, but free text may."""
    return [
        value.replace("\0", "\ufffd") if isinstance(value, str)
        else int(value) if isinstance(value, bool)
        else value
        for value in values
    ]  # fmt: skip


class NumberLoader(Loader):
    """The sum of integers is an `int`, not a `Decimal`."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)
