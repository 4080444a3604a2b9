"""Each hour, take the orders that the hour before had not seen."""

from dataclasses import dataclass

import pandas as pd

from lazy_dagster import Context, Plan, Step, from_last_run
from warehouse.postgres import Postgres

NEW_ORDERS = "select id, day::text, cents from shop.orders where id > %s and recorded_at < %s"
TYPES = {"id": "int64", "day": "string", "cents": "int64"}


@dataclass
class Batch:
    orders: pd.DataFrame
    watermark: int


def batch(ctx: Context, postgres: Postgres, after: int) -> Batch:
    with postgres.connect() as connection:
        rows = sorted(connection.execute(NEW_ORDERS, [after, ctx.window.end]))
    orders = pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)
    return Batch(orders, watermark=rows[-1][0] if rows else after)


plan = Plan(
    "extract",
    Step(
        batch,
        deps=["shop/orders"],
        inputs={"after": from_last_run("watermark", default=0)},
        outputs=["orders", "watermark"],
    ),
)
