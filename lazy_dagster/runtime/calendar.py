"""Which keys come before a key, and which date or period a key means."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple, Protocol

_PERIODS = {
    "daily": (re.compile(r"\d{4}-\d\d-\d\d"), "%Y-%m-%d", timedelta(days=1)),
    "hourly": (re.compile(r"\d{4}-\d\d-\d\d-\d\d:00"), "%Y-%m-%d-%H:%M", timedelta(hours=1)),
}
_MOMENT = re.compile(
    r"(\d{4})([-/._]?)(\d\d?)\2(\d\d?)(?:([-T ])(\d\d):(\d\d)(?::00(?:\.0+)?)?(?:Z|\+00:00)?)?",
    re.ASCII,
)
_NO_DIGITS = str.maketrans("0123456789", "0" * 10)
_ENDINGS = ("", ":00", ":00Z", ":00+00:00", ":00.000000", ":00.000000000")


class Window(NamedTuple):
    """The time that a partition stands for: from `start` up to, but without, `end`."""

    start: datetime
    end: datetime


def window_of(key: str, definition: Any = None) -> Window:
    """Without Dagster's `definition`, a key is a day or an hour in UTC."""
    has_time = getattr(definition, "has_time_window_dimension", False)
    if has_time or hasattr(definition, "cron_schedule"):
        found = definition.time_window_for_partition_key(key)
        return Window(found.start, found.end)
    if not (period := IsoCalendar.period(key)):
        raise ValueError(f"key {key!r} has no time window. Run the plan with time partitions.")
    _, spelling, length = _PERIODS[period]
    start = datetime.strptime(key, spelling).replace(tzinfo=UTC)
    return Window(start, start + length)


def period_of(key: str, definition: Any = None) -> str:
    """What a key means, in one spelling: its time window, and its other dimension's value.

    `definition` is Dagster's, if the run has one. Without it, a key is read as ISO 8601.
    """
    if hasattr(definition, "partitions_defs"):
        values = definition.get_partition_key_from_str(key).keys_by_dimension
        parts = [
            period_of(values[each.name], each.partitions_def) for each in definition.partitions_defs
        ]
        # Dagster orders them by their dimensions' names. Two lists may have the same values.
        swapped = "|".join(reversed(key.split("|")))
        is_ambiguous = not definition.has_time_window_dimension and definition.has_partition_key(
            swapped
        )
        return "|".join(parts if is_ambiguous else sorted(parts))
    if hasattr(definition, "cron_schedule"):
        start, end = definition.time_window_for_partition_key(key)
        days = (end.date() - start.date()).days if start.time() == end.time() else 0
        if not days:
            return f"{start.astimezone(UTC):%Y-%m-%d-%H:%M}"
        if start.day == end.day == 1 and days <= 31:
            return f"{start:%Y-%m}"
        return f"{start:%Y-%m-%d}" + (f"/{end:%Y-%m-%d}" if days > 1 else "")
    if not (found := _MOMENT.fullmatch(key)) or (not found[2] and len(found[3] + found[4]) < 4):
        return key
    year, _, month, day, joint, hour, minute = found.groups()
    is_day = (hour or "00") + (minute or "00") == "0000" and joint != "-"
    return f"{year}-{month:0>2}-{day:0>2}" + ("" if is_day else f"-{hour}:{minute}")


def spellings(key: str, period: str) -> set[str]:
    """Other ways in which programs write a key's period, for the records that have no period."""
    ways = {""}
    for part in period.split("|"):
        ways = {f"{way}|{spelling}" for way in ways for spelling in _spellings(part)}
    ways = {way[1:] for way in ways}
    ways |= {"|".join(reversed(way.split("|"))) for way in ways if _MOMENT.search(way)}
    # 01.02.2025 and 02.01.2025 are two days.
    # So are two local hours, of which the one after the clocks go back has its offset appended.
    shape = re.sub(r"(?<=:\d\d)[+-]\d{4}", "", key).translate(_NO_DIGITS)
    return {way for way in ways if way.translate(_NO_DIGITS) != shape}


def _spellings(period: str) -> set[str]:
    if not (found := re.fullmatch(r"(\d{4})-(\d\d)(?:-(\d\d))?(?:-(\d\d:\d\d)|/.*)?", period)):
        return {period}
    year, month, day, time = found[1], found[2], found[3] or "01", found[4]
    iso = f"{year}-{month}-{day}"
    ways = {f"{iso}{joint}{time or '00:00'}{ending}" for joint in "T " for ending in _ENDINGS}
    if time:
        return {*ways, period}
    orders = [(year, month, day), (day, month, year), (month, day, year), (year, month)]
    ways |= {mark.join(order) for order in orders[: 3 if found[3] else 4] for mark in (*"-/._", "")}
    return {*ways, f"{year}-{int(month)}-{int(day)}"}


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

    def __init__(self, keys: Iterable[str], definition: Any = None) -> None:
        self._keys, self.definition = list(keys), definition
        self._positions = {key: position for position, key in enumerate(self._keys)}

    def preceding(self, key: str, count: int) -> list[str]:
        if key not in self._positions:
            raise ValueError(f"key {key!r} is not one of the partitions")
        position = self._positions[key]
        return self._keys[max(position - count, 0) : position]

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=lambda key: self._positions.get(key, -1))
