"""Moving a local registry to PostgreSQL and S3."""

from typing import Annotated

from typer import Argument

from lazy_dagster.cli.options import Home, existing_registry
from lazy_dagster.cli.output import say

Destination = Annotated[
    str, Argument(help="`postgresql://user@host/database?blobs=s3://bucket/prefix`, or a folder.")
]


def copy(destination: Destination, home: Home = None) -> None:
    """Move a local registry, with its runs, effects and decisions, and verify the copy.

    The original stays readable, but takes no more commits: two live copies could each send the same
    payment. If this is interrupted, run it again.
    """
    with existing_registry(home) as registry:
        moved = registry.move(destination)
    say(f"Copied and verified. {registry.location} is now read-only.")
    say(f"Set LAZY_DAGSTER_HOME on every host to {moved}")
