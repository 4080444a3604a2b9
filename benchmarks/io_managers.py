"""RegistryIOManager against Dagster's DuckDB, Delta, Polars and pickle IO managers.

    python -m benchmarks.io_managers [--quick] [--only market:100000 ...] [--exactness]

Each contender is a process, and they take turns at real materialisations. The peers run in
`.venv-peers-io`, which the first run makes with uv. Linux only; allow 16 GB for a full run.
"""

import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import pyarrow as pa

from benchmarks.harness import Worker, command_line, environment, print_summary
from benchmarks.io_managers_data import FRAMES, TWO_COLUMNS, over_a_year
from benchmarks.io_managers_report import Results, exactness, report, targets

# Its IO manager, its kind of frame, and whether it runs in the peers' environment.
CONTENDERS = {
    "registry, polars": ("registry", "polars", True),
    "registry, pandas 2": ("registry", "pandas", True),
    "registry, pandas 3": ("registry", "pandas", False),
    "DuckDB": ("duckdb", "pandas", True),
    "Delta": ("delta", "pandas", True),
    "Polars": ("polars", "polars", True),
    "pickle": ("pickle", "pandas", True),
}
# A frame and its rows; "year" cells spread them over 365 partitions. The last number is rounds.
FULL = [
    *("market:1000:5", "market:100000:3", "market:1000000:2", "market:10000000:1"),
    *("text:1000:5", "text:100000:3", "text:1000000:1"),
    *("wide:1000:3", "wide:30000:1"),
    *("market-year:365000:3", "text-year:365000:3"),
]
QUICK = ["market:1000:1", "text:100000:1", "wide:100:1", "market-year:36500:1"]


def start(name: str, scratch: str) -> Worker:
    manager, library, is_peer = CONTENDERS[name]
    python = environment(".venv-peers-io", "io-requirements.txt") if is_peer else sys.executable
    return Worker(python, "benchmarks.peers.io_worker", manager, library, scratch=scratch)


def measure(workers: dict[str, Worker], cell: str, scratch: str, results: Results) -> None:
    name, rows, rounds = (*cell.split(":"), "3")[:3]
    kind, _, is_year = name.partition("-")
    table = FRAMES[kind](int(rows))
    table = over_a_year(table) if is_year else table
    with pa.ipc.new_file(file := f"{scratch}/table.arrow", table.schema) as writer:
        writer.write_table(table)
    for worker in workers.values():
        worker.ask("load", file)
        if is_year:
            worker.ask("fill_year")
    request = ["read_year"] if is_year else ["round", TWO_COLUMNS[kind]]
    samples = defaultdict(list)
    order = list(workers)
    for _ in range(int(rounds)):
        for contender in order:
            for operation, figures in workers[contender].ask(*request).items():
                samples[operation, contender].append(figures)
        order.reverse()
    for (operation, contender), taken in samples.items():
        medians = {figure: median(each[figure] for each in taken) for figure in taken[0]}
        results[operation][f"{kind} {int(rows):,}"][contender] = medians


def main() -> None:
    parser = command_line(__doc__, "four small cells, one round each")
    parser.add_argument("--only", nargs="+", metavar="FRAME:ROWS[:ROUNDS]")
    parser.add_argument("--exactness", action="store_true", help="count changed frames instead")
    options = parser.parse_args()
    results: Results = defaultdict(lambda: defaultdict(dict))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        if options.exactness:
            names = ("registry, pandas 2", "DuckDB", "Delta")
            counts = {n: stack.enter_context(start(n, scratch)).ask("exactness") for n in names}
            print(exactness(counts))
            return
        workers = {name: stack.enter_context(start(name, scratch)) for name in CONTENDERS}
        measure(workers, "market:10:1", scratch, defaultdict(lambda: defaultdict(dict)))  # Imports.
        for cell in options.only or (QUICK if options.quick else FULL):
            print(cell, file=sys.stderr)
            measure(workers, cell, scratch, results)
    print(report(results))
    print_summary(targets(results))


if __name__ == "__main__":
    main()
