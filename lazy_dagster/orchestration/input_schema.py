"""The type of a plan's input as the launchpad shows it. Pydantic still has the last word."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from pydantic import PydanticUserError, TypeAdapter

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


def input_schema(declared: Any) -> Any:
    try:
        schema = TypeAdapter(declared).json_schema()
    except PydanticUserError:  # Such as a table, which is given by its hash.
        return dg.Any
    return _config_type(schema, schema.get("$defs", {}))


def _config_type(schema: Mapping[str, Any], named: Mapping[str, Any]) -> Any:
    """`named` leaves out the types around this one, since Dagster has no recursive config."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        others = {other: each for other, each in named.items() if other != name}
        return _config_type(named.get(name, {}), others)
    options, kind = schema.get("anyOf", []), schema.get("type")
    if len(options) == 2 and {"type": "null"} in options:
        return dg.Noneable(_config_type(options[options[0] == {"type": "null"}], named))
    if kind == "array":
        return dg.Array(_config_type(schema.get("items") or {}, named))
    if kind == "object" and "properties" in schema:
        fields = {
            name: dg.Field(
                _config_type(each, named),
                is_required=name in schema.get("required", ()),
                description=each.get("description"),
            )
            for name, each in schema["properties"].items()
        }
        shape: Any = dg.Shape if schema.get("additionalProperties") is False else dg.Permissive
        return shape(fields)
    return _SCALARS.get(str(kind), dg.Any)
