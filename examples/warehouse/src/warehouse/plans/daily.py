"""Each day, add up its 24 batches and load the sums into PostgreSQL."""

import dagster as dg
import pandas as pd

from lazy_dagster import Context, Idempotent, Plan, Step, from_artifact
from warehouse.postgres import Postgres


def sales(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.groupby("day")["cents"].sum().reset_index()


def load(ctx: Context, postgres: Postgres, sales: pd.DataFrame) -> None:
    """Replaces this day's rows in one transaction, so it is safe to run again."""
    rows = [(ctx.date, day, cents) for day, cents in zip(sales["day"], sales["cents"], strict=True)]
    with postgres.connect() as connection:
        connection.execute("delete from raw.sales where recorded_on = %s", [ctx.date])
        connection.cursor().executemany("insert into raw.sales values (%s, %s, %s)", rows)
    ctx.metadata(rows=len(rows))


_ORDERS = dg.AssetKey(["extract", "orders"])
COLUMNS = dg.TableColumnLineage({c: [dg.TableColumnDep(_ORDERS, c)] for c in ("day", "cents")})

plan = Plan(
    "daily",
    Step(
        sales,
        inputs={"orders": from_artifact("extract/orders")},
        asset={"metadata": {"dagster/column_lineage": COLUMNS}},
    ),
    Step(load, effect=Idempotent(), asset={"kinds": ["postgres"]}),
)
