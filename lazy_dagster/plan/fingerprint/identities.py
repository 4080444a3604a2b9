"""What libraries make up to tell objects apart: addresses, random ids and times of creation."""

import re
from datetime import datetime
from typing import Any
from uuid import UUID

from lazy_dagster.plan.fingerprint.node import Part

# Pydantic refers to a type in a schema by its module and its address.
REFERENCE = re.compile(r"(?:[\w<>]+\.)*([\w<>]+(?:\[.*?\])?):\d{8,}")
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_MADE_UP = re.compile(
    rf"""(?:^|(?<=%\())\d{{14,15}}(?=\ \w)  # SQLAlchemy's name for a part of a query
    | (?<=^lc_){_UUID}$                     # LangChain's id for a message
    | (?<=^isin)\(\{{.*\}}\)$ | (?<=^notin)\(\{{.*\}}\)$  # Pandera's message, which lists a set
    """,
    re.VERBOSE,
)
# The hashes of operands, a count of the columns made so far, and the back ends loaded so far.
_OF_THE_PROCESS = {
    "_orig": "sqlalchemy.",
    "_creation_order": "sqlalchemy.",
    "_function_registry": "pandera.",
}


def out_of_schema(schema: Any, parts: list[Part]) -> list[Part]:
    """The items of a dict, without addresses if it is part of a Pydantic schema."""
    if not ("type" in schema and ("ref" in schema or "schema_ref" in schema)):
        return parts
    return [
        (holder, key, REFERENCE.sub(r"\1", value))
        if key in ("ref", "schema_ref") and type(value) is str
        else (holder, key, value)
        for holder, key, value in parts
    ]


def out_of_text(value: Any) -> Any:
    """A value of a library's object, without what was made up if it is text."""
    return _MADE_UP.sub("", value) if type(value) is str else value


def out_of_attributes(owner: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a library's object."""
    return {
        name: out_of_text(value)
        for name, value in attributes.items()
        if not _is_made_up(owner, name, value)
    }


def _is_made_up(owner: Any, name: str, value: Any) -> bool:
    kind = type(owner)
    if name in _OF_THE_PROCESS:
        return kind.__module__.startswith(_OF_THE_PROCESS[name])
    field = getattr(kind, "__pydantic_fields__", {}).get(name)
    if not (field and field.default_factory) or name in getattr(owner, "model_fields_set", [name]):
        return False
    return type(value) in (UUID, datetime) or bool(type(value) is str and re.search(_UUID, value))
