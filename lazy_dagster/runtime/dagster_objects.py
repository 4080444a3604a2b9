"""Dagster's objects as plain data and back. Import it only for a step that has used one."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import dagster as dg


def metadata_to_data(value: Any) -> Any:
    """A `MetadataValue`, or anything else of Dagster's that it takes for metadata."""
    normal: Any = dg.AssetMaterialization("any", metadata={"value": value}).metadata["value"]
    return json.loads(dg.serialize_value(normal))


def metadata_from_data(data: Any) -> Any:
    return dg.deserialize_value(json.dumps(data))


def config_to_data(config: Any) -> dict[str, Any]:
    """A `Config` or a dict as the launchpad takes it, in which an `EnvVar` is only named."""
    if not isinstance(config, dg.Config | Mapping):
        raise TypeError(f"a step's config is a Config or a dict, not {type(config).__name__}")
    given = config if isinstance(config, dg.Config) else {"config": config}
    whole: Any = dg.RunConfig(ops={"step": given})
    return dict(whole.to_config_dict()["ops"]["step"]["config"])


def config_from_data(kind: Any, data: Mapping[str, Any]) -> Any:
    """Validate it as Dagster would for an op, and read its environment variables."""
    try:
        resolved = dg.validate_run_config(_job_taking(kind), {"ops": {"step": {"config": data}}})
    except dg.DagsterInvalidConfigError as error:
        problems = " ".join(each.message for each in error.errors)
        raise ValueError(problems.replace("root:ops:step:", "")) from None
    return kind(**resolved["ops"]["step"]["config"])


@lru_cache(maxsize=256)
def _job_taking(kind: Any) -> dg.JobDefinition:
    step = dg.op(name="step", config_schema=kind.to_config_schema().as_field())(lambda: None)
    return dg.GraphDefinition("steps", node_defs=[step]).to_job()
