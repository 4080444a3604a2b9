"""The standard library's scalars and time zones, and handles on other artifacts."""

import datetime as dt
import importlib
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

from lazy_dagster.codecs.base import ArtifactRef, CodecError
from lazy_dagster.codecs.manifest import Leaf, Node, Reader, Writer, text_leaf

_WHOLE_DIGITS = 20
_SPAN_UNITS = ("days", "seconds", "microseconds")


def sql_precision(numbers: Iterable[Decimal | None], scale: int) -> int:
    """The digits of a DECIMAL that holds these finite numbers, and leaves room if it can.

    With all 38 digits taken, DuckDB would round 0.125 to this scale in a CASE or a UNION.
    """
    whole = max((number.adjusted() + 1 for number in numbers if number), default=0)
    return max(scale + whole, scale, min(scale + _WHOLE_DIGITS, 38))


def _pack_int(value: int, _: Writer) -> Node:
    # Python refuses to print an integer of over 640 to 4,300 digits in decimal.
    return value if value.bit_length() < 2000 else {"$": "int", "v": hex(value)}


def pack_zone(zone: dt.tzinfo) -> Node:
    """A zone by its rules, not today's offset: [library, key] or ["fixed", seconds, name]."""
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


def _pack_clock(value: dt.datetime | dt.time, _: Writer) -> Node:
    node: Node = {"$": type(value).__name__, "v": value.isoformat()}
    if value.fold:
        node["fold"] = 1
    if value.tzinfo is not None:
        node["zone"] = pack_zone(value.tzinfo)
        if node["zone"][0] == "pytz" and _unpack_clock(node, Reader()).isoformat() != node["v"]:
            raise CodecError("its pytz offset is not its zone's; use localize() or ZoneInfo")
    return node


def _unpack_clock(node: Node, _: Reader) -> dt.datetime | dt.time:
    value = (dt.datetime if node["$"] == "datetime" else dt.time).fromisoformat(node["v"])
    if "zone" in node:
        zone = unpack_zone(node["zone"])
        if node["zone"][0] == "pytz" and isinstance(value, dt.datetime):
            value = value.astimezone(zone)  # pytz keeps the offset in the zone object
        else:
            value = value.replace(tzinfo=zone)
    return value.replace(fold=1) if "fold" in node else value


def _pack_ref(ref: ArtifactRef[object], writer: Writer) -> Node:
    writer.refs.append(ref.hash)
    return {"$": "ref", "v": ref.hash, "hint": writer.add_hint([ref.codec, ref.size, ref.is_table])}


LEAVES = (
    Leaf("int", (int,), _pack_int, lambda node, _: int(node["v"], 16)),
    Leaf("datetime", (dt.datetime,), _pack_clock, _unpack_clock),
    Leaf("time", (dt.time,), _pack_clock, _unpack_clock),
    Leaf("ref", (ArtifactRef,), _pack_ref, lambda n, r: ArtifactRef(n["v"], *r.hints[n["hint"]])),
    text_leaf("date", dt.date, load=dt.date.fromisoformat),
    text_leaf(
        "timedelta",
        dt.timedelta,
        load=lambda fields: dt.timedelta(**fields),
        dump=lambda span: {unit: getattr(span, unit) for unit in _SPAN_UNITS},
    ),
    text_leaf("decimal", Decimal),
    text_leaf("fraction", Fraction),
    text_leaf("complex", complex, load=lambda xy: complex(*xy), dump=lambda z: [z.real, z.imag]),
    text_leaf("range", range, load=lambda r: range(*r), dump=lambda r: [r.start, r.stop, r.step]),
    text_leaf("uuid", UUID),
    text_leaf("posix_path", PurePosixPath),
    text_leaf("windows_path", PureWindowsPath),
)
