"""The values of `ctx.metadata`, as JSON without secrets."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from lazy_dagster.registry.secrets import mask_secrets

_TYPED = "$dagster"
"""The one key of an object that holds a `MetadataValue`."""


def to_stored(name: str, value: Any) -> Any:
    try:
        return _masked(_plain(value))
    except Exception as error:
        raise TypeError(
            f"metadata {name!r} is a {type(value).__name__}. Give a number, text, a date, JSON "
            "data or a Dagster MetadataValue."
        ) from error


def from_stored(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _restored(value) for name, value in stored.items()}


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if type(value).__module__.startswith("dagster."):
        from lazy_dagster.runtime.dagster_objects import metadata_to_data

        data = metadata_to_data(value)
        is_number = data["__class__"] in ("IntMetadataEntryData", "FloatMetadataEntryData")
        return data["value"] if is_number else {_TYPED: data}
    if isinstance(value, Real | Decimal) and not isinstance(value, Integral):
        return float(value)
    return to_jsonable_python(value, fallback=lambda array: array.tolist())


def _restored(value: Any) -> Any:
    if type(value) is not dict or value.keys() != {_TYPED}:
        return value
    from lazy_dagster.runtime.dagster_objects import metadata_from_data

    return metadata_from_data(value[_TYPED])


def _masked(data: Any) -> Any:
    if isinstance(data, dict):
        return {mask_secrets(key): _masked(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_masked(value) for value in data]
    return mask_secrets(data) if isinstance(data, str) else data
