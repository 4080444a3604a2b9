"""Which keys come before a key, and which date a key means."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any, Protocol

_PERIODS = {
    "daily": (re.compile(r"\d{4}-\d\d-\d\d"), "%Y-%m-%d", timedelta(days=1)),
    "hourly": (re.compile(r"\d{4}-\d\d-\d\d-\d\d:00"), "%Y-%m-%d-%H:%M", timedelta(hours=1)),
}
_MOMENT = re.compile(
    r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)(?:([-T ])(\d\d):(\d\d)(?::00(?:\.0+)?)?(?:Z|\+00:00)?)?",
    re.ASCII,
)
_ENDINGS = ("", ":00", ":00Z", ":00+00:00", ":00.000000", ":00.000000000")


def spellings(key: str) -> set[str]:
    """The ways in which programs commonly write the day or time that a key means, if any."""
    if not (found := _MOMENT.fullmatch(key)):
        return set()
    year, _, month, day, joint, hour, minute = found.groups()
    iso, time = f"{year}-{month:0>2}-{day:0>2}", f"{hour or '00'}:{minute or '00'}"
    ways = {f"{iso}{joint}{time}{ending}" for joint in "T " for ending in _ENDINGS}
    if joint:
        ways.add(f"{iso}-{time}")
    if time == "00:00" and joint != "-":  # The first hour of a day is not the day.
        ways |= {iso.replace("-", mark) for mark in ("-", "/", ".", "")}
        ways.add(f"{year}-{int(month)}-{int(day)}")
    return ways


class Calendar(Protocol):
    """The order of a plan's keys.

    `name` is recorded with each pass: "daily" or "hourly" if the keys are plain days or hours in
    ISO spelling, so that a run without a calendar may count them itself.
    """

    @property
    def name(self) -> str | None: ...

    def preceding(self, key: str, count: int) -> list[str]:
        """Up to `count` keys before `key`, oldest first."""

    def in_order(self, keys: Iterable[str]) -> list[str]:
        """The keys, oldest first."""

    def date(self, key: str) -> date:
        """The day on which the key's period starts."""


class IsoCalendar:
    """Keys that are days (`2015-01-15`) or hours (`2015-01-15-09:00`)."""

    name: str | None = None

    @staticmethod
    def period(key: str) -> str | None:
        return next((name for name, (shape, *_) in _PERIODS.items() if shape.fullmatch(key)), None)

    def preceding(self, key: str, count: int) -> list[str]:
        if not (period := self.period(key)):
            raise ValueError(f"key {key!r} is not a day or an hour. List the keys in partitions=.")
        _, spelling, step = _PERIODS[period]
        start = datetime.strptime(key, spelling)
        return [(start - back * step).strftime(spelling) for back in range(count, 0, -1)]

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys)

    def date(self, key: str) -> date:
        if not (found := re.search(r"(?:^|\|)(\d{4}-\d\d-\d\d)", key)):
            raise ValueError(f"key {key!r} holds no date. Use ctx.key, or a key like 2015-01-15.")
        return date.fromisoformat(found[1])


class ListedCalendar(IsoCalendar):
    """Keys in the order given."""

    name = "listed"

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = list(keys)
        self._positions = {key: position for position, key in enumerate(self._keys)}

    def preceding(self, key: str, count: int) -> list[str]:
        if key not in self._positions:
            raise ValueError(f"key {key!r} is not one of the partitions")
        position = self._positions[key]
        return self._keys[max(position - count, 0) : position]

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=lambda key: self._positions.get(key, -1))


def as_calendar(partitions: Any) -> Calendar:
    """A calendar as it is, or one made from a list of keys or a Dagster partitions definition."""
    if partitions is None:
        return IsoCalendar()
    if hasattr(partitions, "preceding"):
        calendar: Calendar = partitions
        return calendar
    listing = getattr(partitions, "get_partition_keys", None)
    return ListedCalendar(listing() if listing else partitions)
