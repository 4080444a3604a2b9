"""What a pause waits for, as it is declared and as it is stored."""

import os
import re
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from lazy_dagster.journal.states import PauseKind
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.runtime.files import QUIET_SECONDS, absolute


@dataclass(frozen=True)
class FileReady:
    """A complete file: unchanged for `quiet` seconds and not open, or beside its `marker` file."""

    path: str | os.PathLike[str]
    quiet: Duration = QUIET_SECONDS
    marker: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class Published:
    """A head of that name, under `partition` or else this key, newer than revision `after`."""

    name: str
    partition: str | None = None
    after: int = 0


@dataclass(frozen=True)
class Poll:
    """Try again after `every`, then `backoff` times as long each time, up to `limit`."""

    every: Duration = 60.0
    backoff: float = 2.0
    limit: Duration = 3600.0


Until: TypeAlias = (
    FileReady | Published | Poll | os.PathLike[str] | str | datetime | timedelta | None
)


def stored(until: Until, partition: str, polls: int) -> tuple[PauseKind, dict[str, Any]]:
    """The kind of a pause and its condition as JSON. `polls` counts the step's earlier pauses."""
    match until:
        case None:
            return stored(Poll(), partition, polls)
        case str() if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?", until):
            raise TypeError(f"until={until!r} is text. Pass a datetime, or a Path for a file.")
        case str() | os.PathLike():
            return stored(FileReady(until), partition, polls)
        case FileReady(path, quiet, marker):
            marked = marker and absolute(marker)
            return PauseKind.FILE, {
                "path": absolute(path),
                "quiet": seconds(quiet),
                "marker": marked,
            }
        case Published(name, named, after):
            return PauseKind.ARTIFACT, {
                "name": name,
                "partition": named or partition,
                "after": after,
            }
        case datetime():
            return PauseKind.TIME, {"at": until.timestamp()}
        case timedelta():
            return PauseKind.TIME, {"at": time.time() + seconds(until)}
        case Poll(every, backoff, limit):
            wait = min(
                seconds(every) * backoff ** min(polls, 64), max(map(seconds, (every, limit)))
            )
            return PauseKind.POLL, {"at": time.time() + wait}
    raise TypeError(f"until= takes a path, a time, Published or Poll, not {until!r}")
