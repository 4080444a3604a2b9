"""A partitions definition as the JSON that the registry keeps, and back."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from lazy_dagster.runtime.partitions.calendars import Partitions


def to_text(definition: Partitions) -> str | None:
    """`None` if its keys are not fixed by the definition alone, as dynamic ones are not."""
    described = _describe(definition)
    return described and json.dumps(described, sort_keys=True)


@lru_cache(maxsize=64)
def from_text(text: str) -> Partitions:
    return _build(json.loads(text))


def _describe(definition: Partitions) -> Any:
    if isinstance(definition, dg.MultiPartitionsDefinition):
        parts = {each.name: _describe(each.partitions_def) for each in definition.partitions_defs}
        return {"dimensions": parts} if all(parts.values()) else None
    if isinstance(definition, dg.StaticPartitionsDefinition):
        return {"keys": list(definition.get_partition_keys())}
    if not isinstance(definition, dg.TimeWindowPartitionsDefinition):
        return None
    return {
        "cron_schedule": definition.cron_schedule,
        "timezone": definition.timezone,
        "fmt": definition.fmt,
        "start": definition.start.timestamp(),
        "end": definition.end and definition.end.timestamp(),
        "end_offset": definition.end_offset,
        "exclusions": [getattr(each, "timestamp", each) for each in definition.exclusions or ()],
    }


def _build(described: dict[str, Any]) -> Partitions:
    if parts := described.get("dimensions"):
        return dg.MultiPartitionsDefinition({name: _build(each) for name, each in parts.items()})
    if "keys" in described:
        return dg.StaticPartitionsDefinition(described["keys"])

    def moment(cell: Any) -> Any:
        is_time = isinstance(cell, float)
        return datetime.fromtimestamp(cell, ZoneInfo(described["timezone"])) if is_time else cell

    fields = {name: moment(cell) for name, cell in described.items()}
    fields["exclusions"] = list(map(moment, described["exclusions"])) or None
    return dg.TimeWindowPartitionsDefinition(**fields)
