"""A SIMULATION of the counterparty: it confirms a day's orders with a CSV in the inbox.

No bank is involved. It copies the orders from the registry, and can add a fee to one of them.

    python -m definitions.counterparty 2015-01-30 [--fee 25.00]
"""

import csv
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from definitions.home import home
from definitions.statement import COLUMNS
from definitions.trades import Trade
from lazy_dagster.registry import MissingHead, Registry


def confirm(day: str, registry: Registry, fee: Decimal = Decimal(0)) -> Path:
    """Write the statement for `day`, with `fee` euros added to its last trade."""
    trades: list[Trade] = registry.load("settlement/orders", day, as_=list[Trade])
    for trade in trades[-1:]:
        trade.euros += fee
    statement = home() / "inbox" / f"{day}.csv"
    statement.parent.mkdir(parents=True, exist_ok=True)
    with statement.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(trade.model_dump() for trade in trades)
    return statement


def main(
    day: Annotated[datetime, typer.Argument(formats=["%Y-%m-%d"])],
    fee: Annotated[float, typer.Option(help="Euros to add to one trade, for a break.")] = 0,
) -> None:
    """Simulate the counterparty: confirm the orders of DAY with a CSV in the demo's inbox."""
    key, registry = f"{day:%Y-%m-%d}", Registry()
    try:
        statement = confirm(key, registry, Decimal(f"{fee:.2f}"))
    except MissingHead:
        raise SystemExit(
            f"{registry.location} has no orders for {key}. Materialize settlement/orders for that "
            "day, or point LAZY_DAGSTER_HOME at the demo's registry."
        ) from None
    print(f"Simulation: the counterparty's statement is at {statement}")


if __name__ == "__main__":
    typer.run(main)
