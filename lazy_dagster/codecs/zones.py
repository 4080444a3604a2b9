"""Time zones, kept by their rules and not merely by today's offset."""

from __future__ import annotations

import datetime as dt
import importlib
from zoneinfo import ZoneInfo

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Node


def pack_zone(zone: dt.tzinfo) -> Node:
    """A zone as [library, key] or ["fixed", seconds, name]."""
    library = type(zone).__module__.partition(".")[0]
    if isinstance(zone, ZoneInfo) and zone.key:
        return ["zoneinfo", zone.key]
    if library == "pytz" and (key := getattr(zone, "zone", None)):
        return ["pytz", key]
    if library == "dateutil" and "zoneinfo/" in (file := getattr(zone, "_filename", "")):
        return ["dateutil", file.rpartition("zoneinfo/")[2]]
    offset = zone.utcoffset(None)
    if offset is None:
        raise CodecError(f"a {type(zone).__name__} time zone has no name; use zoneinfo.ZoneInfo")
    name = zone.tzname(None) if type(zone) is dt.timezone else None
    default = dt.timezone(offset).tzname(None)
    return ["fixed", offset.total_seconds(), None if name == default else name]


def unpack_zone(node: Node) -> dt.tzinfo:
    """The zone that `pack_zone` described."""
    zone: dt.tzinfo
    match node:
        case ["fixed", seconds, name]:
            offset = dt.timedelta(seconds=seconds)
            zone = dt.timezone(offset) if name is None else dt.timezone(offset, name)
        case ["pytz", key]:
            zone = importlib.import_module("pytz").timezone(key)
        case ["dateutil", key]:
            zone = importlib.import_module("dateutil.tz").gettz(key)
        case _:
            zone = ZoneInfo(node[1])
    return zone
