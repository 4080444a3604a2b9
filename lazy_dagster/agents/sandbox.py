"""Runs a model's SQL in a process of its own, which holds only the tables it was handed."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from lazy_dagster.agents import sql_worker
from lazy_dagster.agents.errors import AgentError, ToolError
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import Registry

MAX_QUERY_CHARS = 20_000
# No secrets, and no thread pools or arenas that would count against the memory limit.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
_NEEDED = {"LD_LIBRARY_PATH", "PYTHONHOME"}  # by some builds of Python, to start at all
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], None, '__main__')"
)


@dataclass(frozen=True)
class SqlLimits:
    """What one query may return and use. `table_bytes` bounds the tables it names, uncompressed."""

    rows: int = 200
    seconds: float = 20
    memory_bytes: int = 512 << 20
    table_bytes: int = 2 << 30

    def __post_init__(self) -> None:
        if min(self.rows, self.seconds, self.memory_bytes, self.table_bytes) <= 0:
            raise ValueError(f"Every limit must be above zero: {self}.")


def run_query(
    query: str,
    tables: Mapping[str, ArtifactRef[Any]],
    registry: Registry,
    limits: SqlLimits,
    chars: int,
) -> str:
    """The result of one SELECT as CSV of about `chars` at most, or a `ToolError` that says why.

    A sandbox that cannot start is no fault of the query, so that is an `AgentError`.
    """
    if len(query) > MAX_QUERY_CHARS:
        raise ToolError(f"A query may have {MAX_QUERY_CHARS:,} characters at most.")
    words = set(re.findall(r"\w+", query.lower()))
    named = {name: ref for name, ref in tables.items() if name in words}
    job = {"query": query, "tables": list(named), "rows": limits.rows, "chars": chars}
    job |= {"seconds": limits.seconds, "memory": limits.memory_bytes}
    search_path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
    with subprocess.Popen(
        [sys.executable, "-I", "-c", _START, sql_worker.__file__, *search_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=_ENVIRONMENT | {name: os.environ[name] for name in _NEEDED & os.environ.keys()},
    ) as worker:
        assert worker.stdin is not None
        try:
            with suppress(BrokenPipeError):  # its errors say why it stopped reading
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                _send_tables(worker.stdin, named, registry, limits.table_bytes)
            output, errors = worker.communicate()
        finally:
            worker.kill()
            with suppress(BrokenPipeError):  # unsent bytes must not hide the error on its way out
                worker.stdin.close()
    _, ready, answer = output.decode().partition(sql_worker.READY)
    if not ready:
        said = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = said or f"it ended with status {worker.returncode}"
        raise AgentError(f"The sandbox for an agent's SQL could not start: {cause}")
    if worker.returncode == -signal.SIGALRM:
        raise ToolError(f"The query was stopped after {limits.seconds:g} seconds.")
    if worker.returncode:
        raise ToolError("The query ended its process, most likely by running out of memory.")
    reply: dict[str, str] = json.loads(answer)
    if "error" in reply:
        raise ToolError(f"{reply['error']}\nThe tables are: {', '.join(tables) or 'none'}.")
    return reply["rows"]


def _send_tables(
    pipe: IO[bytes], tables: Mapping[str, ArtifactRef[Any]], registry: Registry, limit: int
) -> None:
    # Through a pipe, so that an encrypted registry's tables never lie on disk in the clear.
    import pyarrow as pa

    from lazy_dagster.codecs.tables.column_types import restored
    from lazy_dagster.registry.query.diff import refused_as_text
    from lazy_dagster.registry.query.session import plain_rows

    sent = 0
    for ref in tables.values():
        rows = plain_rows(registry, ref)
        casts = dict(refused_as_text(registry, ref))
        kinds = dict(zip(rows.columns, rows.types, strict=True))
        refused = {name for name, _ in casts}
        # To Arrow, an enum is text.
        casts |= {(name, ()): str(kind) for name, kind in kinds.items() if name not in refused}
        cells = {"cells": json.dumps([restored(*column, casts) for column in kinds.items()])}
        batches = rows.to_arrow_reader(65_536)
        with pa.ipc.new_stream(pipe, batches.schema.with_metadata(cells)) as stream:
            for batch in batches:
                sent += batch.nbytes
                if sent > limit:
                    raise ToolError(
                        f"These tables exceed the {limit:,} bytes that one query may read. "
                        "Use describe_table or sample_table."
                    )
                stream.write_batch(batch)
