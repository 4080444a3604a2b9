"""RegistryIOManager against Dagster's DuckDB, Delta, Polars and pickle IO managers.

    python -m benchmarks.io_managers [--quick] [--only market:100000 ...] [--exactness]

Each contender is a process, and they take turns at real materialisations. The peers run in
`.venv-peers-io`, which the first run makes with uv. Linux only; allow 16 GB for a full run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa

from benchmarks.io_managers_data import FRAMES, TWO_COLUMNS, over_a_year
from benchmarks.io_managers_report import Results, exactness, report

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".venv-peers-io"
REQUIREMENTS = ROOT / "benchmarks/peers/io-requirements.txt"

# Its IO manager, its kind of frame, and whether it runs in the peers' environment.
CONTENDERS = {
    "registry, pandas 3": ("registry", "pandas", False),
    "registry, polars": ("registry", "polars", False),
    "registry, pandas 2": ("registry", "pandas", True),
    "DuckDB": ("duckdb", "pandas", True),
    "Delta": ("delta", "pandas", True),
    "Polars": ("polars", "polars", True),
    "pickle": ("pickle", "pandas", True),
}
# A frame and its rows; "year" cells spread them over 365 partitions. The last number is rounds.
FULL = [
    *("market:1000:3", "market:100000:3", "market:1000000:3", "market:10000000:1"),
    *("text:1000:3", "text:100000:3", "text:1000000:1"),
    *("wide:1000:3", "wide:30000:1"),
    *("market-year:365000:3", "text-year:365000:3"),
]
QUICK = ["market:1000:1", "text:100000:1", "wide:100:1", "market-year:36500:1"]


def peers_python() -> Path:
    """The peers' interpreter, in an environment that matches the pinned requirements."""
    python, installed = PEERS / "bin/python", PEERS / "requirements.txt"
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, PEERS], check=True)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", python]
        subprocess.run([*install, "-r", REQUIREMENTS], check=True)
        shutil.copy(REQUIREMENTS, installed)
    return python


def start(name: str, scratch: str) -> subprocess.Popen[str]:
    manager, library, is_peer = CONTENDERS[name]
    python = peers_python() if is_peer else sys.executable
    return subprocess.Popen(
        [python, "-m", "benchmarks.peers.io_worker", manager, library],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": scratch, "DAGSTER_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(worker: Any, *request: Any) -> Any:
    print(json.dumps(request), file=worker.stdin, flush=True)
    if not (reply := worker.stdout.readline()):
        sys.exit(f"{worker.args[-2]} failed at {request}; its error is above.")
    return json.loads(reply)


def measure(workers: dict[str, Any], cell: str, scratch: str, results: Results) -> None:
    name, rows, rounds = (*cell.split(":"), "3")[:3]
    kind, _, is_year = name.partition("-")
    table = FRAMES[kind](int(rows))
    table = over_a_year(table) if is_year else table
    with pa.ipc.new_file(file := f"{scratch}/table.arrow", table.schema) as writer:
        writer.write_table(table)
    for worker in workers.values():
        ask(worker, "load", file)
        if is_year:
            ask(worker, "fill_year")
    request = ["read_year"] if is_year else ["round", TWO_COLUMNS[kind]]
    samples = defaultdict(list)
    order = list(workers)
    for _ in range(int(rounds)):
        for contender in order:
            for operation, figures in ask(workers[contender], *request).items():
                samples[operation, contender].append(figures)
        order.reverse()
    for (operation, contender), taken in samples.items():
        medians = {figure: median(each[figure] for each in taken) for figure in taken[0]}
        results[operation][f"{kind} {int(rows):,}"][contender] = medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="FRAME:ROWS[:ROUNDS]")
    parser.add_argument("--exactness", action="store_true", help="count changed frames instead")
    options = parser.parse_args()
    results: Results = defaultdict(lambda: defaultdict(dict))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        if options.exactness:
            names = ("registry, pandas 2", "DuckDB", "Delta")
            counts = {n: ask(stack.enter_context(start(n, scratch)), "exactness") for n in names}
            print(exactness(counts))
            return
        workers = {name: stack.enter_context(start(name, scratch)) for name in CONTENDERS}
        measure(workers, "market:10:1", scratch, defaultdict(lambda: defaultdict(dict)))  # Imports.
        for cell in options.only or (QUICK if options.quick else FULL):
            print(cell, file=sys.stderr)
            measure(workers, cell, scratch, results)
    print(report(results))


if __name__ == "__main__":
    main()
