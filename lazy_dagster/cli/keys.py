"""From `--key`, `--from` and `--to` to a list of keys."""

from datetime import datetime, timedelta

from lazy_dagster.cli.errors import CliError
from lazy_dagster.runtime.calendar import IsoCalendar

MAX_KEYS = 100_000
_STEPS = {"daily": timedelta(days=1), "hourly": timedelta(hours=1)}


def chosen(
    keys: list[str] | None, first: str | None, last: str | None, partitions: dict[str, int] | None
) -> list[str]:
    """The keys asked for, in order. A range holds those of `partitions`, else days or hours."""
    if first is None and last is None:
        return list(dict.fromkeys(keys or ()))
    if keys or first is None or last is None:
        raise CliError("Give either --key, or both --from and --to.")
    if partitions and first in partitions and last in partitions:
        between = list(partitions)[partitions[first] : partitions[last] + 1]
    else:
        between = _periods(first, last)
        if between and partitions is not None:
            # An end of the range may fall on a day that has no partition, such as a Sunday.
            return [key for key in partitions if first <= key <= last]
    if not between:
        raise CliError(f"--from {first} comes after --to {last}.")
    return between


def _periods(first: str, last: str) -> list[str]:
    period = IsoCalendar.period(first)
    if period is None or period != IsoCalendar.period(last):
        raise CliError(
            f"{first!r} to {last!r} is not a range of the plan's partitions, of days (2015-01-15) "
            "or of hours (2015-01-15-09:00). Name other keys with --key."
        )
    number = (_start(last) - _start(first)) // _STEPS[period]
    if number >= MAX_KEYS:
        raise CliError(f"A range holds at most {MAX_KEYS:,} keys, not {number + 1:,}.")
    return [*IsoCalendar().preceding(last, number), last] if number >= 0 else []


def _start(key: str) -> datetime:
    try:
        return datetime.fromisoformat(key)
    except ValueError as error:
        raise CliError(f"{key!r} is not a date: {error}.") from None
