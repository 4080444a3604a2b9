"""A SIMULATED correction of one day's rate, which the review takes over the published one.

python -m definitions.correction 2015-01-14 SEK 9.9
"""

import json
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer

from definitions import ecb
from definitions.home import home


def of_day(day: date) -> dict[str, float]:
    """The corrected rates of a day, by currency."""
    return dict(json.loads(_file(day).read_text())) if _file(day).exists() else {}


def correct(day: date, currency: str, rate: float) -> Path:
    """Add a correction to those of the day, or replace that of the same currency."""
    if currency not in set(ecb.fixings(day, day)["currency"]):
        raise LookupError(f"the ECB fixed no rate for {currency} on {day}.")
    _file(day).parent.mkdir(parents=True, exist_ok=True)
    _file(day).write_text(json.dumps(of_day(day) | {currency: rate}))
    return _file(day)


def _file(day: date) -> Path:
    return home() / "corrections" / f"{day}.json"


def main(
    day: Annotated[datetime, typer.Argument(formats=["%Y-%m-%d"])],
    currency: str,
    rate: Annotated[float, typer.Argument(help="Units per euro.")],
) -> None:
    """Simulate a correction of the rate of CURRENCY on DAY."""
    try:
        file = correct(day.date(), currency.upper(), rate)
    except LookupError as error:
        raise SystemExit(f"Nothing to correct: {error}") from None
    print(f"Simulation: the correction is in {file}")
    print(f"Read it: lazy-dagster run fx --key {day:%Y-%m-%d} --select rates")


if __name__ == "__main__":
    typer.run(main)
