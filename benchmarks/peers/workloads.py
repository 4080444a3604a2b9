"""The work of benchmarks/engines.py, and the process in which one engine does it.

An engine is the `engine(folder, module, steps, pure)` of a `with_*.py` here: a context manager that
gives `run(starts, resume=False)`. That runs the steps once from each start, which also serves as
the key, and gives the last step's values.
"""

import gc
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

Round = Callable[[], None]
_starts = itertools.count(10**6, 10**4)  # Far apart, so that no two runs share a value.


def chain_module(folder: Path, length: int) -> tuple[ModuleType, list[Any]]:
    """A source file of distinct functions, each adding one to the value of the one before."""
    names = ["start", *(f"step{number}" for number in range(length))]
    file = folder / f"chain{length}.py"
    file.write_text(
        "".join(
            f"def {name}({before}: int) -> int:\n    return {before} + 1\n"
            for before, name in itertools.pairwise(names)
        )
    )
    spec = util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, [getattr(module, name) for name in names[1:]]


@contextmanager
def chain(engine: Any, folder: Path, length: int, keys: int = 1) -> Iterator[Round]:
    def one_round() -> None:
        starts = list(itertools.islice(_starts, keys))
        assert run(starts) == [start + length for start in starts]

    with engine(folder, *chain_module(folder, length), pure=False) as run:
        yield one_round


@contextmanager
def cached_chain(engine: Any, folder: Path, length: int) -> Iterator[Round]:
    def one_round() -> None:
        assert run([0]) == [length]

    with engine(folder, *chain_module(folder, length), pure=True) as run:
        one_round()
        yield one_round


@contextmanager
def frames(engine: Any, folder: Path, rows: int, pure: bool) -> Iterator[Round]:
    """Without `pure`, each round fails at the fourth step and resumes. With it, nothing runs."""
    from benchmarks.peers import frame_steps

    os.environ["ROWS"] = str(rows)
    total = 0
    for step in frame_steps.STEPS:
        total = step(total)

    def fail_and_resume() -> None:
        start = next(_starts)
        os.environ.update(RAN="", FAIL="once")
        with suppress(Exception):
            run([start])
        assert run([start], resume=True) == [total + start]
        assert os.environ["RAN"] == "123445", os.environ["RAN"]

    def reuse() -> None:
        os.environ["RAN"] = ""
        assert run([0]) == [total]
        assert os.environ["RAN"] == "", os.environ["RAN"]

    with engine(folder, frame_steps, frame_steps.STEPS, pure=pure) as run:
        if pure:
            run([0])
        yield reuse if pure else fail_and_resume


WORKLOADS: dict[str, Callable[[Any, Path, int], Any]] = {
    "chain": chain,
    "keys": lambda engine, folder, keys: chain(engine, folder, 3, keys),
    "resume": partial(frames, pure=False),
    "cached_frames": partial(frames, pure=True),
    "cached_chain": cached_chain,
}


def serve(name: str) -> None:
    """Answer "prepare", then each "round" with its wall and CPU seconds, until "finish"."""
    reply = partial(print, file=sys.stdout, flush=True)
    sys.stdout = sys.stderr
    engine = import_module(f"benchmarks.peers.with_{name}").engine
    requests = map(json.loads, sys.stdin)
    for _, kind, size in requests:
        with (
            tempfile.TemporaryDirectory() as folder,
            WORKLOADS[kind](engine, Path(folder), size) as one_round,
        ):
            gc.collect()
            reply("null")
            while next(requests) == ["round"]:
                wall, cpu = time.perf_counter(), time.process_time()
                one_round()
                reply([time.perf_counter() - wall, time.process_time() - cpu])
        reply("null")


if __name__ == "__main__":
    serve(sys.argv[1])
