"""Runs a SELECT so that the same input always gives the same rows in the same order.

Groups have no order of their own, so they are sorted. Any other query runs as it is written, on one
thread if its order or its values could depend on how threads share the work.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from lazy_dagster.codecs.tables.sql_types import parts
from lazy_dagster.registry.query.references import Params

_Node = dict[str, Any]

# What DuckDB's plans call the operators whose values, or whose order, threads can change.
_PICKS_ROWS = "WINDOW|LIMIT|TOP_N|SAMPLE|ASOF|POSITIONAL|REC_"
_MOVES_ROWS = "JOIN|CROSS|GROUP_BY|ORDER_BY|CTE"
_ANY_ORDER = re.compile(r"(count|count_star|count_if|min|max|(bool|bit)_(and|or))\(")
# Values of these types can be equal and yet differ: 0.0 and -0.0, or a month and 30 days.
_EQUAL_BUT_DIFFERENT = {"float", "double", "interval"}
# The value itself, but a query that gives it a float cannot be planned: there is no such field.
_EXACT = """CREATE TEMP MACRO "exact number"(x) AS struct_extract(
    {'exact': x}, if(typeof(x) IN ('FLOAT', 'DOUBLE', 'UHUGEINT', 'INTERVAL'), 'float', 'exact'))"""


class Repeatable(str):
    """A SELECT for which `Registry.sql` gives the `repeatable` relation."""


def repeatable(connection: DuckDBPyConnection, query: str, params: Params) -> DuckDBPyRelation:
    """The relation of one SELECT. It may limit the connection to one thread."""
    types, select = connection.sql(query, params=params).types, _parse(connection, query)
    text = _sorted(connection, select, len(types)) if _gives_plain_groups(select) else None
    kinds = {part.id for kind in types for _, part in parts(kind)}
    can_differ = bool(kinds & _EQUAL_BUT_DIFFERENT) or "collate" in query.lower()
    if not _suits_threads(connection, query, params, bool(text), can_differ):
        connection.execute("SET threads = 1")
    return connection.sql(text or query, params=params)


def _gives_plain_groups(select: _Node) -> bool:
    """Whether the rows are groups, and nothing but the outermost ORDER BY asks for an order."""
    own, distinct = _modifiers(select, "ORDER"), _modifiers(select, "DISTINCT")
    for node in _nodes(select):
        if node.get("distinct_on_targets") or (node.get("orders") and id(node) not in map(id, own)):
            return False
    if select["type"] == "SET_OPERATION_NODE":
        return not (select["setop_all"] and select["setop_type"].startswith("UNION"))
    by_all = select.get("aggregate_handling") == "FORCE_AGGREGATES"
    return bool(distinct or by_all or select.get("group_sets"))


def _sorted(connection: DuckDBPyConnection, select: _Node, width: int) -> str | None:
    """The query with every column added to its ORDER BY; None if DuckDB cannot write that out."""
    positions = ", ".join(str(at + 1) for at in range(width))
    (by_all,) = _parse(connection, f"SELECT 1 ORDER BY {positions}")["modifiers"]
    own = _modifiers(select, "ORDER")
    if not own:
        select["modifiers"].insert(len(_modifiers(select, "DISTINCT")), by_all)
    elif not _is_order_by_all(own[-1]["orders"]):
        own[-1]["orders"] += by_all["orders"]
    try:
        text = _unparse(connection, select)
    except duckdb.SerializationException:  # It is nested too deeply.
        return None
    return text if _parse(connection, text) == select else None


def _is_order_by_all(orders: list[_Node]) -> bool:
    match orders:
        case [{"expression": {"class": "STAR", "expr": None, "exclude_list": []}}]:
            return True
    return False


def _suits_threads(
    connection: DuckDBPyConnection, query: str, params: Params, is_sorted: bool, can_differ: bool
) -> bool:
    """Whether the plan shows that any number of threads give the same result."""
    connection.execute(_EXACT)
    (exact,) = _parse(connection, 'SELECT "exact number"(0)')["select_list"]

    def without_sums(node: _Node) -> _Node:
        """A plan does not show types, so an exact sum is planned as a max, and no other is."""
        if node.get("class") != "FUNCTION" or node["function_name"] not in ("sum", "avg"):
            return node
        checked = [{"name": "", "expression": exact | {"arguments": node["arguments"]}}]
        return node | {
            "function_name": "max",
            "qualified_name": {"path": ["max"]},
            "arguments": checked,
        }

    select = _parse(connection, query, without_sums)
    # The outermost LIMIT takes rows whose order is fixed.
    select["modifiers"] = [each for each in select["modifiers"] if "LIMIT" not in each["type"]]
    try:
        explain = f"EXPLAIN (FORMAT json) {_unparse(connection, select)}"
        [(_, plan)] = connection.execute(explain, params).fetchall()
    except duckdb.Error:
        return False
    unsafe = _PICKS_ROWS if is_sorted else f"{_PICKS_ROWS}|{_MOVES_ROWS}"
    aggregates: list[str] = []
    for node in _nodes(json.loads(plan)):
        if re.search(unsafe, node.get("name", "")) or "Sample Method" in node:
            return False
        found = node.get("Aggregates") or []
        aggregates += [found] if isinstance(found, str) else found
    compares = is_sorted or bool(aggregates)
    return all(map(_ANY_ORDER.match, aggregates)) and not (compares and can_differ)


def _modifiers(node: _Node, kind: str) -> list[_Node]:
    return [each for each in node.get("modifiers", ()) if each["type"].startswith(kind)]


def _nodes(tree: Any) -> Iterator[_Node]:
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def _parse(
    connection: DuckDBPyConnection, query: str, change: Callable[[_Node], _Node] = dict
) -> _Node:
    """The syntax tree of a SELECT, without its positions in the text; empty if it has an error."""

    def placeless(node: _Node) -> _Node:
        return change({k: v for k, v in node.items() if not k.startswith("query_location")})

    [(text,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(text, object_hook=placeless)
    return {} if tree["error"] else dict(tree["statements"][0]["node"])


def _unparse(connection: DuckDBPyConnection, select: _Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": select}]})
    [(text,)] = connection.execute("SELECT json_deserialize_sql(?)", [tree]).fetchall()
    return str(text)
