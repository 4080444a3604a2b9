"""How long `import lazy_dagster` and the command take, with a million revisions in the registry.

    python -m benchmarks.startup [--quick]

One key of a five-step plan is run, and its pass, checkpoints, revisions and heads are copied to
200,000 keys. Each figure is the median of several new processes, from start to exit.
"""

import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.harness import command_line, compile_project, duration, print_summary, table, within
from lazy_dagster import Plan, Registry, Step

STEPS = 5
ROUNDS = 7


def fill(folder: Path, revisions: int) -> None:
    """A registry of the plan `work`, with the keys `key0000001` and so on."""

    def add_one(value: int) -> int:
        return value + 1

    with Registry(folder) as registry:
        plan = Plan("work", *(Step(add_one, f"step{number}") for number in range(STEPS)))
        plan.run("key0000000", input=0, registry=registry)
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog, catalog:
        catalog.execute("CREATE TEMP TABLE copies (copy TEXT)")
        keys = ((f"key{number:07}",) for number in range(1, revisions // STEPS))
        catalog.executemany("INSERT INTO copies VALUES (?)", keys)
        for name in ("passes", "checkpoints", "revisions", "heads"):
            columns = [row[1] for row in catalog.execute(f"PRAGMA table_info({name})")]
            copied = ", ".join("copy" if c in ("key", "partition") else c for c in columns)
            catalog.execute(f"CREATE TEMP TABLE one_{name} AS SELECT * FROM {name}")
            catalog.execute(f"INSERT INTO {name} SELECT {copied} FROM one_{name} CROSS JOIN copies")


def commands(folder: Path, revisions: int) -> dict[str, tuple[list[str], str, float | None]]:
    """Each one's arguments to Python, what it must print, and its limit in seconds."""
    last = f"key{revisions // STEPS - 1:07}"
    cli, home = ["-m", "lazy_dagster"], ["--registry", str(folder)]
    return {
        "Python alone": (["-c", "pass"], "", None),
        "`import lazy_dagster`": (["-c", "import lazy_dagster"], "", 0.15),
        "`from lazy_dagster import Plan`": (["-c", "from lazy_dagster import Plan"], "", None),
        "`lazy-dagster ls`": ([*cli, "ls", *home], "work/step4", 0.5),
        "`lazy-dagster status PLAN`": ([*cli, "status", "work", *home], last, 0.5),
        "`lazy-dagster status PLAN KEY`": ([*cli, "status", "work", last, *home], "step4", 0.5),
    }


def seconds(arguments: list[str], expected: str) -> float:
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], text=True)
    took = time.perf_counter() - started
    assert expected in printed, printed
    return took


def main() -> None:
    quick = command_line(__doc__, "20,000 revisions").parse_args().quick
    revisions = 20_000 if quick else 1_000_000
    compile_project()
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch), revisions)
        cases = commands(Path(scratch), revisions)
        rounds = [[seconds(*case[:2]) for case in cases.values()] for _ in range(ROUNDS)]
    times = dict(zip(cases, map(median, zip(*rounds, strict=True)), strict=True))
    rows = ([name, duration(took)] for name, took in times.items())
    print(table([f"With {revisions:,} revisions", "Wall"], rows))
    print_summary(
        within(name if "import" in name else f"{name}, {revisions:,} revisions", times[name], limit)
        for name, (*_, limit) in cases.items()
        if limit
    )


if __name__ == "__main__":
    main()
