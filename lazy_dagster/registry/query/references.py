"""Which tables a query names, and which of their rows it can possibly want."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

Params = Sequence[Any] | Mapping[str, Any] | None
TablePath = tuple[str, ...]
_Node = dict[str, Any]

_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MOST_VALUES = 500
_NAMES_TABLES_IN_TEXT = re.compile(r'\bquery(_table)?"?\s*\(', re.I)
_WORD = r'"(?:[^"]|"")+"|[^\W\d]\w*'
_PATH = re.compile(rf"--.*|/\*(?s:.*?)\*/|'[^']*'|((?:{_WORD})(?:\s*\.\s*(?:{_WORD}))*)")


class Condition(NamedTuple):
    """A comparison of a column with text, as the SQL that follows the column's name."""

    column: str
    sql: str
    values: tuple[str, ...]


Uses = list[list[Condition]]
"""For each mention of a table, conditions that every row it uses must meet."""


def references(connection: DuckDBPyConnection, query: str, params: Params) -> dict[TablePath, Uses]:
    """The tables in a query. For statements other than SELECT, every name that could be one."""
    [(serialised,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(serialised)
    if tree["error"]:
        paths = (re.findall(_WORD, path) for path in _PATH.findall(query) if path)
        return {tuple(map(_unquote, path)): [[]] for path in paths}
    numbered = enumerate(params or (), 1)
    given = dict(params) if isinstance(params, Mapping) else {str(n): v for n, v in numbered}
    found: dict[TablePath, Uses] = defaultdict(list)
    pending: list[tuple[Any, _Node, set[str]]] = [(tree, {}, set())]
    while pending:
        node, parent, defined = pending.pop()  # `defined` has the names of the WITHs around it.
        inner: list[tuple[Any, _Node, set[str]]] = []
        if isinstance(node, list):
            inner = [(child, {}, defined) for child in node]
        elif isinstance(node, dict):
            if parent.get("type") == "RECURSIVE_CTE_NODE" and node is not parent["left"]:
                defined = {*defined, parent["cte_name"].lower()}
            for entry in node.get("cte_map", {}).get("map", ()):
                inner.append((entry["value"], {}, defined))
                defined = {*defined, entry["key"].lower()}
            if node.get("type") == "BASE_TABLE":
                path = tuple(node["qualified_name"]["path"])
                if len(path) > 1 or path[0].lower() not in defined:
                    found[path].append(_conditions(parent, node, given))
            inner += [(child, node, defined) for name, child in node.items() if name != "cte_map"]
        pending += reversed(inner)
    # query_table('rates') is a mention that the tree does not show, and it may want every row.
    return {path: [[]] for path in found} if _NAMES_TABLES_IN_TEXT.search(query) else found


def restriction(uses: Uses, columns: Mapping[str, str]) -> tuple[str, list[str]]:
    """A catalog condition that keeps every row in use. `columns` maps their names to ours."""
    clauses, values = [], []
    for use in uses:
        usable = [condition for condition in use if condition.column in columns]
        clauses.append(" AND ".join(f"{columns[c.column]} {c.sql}" for c in usable))
        values += [value for condition in usable for value in condition.values]
    if not clauses or not all(clauses) or len(values) > _MOST_VALUES:
        return "TRUE", []
    return f"({' OR '.join(clauses)})", values


def _conditions(select: _Node, table: _Node, given: Mapping[str, Any]) -> list[Condition]:
    """Only a WHERE right on the table counts: nothing has renamed, sampled or joined its rows."""
    if select.get("type") != "SELECT_NODE" or not select["where_clause"]:
        return []
    if select["sample"] or table["sample"] or table["column_name_alias"]:
        return []
    conditions = []
    for column, sql, operands in _comparisons(select["where_clause"]):
        *qualifier, name = column.get("column_names") or [""]
        texts = tuple(t for operand in operands if isinstance(t := _value(operand, given), str))
        ours = qualifier in ([], [table["alias"] or table["table_name"]])
        if ours and len(texts) == len(operands) and not any("\0" in text for text in texts):
            conditions.append(Condition(name.lower(), sql, texts))
    return conditions


def _comparisons(node: _Node) -> Iterator[tuple[_Node, str, list[_Node]]]:
    kind = node["type"]
    if kind == "CONJUNCTION_AND":
        for child in node["children"]:
            yield from _comparisons(child)
    elif kind in _OPERATORS:
        yield node["left"], f"{_OPERATORS[kind]} ?", [node["right"]]
    elif kind == "COMPARE_BETWEEN":
        yield node["input"], "BETWEEN ? AND ?", [node["lower"], node["upper"]]
    elif kind == "COMPARE_IN":
        column, *options = node["children"]
        yield column, f"IN ({', '.join('?' * len(options))})", options


def _value(node: _Node, given: Mapping[str, Any]) -> Any:
    if node["type"] == "VALUE_PARAMETER":
        return given.get(node["identifier"])
    constant = node.get("literal", {})
    return constant["text"] if constant.get("kind") == "STRING" else None


def _unquote(word: str) -> str:
    return word[1:-1].replace('""', '"') if word.startswith('"') else word
