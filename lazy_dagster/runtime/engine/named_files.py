"""The data files that a step names. DuckDB, Polars, PyArrow and SQLite open them unheard.

A path may be put together in any way, so a file counts if the step has every part of its path.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from lazy_dagster.journal import contents
from lazy_dagster.runtime.engine.project_files import NOT_THE_PROJECTS

_DATA = re.compile(
    r"\.(arrow|avro|[ct]sv|dat|feather|ipc|(nd)?json|jsonl|ods|orc|parquet|pq|txt|xls[bmx]?)"
    rf"(\.gz|\.zst)?$|{contents.DATABASE.pattern}",
    re.IGNORECASE,
)
_AROUND_PATH = re.compile(r"""['"\n]|\{[^{}]*\}|%s|\?\w+=""")


def named(texts: Iterable[str], roots: Sequence[str]) -> Iterator[str]:
    """The files and patterns that `texts` spell from these folders. "" is the working directory."""
    pieces = {piece for text in texts for piece in _AROUND_PATH.split(text)}
    words = {word for piece in pieces for word in piece.split(os.sep)}
    patterns = sorted(p for p in pieces if "*" in p and p.isprintable() and _DATA.search(p))
    folders, seen = list(roots), set()
    for folder in folders:
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        for pattern in patterns:
            # A pattern may be whole, or be what follows a folder in a text.
            is_whole = pattern.startswith(os.path.join(folder or real, ""))
            given = pattern if is_whole else os.path.join(folder, pattern.lstrip(os.sep))
            is_too_wide = folder in roots and not is_whole and pattern.startswith(f"{os.sep}**")
            if not is_too_wide and (found := contents.matches(given)):
                yield from (given, *found)
        with suppress(OSError), os.scandir(folder or os.curdir) as entries:
            for entry in entries:
                if _is_spelt(entry.name, words) and not NOT_THE_PROJECTS.fullmatch(entry.name):
                    if entry.is_dir():
                        folders.append(os.path.join(folder, entry.name))
                    elif _DATA.search(entry.name):
                        yield os.path.join(folder, entry.name)


def _is_spelt(name: str, words: Collection[str]) -> bool:
    """Whether it is some of the words in a row, as in f"rates_{day}.csv"."""
    ends = [0]
    for end in range(1, len(name) + 1):
        if any(name[start:end] in words for start in ends):
            ends.append(end)
    return ends[-1] == len(name)
