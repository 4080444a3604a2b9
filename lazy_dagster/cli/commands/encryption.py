"""`new-key` and `rotate-key`. No key is an argument, since `ps` and the shell would show it."""

import os
import sys

import typer

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, existing_registry
from lazy_dagster.cli.output import err, hint, say, text
from lazy_dagster.registry import generate_key


def new_key() -> None:
    """Print a new encryption key.

    A registry that is created while it is in `LAZY_DAGSTER_KEY` is encrypted.
    """
    print(generate_key())
    if sys.stdout.isatty():
        say(text("Store it safely: nothing opens its registry without it.", "dim"), to=err)


def rotate_key(home: Home = None) -> None:
    """Encrypt the registry again, under another key.

    The old key is in `LAZY_DAGSTER_KEY`. The new one is in `LAZY_DAGSTER_NEW_KEY`, or is asked for.
    If this is interrupted, run it again with both keys in `LAZY_DAGSTER_KEY`, joined by a comma.
    """
    registry = existing_registry(home)
    key = os.environ.get("LAZY_DAGSTER_NEW_KEY")
    if not key and not sys.stdin.isatty():
        raise CliError("Put the new key in LAZY_DAGSTER_NEW_KEY. `lazy-dagster new-key` makes one.")
    registry.rotate_key(key or typer.prompt("New key", hide_input=True, confirmation_prompt=True))
    say("Only the new key opens the registry now. Put it in LAZY_DAGSTER_KEY everywhere.")
    hint("Delete the old files, once the grace period is over", "gc", registry=registry)
