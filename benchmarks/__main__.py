"""Run the benchmarks, each topic in its own process, and end with one table of every target.

    python -m benchmarks [--quick] [--output FILE] [topic ...]

A missed target is reported and is no error. A wrong result, or a topic that cannot run, is one.
"""

import os
import platform
import shutil
import subprocess
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import QUIET, ROOT, SUMMARY, command_line, table

TOPICS = {
    "engines": "Plans against other durable engines",
    "backfill": "Plans against plain Dagster assets",
    "restate": "Stale values and restating",
    "startup": "Start times",
    "catalog": "The catalog",
    "io_managers": "The IO manager",
    "sensor": "The resume sensor",
    "stream": "A table larger than memory",
    "scaling": "Every feature at ten times its usual size",
    "cluster": "Several hosts",
    "branches": "Token-level branches",
}
HEADER = table(SUMMARY, ())


def hardware() -> str:
    """The machine, how busy it is, and the versions that matter most."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = (f"{name} {version(name)}" for name in ("dagster", "duckdb", "pandas", "pyarrow"))
    return (
        f"{os.cpu_count()} cores of {next(models, platform.machine())}, {memory:.0f} GiB, "
        f"{platform.system()} {platform.release()}, load {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, {', '.join(libraries)}."
    )


def lacks(topic: str) -> str | None:
    """What a topic needs that a plain development install does not have."""
    if topic == "branches" and not find_spec("torch"):
        return "the `local` extra"
    if topic == "cluster" and not (shutil.which("weed") or (ROOT / ".tools/bin/weed").exists()):
        return "the servers of `make cluster-test`"
    return None


def run(topic: str, quick: bool) -> tuple[str, list[str], bool]:
    """A topic's section, its lines of the summary, and whether it ran to its end."""
    command = ["-m", f"benchmarks.{topic}", *(["--quick"] if quick else [])]
    started = time.monotonic()
    process = subprocess.run(
        [sys.executable, *command],
        cwd=ROOT,
        env={**os.environ, **QUIET},
        stdout=subprocess.PIPE,
        text=True,
    )
    details, _, summary = process.stdout.partition(HEADER)
    took = f"`python {' '.join(command)}` took {time.monotonic() - started:.0f} s."
    lines = summary.strip().splitlines()
    if process.returncode:
        lines.append(f"| {TOPICS[topic]} | | | | | **failed to run** |")
    return f"## {TOPICS[topic]}\n\n{took}\n\n{details.strip()}\n", lines, not process.returncode


def main() -> None:
    parser = command_line(__doc__, "small sizes and single rounds")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write the Markdown here")
    parser.add_argument("topics", nargs="*", metavar="topic", help=", ".join(TOPICS))
    options = parser.parse_args()
    if unknown := [topic for topic in options.topics if topic not in TOPICS]:
        parser.error(f"there is no topic {unknown[0]!r}; choose from {', '.join(TOPICS)}")
    machine, sections, summary, failed = hardware(), [], [HEADER], []
    for topic in options.topics or TOPICS:
        if need := lacks(topic):
            summary.append(f"| {TOPICS[topic]} | | | | | not run: needs {need} |")
            continue
        section, lines, succeeded = run(topic, options.quick)
        print(section, flush=True)
        sections.append(section)
        summary += lines
        failed += [] if succeeded else [topic]
    caveat = "A quick run, at smaller sizes than the targets name. " if options.quick else ""
    sections.append("\n".join(["## Summary", "", caveat + machine, "", *summary, ""]))
    print(sections[-1])
    if options.output:
        options.output.write_text("\n".join(sections))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The errors are above.")


if __name__ == "__main__":
    main()
