"""How counts and times are written for people."""

from collections.abc import Sequence
from datetime import datetime, timedelta


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 8) -> str:
    return ", ".join(names[:limit]) + (", ..." if len(names) > limit else "")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def when(moment: datetime | float | None) -> str:
    """In local time, as `--as-of` reads it."""
    if isinstance(moment, float | int):
        moment = datetime.fromtimestamp(moment)
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""
