"""Putting names and data into SQL text so that they stay names and data."""

import json
from collections.abc import Sequence
from typing import Any

from lazy_dagster.codecs.tables.sql_types import identifier as identifier


def literal(text: str) -> str:
    """A string constant."""
    return "'" + text.replace("'", "''") + "'"


def array(values: Sequence[Any], kind: str) -> str:
    """A list constant. One JSON string parses far faster than thousands of SQL constants."""
    text = json.dumps(values, ensure_ascii=False).encode(errors="replace").decode()
    return f"{literal(text)}::JSON::{kind}[]"
