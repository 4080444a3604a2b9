"""What the benchmarks share: their command line, their tables, and peers in other processes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
QUIET = {"DAGSTER_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


class Figure(NamedTuple):
    """A line of the summary. `met` is None where there is no target."""

    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


SUMMARY = ("Work", "Ours", "Best peer", "Speed-up", "Target", "Verdict")


def race(work: str, ours: float, peers: dict[str, float], target: float | None) -> Figure:
    """Our seconds against the fastest peer's. The target is the least speed-up."""
    best = min(peers, key=peers.__getitem__)
    ratio = peers[best] / ours
    figure = Figure(work, duration(ours), f"{best}: {duration(peers[best])}", f"{ratio:.2f}x")
    return figure._replace(target=f"{target:g}x", met=ratio >= target) if target else figure


def within(work: str, ours: float, limit: float) -> Figure:
    """Our seconds against a limit."""
    return Figure(work, duration(ours), target=f"under {duration(limit)}", met=ours < limit)


def duration(seconds: float) -> str:
    """Three significant digits, in the unit that reads best."""
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table whose first column names the row."""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_summary(figures: Iterable[Figure]) -> None:
    """A topic's last words, which `python -m benchmarks` gathers into one table."""
    verdicts = {True: "met", False: "**missed**", None: ""}
    print("\n" + table(SUMMARY, ([*figure[:-1], verdicts[figure.met]] for figure in figures)))


def command_line(about: str | None, quick: str) -> argparse.ArgumentParser:
    """A topic's parser. `quick` says what --quick leaves out."""
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser


def environment(name: str, requirements: str) -> Path:
    """The interpreter of a compiled environment that matches a file in benchmarks/peers/."""
    folder, wanted = ROOT / name, ROOT / "benchmarks/peers" / requirements
    python, installed = folder / "bin/python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", python]
        subprocess.run([*install, "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


def compile_project() -> None:
    """Peers are installed with their bytecode, so ours is compiled too before a start is timed."""
    command = [sys.executable, "-m", "compileall", "-q", "lazy_dagster", "benchmarks"]
    subprocess.run(command, cwd=ROOT, check=True)


class Worker(subprocess.Popen[str]):
    """A contender's process, which answers each line of JSON with another."""

    def __init__(self, python: Path | str, module: str, *arguments: str, scratch: str) -> None:
        super().__init__(
            [python, "-m", module, *arguments],
            cwd=ROOT,
            env={**os.environ, **QUIET, "TMPDIR": scratch},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.name = " ".join(arguments)

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request), file=self.stdin, flush=True)
        if not (reply := self.stdout.readline()):
            sys.exit(f"{self.name} failed at {request}; its error is above.")
        return json.loads(reply)
