from typing import Any

import dagster as dg
import psycopg


class Postgres(dg.ConfigurableResource["Postgres"]):
    """The host, user and password come from libpq's own variables, such as PGHOST."""

    database: str

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(dbname=self.database)
