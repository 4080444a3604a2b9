"""How a typed answer is asked for and read."""

import json
from functools import cached_property
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from lazy_dagster._extras import require_extra
from lazy_dagster.agents.conversation import Json

SUBMIT = "submit"
OutputMode = Literal["auto", "native", "tool"]


class Output:
    """An output type and how the model returns it: as text, structured output or a tool call.

    Structured output needs Claude and a schema that it can enforce; `submit` works everywhere.
    """

    def __init__(self, type_: Any, mode: OutputMode, *, claude: bool) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(type_)
        schema = self._adapter.json_schema()
        # Both ways need an object at the top.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema |= shared
        self.schema = schema
        enforceable = _enforceable(schema, schema.get("$defs", {}), ())
        if mode == "native" and not enforceable:
            raise ValueError(
                f"Structured output cannot express {type_}: it has a mapping, a tuple, Any or "
                "recursion. Leave output_mode at 'auto'."
            )
        native = mode == "native" or (mode == "auto" and claude and enforceable)
        self.way = "text" if type_ is str else "native" if native else "tool"

    @cached_property
    def config(self) -> Json:
        """What the request needs, beside `tools`, to ask for this output."""
        if self.way != "native":
            return {}
        require_extra("Structured output", "agents", "anthropic")
        from anthropic import transform_schema

        format_ = {"type": "json_schema", "schema": transform_schema(self.schema)}
        return {"output_config": {"format": format_}}

    @property
    def tools(self) -> list[Json]:
        """The `submit` tool, if the answer is returned through it."""
        description = "Give your final answer. Call this alone, once you are done."
        tool = {"name": SUBMIT, "description": description, "input_schema": self.schema}
        return [tool] if self.way == "tool" else []

    def dump(self, value: Any) -> Json:
        """`value` as a model would send it."""
        plain = self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        return {"value": plain} if self._wrapped else plain

    def parse(self, answer: str | Json) -> Any:
        """The value in a reply's text or in `submit`'s input; a `ValueError` says what to fix."""
        if not answer and isinstance(answer, str):
            raise ValueError("The reply was empty.")
        if self.way == "text":
            return answer
        if isinstance(answer, str) and self.way == "tool":
            raise ValueError(f"Give your answer by calling the `{SUBMIT}` tool.")
        data = json.loads(answer) if isinstance(answer, str) else answer
        if self._wrapped:
            if not isinstance(data, dict) or "value" not in data:
                raise ValueError("The answer must be an object with the key `value`.")
            data = data["value"]
        try:
            return self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise ValueError(describe_errors(error)) from error


def describe_errors(error: ValidationError) -> str:
    """The first few validation errors, as text for a model."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}"
        for fault in error.errors()[:10]
    )


def _enforceable(schema: Json, defs: Json, inside: tuple[str, ...]) -> bool:
    """Whether the SDK's `transform_schema` keeps the meaning: it turns a mapping into `{}`."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return name not in inside and _enforceable(defs[name], defs, (*inside, name))
    if schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties"):
            return False
        parts = list(schema["properties"].values())
    elif schema.get("type") == "array":
        parts = [schema.get("items", {})]
    else:
        parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
        if not parts:
            return bool({"type", "enum", "const"} & schema.keys())
    return all(_enforceable(part, defs, inside) for part in parts)
