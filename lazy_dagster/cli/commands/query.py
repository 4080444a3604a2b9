"""`sql` and `snapshot`: DuckDB over the registry."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from rich.filesize import decimal as size
from typer import Argument, Option

from lazy_dagster.cli import rows, values
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import note, say

_ROWS_IN_A_TABLE = 100
Format = Literal["table", "csv", "json"]
AsOf = Annotated[
    datetime | None,
    Option(
        parser=datetime.fromisoformat,
        metavar="TIME",
        help="Read the heads as they were then: ISO 8601, local unless it has an offset.",
    ),
]


def sql(
    query: Annotated[str, Argument(help="The query, or `@file.sql`.")],
    format: Annotated[Format, Option("--format", "-f", help="How to print it.")] = "table",
    limit: Annotated[
        int | None, Option(min=0, metavar="N", help="The most rows. A table stops at 100.")
    ] = None,
    as_of: AsOf = None,
    json: Json = False,
    home: Home = None,
) -> None:
    """Query the current values with DuckDB.

    The name `fx/rates` is the view `fx.rates`, with a `partition` column. `catalog.heads`,
    `catalog.passes`, `catalog.steps` and `catalog.costs` describe the registry.
    """
    relation = existing_registry(home).sql(values.read(query).decode(), as_of=as_of)
    if relation is None:  # A statement such as COPY has no rows.
        return
    if format == "table" and not json:
        limit = _ROWS_IN_A_TABLE if limit is None else limit
        if rows.print_rows(relation, limit):
            note(f"The first {limit:,} rows. --limit or --format csv gives more.", "dim")
        return
    relation = relation if limit is None else relation.limit(limit)
    (rows.print_json_rows if json or format == "json" else rows.print_csv)(relation)


def snapshot(
    file: Annotated[Path, Argument(dir_okay=False, help="The DuckDB file to write.")],
    names: Annotated[list[str] | None, Argument(help="By default every name.")] = None,
    as_of: AsOf = None,
    replace: Annotated[bool, Option("--replace", help="Replace the file if it exists.")] = False,
    home: Home = None,
) -> None:
    """Write one consistent DuckDB file that any client can open."""
    registry = existing_registry(home)
    if file.exists() and not replace:
        raise CliError(f"{file} exists. Add --replace to replace it.")
    written = registry.snapshot(file, names or None, as_of=as_of)
    say(f"Wrote {written} ({size(written.stat().st_size)}).")
    if registry.encrypted:
        note("The registry is encrypted, and this file is not.", "yellow")
