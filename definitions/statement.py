"""Read the counterparty's CSV as banks export it, and refuse whatever could mean two amounts."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from definitions.trades import CENT, Trade

COLUMNS = list(Trade.model_fields)
MAX_BYTES = 10_000_000
_DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d.%m.%Y", "%d.%m.%y"),  # Those who write dots put the day first.
    *(f"%d{m}%m{m}{year}" for m in ("/", "-", "") for year in ("%Y", "%y")),
    *(f"%m{m}%d{m}{year}" for m in ("/", "-", "") for year in ("%Y", "%y")),
    *("%y/%m/%d", "%y-%m-%d", "%y%m%d", "%Y%m%d"),
    *(f"%d{m}%b{m}{year}" for m in ("-", " ", "") for year in ("%Y", "%y")),
    *("%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d/%b/%Y"),
]
_YEARS = range(1969, 2100)
_TIME = re.compile(
    r"((,? +|T|(?<=^\d{8})-)\d\d?:\d\d(:\d\d([.,]\d+)?)?|(?<=^\d{8})[ T]?\d{6})( ?[AP]M)?"
    r"( ?[A-Z]{1,4})?( ?[+-]\d\d(:?\d\d)?)?$",
    re.IGNORECASE,
)
_AMOUNT = re.compile(
    r"(?P<whole>\d{1,15}|[1-9]\d{0,2}(?P<group>[,.'\u2019\s])\d{3}(?:(?P=group)\d{3}){0,3})"
    r"(?:(?!(?P=group))[.,](?P<cents>\d{1,2})0{0,6})?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"\d{1,3}[.,]\d{3}")


class StatementError(ValueError):
    """A statement cannot be read with certainty."""


def read_statement(path: Path) -> list[Trade]:
    """The confirmed trades, or a `StatementError` that names the line and what is wrong with it."""
    trades: dict[str, Trade] = {}
    try:
        for line, cells in _records(_text(path)):
            try:
                trade = _trade(cells)
                if trades.setdefault(trade.order_id, trade) is not trade:
                    raise ValueError(f"order {trade.order_id!r} is confirmed twice. Keep one line.")
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
    except (ValueError, csv.Error) as error:
        raise StatementError(f"{path}: {error}") from None
    return list(trades.values())


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes. Send one day's trades a file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that is not blank, with its line number."""
    lines = io.StringIO(text)
    above, delimiter, header = _header(lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # An open quote takes in the rest.
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    following = above + 1
    for row in rows:
        line, following = following, above + rows.line_num + 1
        cells = [cell.strip() for cell in row]
        # A remark may have several lines, but its own trade fills only the first or the last.
        filled = [x.count(delimiter) >= len(COLUMNS) - 1 for x in delimiter.join(row).split("\n")]
        if sum(filled) > 1 or any(filled[1:-1]):
            raise ValueError(
                f"line {line}: a quote opens here and runs on over what looks like another trade. "
                "Close the quote, or remove it."
            )
        if not any(cells):
            continue
        # An unquoted decimal comma would move every later cell one column to the right.
        unnamed = any(cell and not name for name, cell in zip(header, cells, strict=False))
        if len(cells) != len(header) or unnamed:
            raise ValueError(
                f"line {line}: its cells do not fit the header's columns: {row}. Remove it if it "
                f"is no trade, or quote any value that holds {delimiter!r}."
            )
        yield line, dict(zip(header, cells, strict=True))


def _header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Read up to the line that names the columns: its number, its delimiter and the names."""
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = ["_".join(cell.lower().split()) for cell in cells]
            if all(names.count(column) == 1 for column in COLUMNS):
                return number, delimiter, names
    raise ValueError(f"no line names each of the columns {', '.join(COLUMNS)} once. Add a header.")


def _trade(cells: dict[str, str]) -> Trade:
    if blank := [column for column in COLUMNS if not cells[column]]:
        raise ValueError(f"it has no {' and no '.join(blank)}. Fill it in, or remove the line.")
    return Trade(
        order_id=cells["order_id"].upper(),
        trade_date=_date(cells["trade_date"]),
        currency=cells["currency"].upper(),
        amount=_amount(cells["amount"]),
        euros=_amount(cells["euros"]),
    )


@lru_cache(maxsize=1_000)
def _date(text: str) -> date:
    """The day as it is written: a time after it, in whatever zone, does not move it."""
    day, readings = _TIME.sub("", text), set()
    for spelling in _DATES:
        with suppress(ValueError):
            found = datetime.strptime(day, spelling).date()
            # Without separators, only leading zeros show where the day and the month end.
            if found.year in _YEARS and (not day.isdigit() or found.strftime(spelling) == day):
                readings.add(found)
    if len(readings) != 1:
        options = " or ".join(map(str, sorted(readings)))
        problem = f"is ambiguous: it could be {options}" if readings else "is not a date"
        raise ValueError(f"{text!r} {problem}. Write it like 2015-01-31.")
    return readings.pop()


def _amount(text: str) -> Decimal:
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError(f"{text!r} could be thousands or decimals. Write it like 1234.00.")
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError(f"{text!r} is not an unsigned amount in whole cents, like 1234.50.")
    whole = re.sub(r"\D", "", found["whole"])
    return Decimal(f"{whole}.{found['cents'] or 0}").quantize(CENT)
