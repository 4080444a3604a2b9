"""The process that runs one query written by a model, and then ends.

It is started as a script, with no secrets in its environment. It reads a JSON line and an Arrow
stream per table from stdin. It writes `READY` once it is locked down, and then one JSON object.
It is never told where the registry is.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from lazy_dagster.codecs.csv_text import csv_line
from lazy_dagster.codecs.tables.sql_types import identifier

CELL_CHARS = 500
READY = "The sandbox is ready."
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_INTERPRETER_BYTES = 512 << 20


def as_csv(relation: Any, rows: int, chars: int) -> str:
    """The first rows of a DuckDB relation, within `chars`, saying so if any were left out."""
    cells = ", ".join(
        f"left(#{n + 1}::varchar, {CELL_CHARS + 1})" for n in range(len(relation.columns))
    )
    found = relation.limit(rows + 1).project(cells).fetchall()
    text = ""
    for number, row in enumerate([relation.columns, *found]):
        line = csv_line(map(_shortened, row), null="NULL")
        if number > rows or len(text) + len(line) > chars:
            return f"{text}[Cut after {max(number - 1, 0)} rows. Aggregate or select less.]"
        text += line
    return text


def _shortened(cell: str | None) -> str | None:
    return cell[:CELL_CHARS] + "…" if cell and len(cell) > CELL_CHARS else cell


def _objects(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _objects(child)


def _require_reading(connection: Any, query: str) -> None:
    """Judge the query by DuckDB's own parse, so that no second parser can read it differently."""
    tree = json.loads(connection.execute("select json_serialize_sql(?)", [query]).fetchall()[0][0])
    if tree["error"] and tree["error_type"] == "parser":
        raise ValueError(tree["error_message"])
    if tree["error"] or len(tree["statements"]) != 1:
        raise ValueError("Only one SELECT statement is allowed.")
    for node in _objects(tree):
        kind = str(node.get("type"))
        if kind.endswith("_NODE") and kind not in _READING_NODES:
            raise ValueError("Only one SELECT statement is allowed.")
        if kind == "TABLE_FUNCTION":
            name = node["function"].get("function_name")
            if name not in _TABLE_FUNCTIONS:
                raise ValueError(f"The table function {name} is not allowed.")


def _open_sandbox(job: dict[str, Any]) -> Any:
    """A DuckDB connection that holds the tables, in a process that is under its limits."""
    import resource

    import duckdb
    import pyarrow as pa

    connection = duckdb.connect(
        config={
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": 1,
            "memory_limit": f"{job['memory']}B",
        }
    )
    connection.execute("set TimeZone = 'UTC'; set lock_configuration = true")
    held = 0
    for name in job["tables"]:
        table = pa.ipc.open_stream(sys.stdin.buffer).read_all()
        sent = zip(table.column_names, json.loads(table.schema.metadata[b"cells"]), strict=True)
        cells = (f"{cell} AS {identifier(column)}" for column, cell in sent)
        connection.from_arrow(table).project(", ".join(cells)).create_view(name)
        held += table.nbytes

    # DuckDB's own limit misses some allocations and its interrupt some loops; the kernel's do not.
    allowed = _INTERPRETER_BYTES + job["memory"]
    try:
        resource.setrlimit(resource.RLIMIT_DATA, (allowed + held, allowed + held))
    except (ValueError, OSError):  # macOS does not let it be lowered.
        threading.Thread(target=_exit_on_growth, args=[allowed], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, job["seconds"])
    return connection


def _exit_on_growth(allowed: int) -> None:
    """End the process once its peak memory has grown by `allowed` bytes."""
    from resource import RUSAGE_SELF, getrusage

    unit, start = 1 if sys.platform == "darwin" else 1024, getrusage(RUSAGE_SELF).ru_maxrss
    while (getrusage(RUSAGE_SELF).ru_maxrss - start) * unit < allowed:
        time.sleep(0.02)
    os._exit(1)


def _main() -> None:
    job = json.loads(sys.stdin.buffer.readline())
    connection = _open_sandbox(job)
    print(READY, flush=True)
    try:
        _require_reading(connection, job["query"])
        reply = {"rows": as_csv(connection.sql(job["query"]), job["rows"], job["chars"])}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"[:2000]}
    print(json.dumps(reply))


if __name__ == "__main__":
    _main()
