"""Plans against lazybridge, LangGraph, DBOS and Hamilton, at equal durability.

    python -m benchmarks.engines [--quick] [--only ENGINE ...]

Each engine is a process, and they take turns at running the same functions. The peers run in
`.venv-peers`, which the first run makes with uv. benchmarks/peers/ has each one's settings.
"""

import sys
import tempfile
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from benchmarks.harness import (
    Figure,
    Worker,
    command_line,
    duration,
    environment,
    print_summary,
    race,
    table,
)

OURS, BY_HAND = "lazy_dagster", "by_hand"
NAMES = {
    OURS: "ours",
    "lazybridge": "lazybridge",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "hamilton": "Hamilton",
    BY_HAND: "parquet by hand",
    "bare_sqlite": "a bare commit",
}
PEERS = ("lazybridge", "langgraph", "dbos", "hamilton")
ENOUGH = 3.0  # An engine gets no more rounds of some work once they have taken so many seconds.
NOTES = """\
Wall time of the median round, with CPU time in brackets. An engine's rounds end after three
seconds, so a slower one runs once. Imports, building the plan and opening the store are not timed.
Every run's result is checked, and for frames also that no finished step ran again.

Every engine syncs a finished step before the next one starts, and every SQLite file is in WAL mode.
By strace, a small step takes one sync in ours, lazybridge and DBOS, two in LangGraph and three in
Hamilton. lazybridge runs each key under its own name, since its `run_many` cannot resume one.
Hamilton does not sync its result files, so it is given a store that does. Its frames are hashed by
a registered function, which is much faster than its own. LangGraph runs with `durability="sync"`.
LangGraph, DBOS and Hamilton pickle frames, and lazybridge cannot store one. "By hand" is pandas'
`to_parquet`, a sync and a rename, with no hash, catalog, lock or check of changed code. "A bare
commit" is one synced SQLite row for each step: the least that any durable engine can take."""


class Work(NamedTuple):
    """`kind` and `size` go to benchmarks/peers/workloads.py. The time is divided by `per`."""

    title: str
    kind: str
    size: int
    rivals: tuple[str, ...]
    target: float
    rounds: int = 3
    per: int = 1


def works(quick: bool) -> list[Work]:
    lengths = {20: 5, 200: 3} if quick else {20: 21, 200: 7, 1000: 5}
    keys, rows = (100, 100_000) if quick else (1000, 1_000_000)
    small, framed = (*PEERS, "bare_sqlite"), (*PEERS[1:], BY_HAND)
    unchanged = "A new pass of unchanged pure steps"
    return [
        *(
            Work(f"One step in a chain of {length:,}", "chain", length, small, 2, rounds, length)
            for length, rounds in lengths.items()
        ),
        Work(f"{keys:,} keys of 3 steps", "keys", keys, small, 2),
        Work(f"Five steps over {rows:,} rows, failing and resuming", "resume", rows, framed, 2),
        Work(f"{unchanged}: five over {rows:,} rows", "cached_frames", rows, ("hamilton",), 10),
        Work(f"{unchanged}: 200 on integers", "cached_chain", 200, ("hamilton",), 10, 7),
    ]


def measure(workers: dict[str, Worker], work: Work) -> dict[str, tuple[float, ...]]:
    """Each engine's wall and CPU seconds. The order is reversed after every round."""
    order = [name for name in (OURS, *work.rivals) if name in workers]
    samples: dict[str, list[list[float]]] = {name: [] for name in order}
    for name in order:
        workers[name].ask("prepare", work.kind, work.size)
    for _ in range(work.rounds):
        for name in order:
            if sum(wall for wall, _ in samples[name]) < ENOUGH:
                samples[name].append(workers[name].ask("round"))
        order.reverse()
    for name in order:
        workers[name].ask("finish")
    return {
        name: tuple(median(times) / work.per for times in zip(*taken, strict=True))
        for name, taken in samples.items()
    }


def figures(results: dict[Work, dict[str, tuple[float, ...]]]) -> list[Figure]:
    found = []
    for work, times in results.items():
        ours = times[OURS][0]
        if peers := {NAMES[name]: times[name][0] for name in PEERS if name in times}:
            found.append(race(work.title, ours, peers, work.target))
        if BY_HAND in times:
            found.append(race("The same", ours, {NAMES[BY_HAND]: times[BY_HAND][0]}, 1))
    shortest, *_, longest = (work for work in results if work.kind == "chain")
    growth = results[longest][OURS][0] / results[shortest][OURS][0]
    flat = f"A step's cost in a chain of {longest.size:,}, over that in {shortest.size}"
    return [*found, Figure(flat, f"{growth:.2f}x", target="flat: under 1.25x", met=growth < 1.25)]


def main() -> None:
    parser = command_line(__doc__, "a tenth of the keys and rows, and no chain of 1,000")
    parser.add_argument("--only", nargs="*", choices=list(NAMES)[1:], help="the peers to run")
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch, workers = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for name in NAMES if options.only is None else (OURS, *options.only):
            python = environment(".venv-peers", "requirements.txt") if name in PEERS else None
            worker = Worker(
                python or sys.executable, "benchmarks.peers.workloads", name, scratch=scratch
            )
            workers[name] = stack.enter_context(worker)
        results = {}
        for work in works(options.quick):
            print(work.title, file=sys.stderr)
            measure(workers, work._replace(size=5, rounds=1))  # For the imports that it needs.
            results[work] = measure(workers, work)
    cells = (
        [
            work.title,
            *("{} ({})".format(*map(duration, times[n])) if n in times else "" for n in workers),
        ]
        for work, times in results.items()
    )
    print(table(["Work", *(NAMES[name] for name in workers)], cells), NOTES, sep="\n\n")
    print_summary(figures(results))


if __name__ == "__main__":
    main()
