"""The content of the files that steps have read, and whether it is still the same."""

import glob
import os
import re
import time
from typing import BinaryIO

from blake3 import blake3

from lazy_dagster.journal.checkpoints import Files
from lazy_dagster.registry import Registry

DATABASE = re.compile(r"\.(d?db|duckdb|sqlite3?)$", re.IGNORECASE)
_SETTLED_SECONDS = 2  # A write this soon after another may leave a file's times as they were.
_MOST_REMEMBERED = 10_000
_hashes: dict[tuple[int, ...], str] = {}


def content_hash(path: str, registry: Registry) -> str | None:
    """Keyed like a value's hash, so that an encrypted catalog confirms no guess at the content."""
    try:
        with open(path, "rb") as file:
            return registry.cipher.disguise(_plain_hash(file))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def _plain_hash(file: BinaryIO) -> str:
    """Every key and item of a pure step asks about the same files, so each is read once."""
    now, stat = time.time(), os.fstat(file.fileno())
    version = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    if known := _hashes.get(version):
        return known
    digest = blake3()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    if len(_hashes) >= _MOST_REMEMBERED:
        _hashes.clear()
    if stat.st_ctime < now - _SETTLED_SECONDS:
        _hashes[version] = digest.hexdigest()
    return digest.hexdigest()


def named_version(path: str, registry: Registry) -> str | None:
    """What counts of a file that a step has only named. Of a pattern, it is the files' names.

    A database is never opened: closing it would drop the locks that this process holds on it.
    """
    found: list[object]
    if "*" in path:
        start = path.rfind(os.sep, 0, path.index("*")) + 1
        found = [match[start:] for match in matches(path)]
    elif DATABASE.search(path):
        parts = filter(os.path.isfile, (path, f"{path}-wal", f"{path}.wal"))
        found = [(s.st_size, s.st_mtime_ns) for s in map(os.stat, parts) if s.st_size]
    else:
        return content_hash(path, registry)
    return registry.cipher.disguise(blake3(ascii(found).encode()).hexdigest()) if found else None


def matches(pattern: str) -> list[str]:
    """The paths that fit a pattern, in which only `*` is special."""
    return sorted(glob.glob(glob.escape(pattern).replace("[*]", "*"), recursive=True))


def is_named(file: list[str]) -> bool:
    """Whether a pure step has named it, and is only thought to have opened it."""
    return len(file) > 4


def is_opened(file: list[str]) -> bool:
    """Whether a pure step opened it unannounced. Its place in the project follows its stamp."""
    return len(file) > 2


def waited_for(files: Files) -> Files:
    """Without the files that a pure step only opened."""
    return {path: file for path, file in files.items() if not is_opened(file)}


def changed(files: Files, registry: Registry) -> dict[str, str]:
    """The new hash of each file that differs. One that was archived or deleted has not changed."""
    now = {
        path: (named_version if is_named(file) else content_hash)(path, registry)
        for path, file in files.items()
    }
    return {path: found for path, found in now.items() if found and found != files[path][0]}


def with_first_stamps(files: Files, earlier: Files) -> Files:
    """Content that was read before keeps that stamp, so a file that was only copied is not new."""
    stamps = {file[0]: file[1] for file in earlier.values()}
    return {
        path: [hash, stamps.get(hash, stamp), *place]
        for path, (hash, stamp, *place) in files.items()
    }


def differing(recorded: Files, now: Files, recorded_at: float) -> list[str]:
    """The files of `now` whose content a record was not made from. This reads no file.

    A file that the record does not name differs if its content is new and it was written later.
    """
    known = {file[0] for file in recorded.values()}

    def differs(path: str, hash: str, stamp: str) -> bool:
        if path in recorded:
            return recorded[path][0] != hash
        return hash not in known and int(stamp.rpartition(":")[2] or 0) > recorded_at * 1e9

    return [path for path, file in now.items() if differs(path, *file[:2])]
