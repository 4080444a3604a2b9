"""pandas' own scalars, which turn up in labels, in object columns and on their own."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Leaf, Node, Reader, Writer
from lazy_dagster.codecs.scalars import pack_zone, unpack_zone

_OFFSETS = {name: getattr(pd.offsets, name) for name in vars(pd.offsets)["__all__"]}


def _pack_time(value: Any, _: Writer) -> Node:
    tag = "pandas.timestamp" if isinstance(value, pd.Timestamp) else "pandas.timedelta"
    node = {"$": tag, "v": str(value), "ticks": int(value.asm8.view("i8")), "unit": value.unit}
    zone = getattr(value, "tzinfo", None)
    return node if zone is None else {**node, "zone": pack_zone(zone)}


def _unpack_timestamp(node: Node, _: Reader) -> pd.Timestamp:
    value = pd.Timestamp(np.datetime64(node["ticks"], node["unit"]))
    if "zone" in node:
        return value.tz_localize("UTC").tz_convert(unpack_zone(node["zone"]))
    return value


def _pack_interval(value: Any, writer: Writer) -> Node:
    ends = CLOSED.pack([value.left, value.right, value.closed], writer)
    return {"$": "pandas.interval", "v": ends}


def _pack_offset(offset: Any, writer: Writer) -> Node:
    options = {name: value for name, value in sorted(offset.kwds.items()) if name != "calendar"}
    node = {"$": "pandas.offset", "v": offset.freqstr}
    with suppress(ValueError):  # offsets like DateOffset(months=1) have no short name
        if to_offset(offset.freqstr) == offset:
            return node
    options |= {"n": offset.n, "normalize": offset.normalize}
    node |= {"class": type(offset).__name__, "options": CLOSED.pack(options, writer)}
    if _unpack_offset(node, Reader()) != offset:
        raise CodecError(f"the frequency {offset.freqstr} cannot be rebuilt; set freq to None")
    return node


def _unpack_offset(node: Node, reader: Reader) -> Any:
    if "class" not in node:
        return to_offset(node["v"])
    return _OFFSETS[node["class"]](**CLOSED.read(node["options"], reader))


LEAVES = (
    Leaf("pandas.na", (type(pd.NA),), lambda *_: {"$": "pandas.na"}, lambda *_: pd.NA),
    Leaf("pandas.nat", (type(pd.NaT),), lambda *_: {"$": "pandas.nat"}, lambda *_: pd.NaT),
    Leaf("pandas.timestamp", (pd.Timestamp,), _pack_time, _unpack_timestamp),
    Leaf(
        "pandas.timedelta",
        (pd.Timedelta,),
        _pack_time,
        lambda node, _: pd.Timedelta(np.timedelta64(node["ticks"], node["unit"])),
    ),
    Leaf(
        "pandas.period",
        (pd.Period,),
        lambda p, _: {"$": "pandas.period", "v": str(p), "ordinal": p.ordinal, "freq": p.freqstr},
        lambda node, _: pd.Period(ordinal=node["ordinal"], freq=node["freq"]),
    ),
    Leaf(
        "pandas.interval",
        (pd.Interval,),
        _pack_interval,
        lambda node, reader: pd.Interval(*CLOSED.read(node["v"], reader)),
    ),
    Leaf("pandas.offset", tuple(_OFFSETS.values()), _pack_offset, _unpack_offset),
)
