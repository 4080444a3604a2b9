"""A manifest as ordinary JSON, for people and for SQL."""

import json
import math
from itertools import islice
from typing import Any

from lazy_dagster.codecs.containers import MAPPINGS
from lazy_dagster.codecs.json_text import json_writer
from lazy_dagster.codecs.manifest import Node, tag_of
from lazy_dagster.codecs.summary import MAX_TEXT, clip


class DecimalText(str):
    """A decimal in plain data. SQL must not order it as text: "9.00" would follow "10.00"."""


class MomentText(str):
    """A time with a zone, in whole microseconds. As text, two offsets would be out of order."""


_to_json = json_writer(ensure_ascii=False)


def plain(node: Node, most: int | None = None) -> Any:
    """A node without its tags and hidden fields, with at most `most` items in all, if given."""
    if isinstance(node, list):
        return [plain(item, _share(most, len(node))) for item in node[:most]]
    if not isinstance(node, dict):
        if isinstance(node, float) and not math.isfinite(node):
            return json.dumps(node)
        return clip(node, MAX_TEXT) if most and isinstance(node, str) else node
    tag = tag_of(node)
    if tag is None or tag == "object" or tag in MAPPINGS:
        items = node["v"] if tag else node
        pairs = islice(items.items() if isinstance(items, dict) else items, most)
        return {_key(key): plain(item, _share(most, len(items))) for key, item in pairs}
    if tag == "decimal" and not most:
        return DecimalText(node["v"])
    is_fine = node.get("unit") == "ns" and node.get("ticks", 0) % 1000
    if tag in ("datetime", "pandas.timestamp") and node.get("zone") and not is_fine:
        return MomentText(node["v"])
    if "rows" in node:
        return f"<table of {node['rows']:,} rows>"
    if "shape" in node:
        return f"<array of shape {tuple(node['shape'])}>"
    if "size" in node:
        return f"<{node.get('name', tag)}, {node['size']:,} bytes>"
    return plain(node.get("v"), most)


def _share(most: int | None, items: int) -> int | None:
    return most and max(1, most // max(1, min(items, most)))


def _key(node: Node) -> str:
    key = plain(node)
    return key if isinstance(key, str) else json.dumps(key)


def preview(node: Node) -> str:
    """The start of a value as text."""
    short = plain(node, MAX_TEXT)
    return clip(short if isinstance(short, str) else _to_json(short), MAX_TEXT)
