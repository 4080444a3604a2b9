"""The language an answer must stay inside."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Grammar:
    """A grammar in one of llguidance's formats, such as `Grammar("regex", "[A-Z]{3}")`."""

    format: Literal["regex", "lark", "json_schema", "choice"]
    text: str

    @classmethod
    def choice(cls, *options: str) -> Self:
        """Exactly one of these strings."""
        return cls("choice", json.dumps(options, ensure_ascii=False))

    @classmethod
    def json(cls, type_: Any) -> Self:
        """JSON that fits the schema of a type, such as a Pydantic model."""
        # Given free whitespace, a small model can spend its whole budget on it.
        layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        schema = json.loads(json.dumps(TypeAdapter(type_).json_schema()), object_hook=_closed)
        return cls("json_schema", json.dumps(schema | {"x-guidance": layout}))


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic's schemas allow unknown fields, which a model would invent without end."""
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
