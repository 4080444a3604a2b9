"""The `lazy-dagster` command. `app` lists the commands, and `commands/` holds them."""

from lazy_dagster.cli.app import main

__all__ = ["main"]
