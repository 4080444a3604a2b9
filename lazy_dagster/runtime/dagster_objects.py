"""Dagster's objects as plain data and back. Import it only for a step that has used one."""

import json
from typing import Any

import dagster as dg


def metadata_to_data(value: Any) -> Any:
    """A `MetadataValue`, or anything else of Dagster's that it takes for metadata."""
    normal: Any = dg.AssetMaterialization("any", metadata={"value": value}).metadata["value"]
    return json.loads(dg.serialize_value(normal))


def metadata_from_data(data: Any) -> Any:
    return dg.deserialize_value(json.dumps(data))
