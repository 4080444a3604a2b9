"""The shop's table, which another system writes, and the resources that the plans ask for."""

import dagster as dg

from warehouse.postgres import Postgres


@dg.definitions
def defs() -> dg.Definitions:
    return dg.Definitions(
        assets=[dg.AssetSpec(["shop", "orders"], kinds={"postgres"})],
        resources={
            "postgres": Postgres(database=dg.EnvVar("PGDATABASE")),
            "pipes": dg.PipesSubprocessClient(),
        },
    )
