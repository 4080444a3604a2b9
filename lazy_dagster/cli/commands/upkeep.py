"""The commands that look after the registry as a whole: its size, its copies and its key."""

import os
import sys
from typing import Annotated

from rich.filesize import decimal as size
from typer import Argument, Exit, Option, prompt

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.formats import count
from lazy_dagster.cli.options import Home, Json, Prefix, existing_registry
from lazy_dagster.cli.output import hint, lines, note, print_json, print_table, say, state, text
from lazy_dagster.cli.values import parse_duration
from lazy_dagster.registry import generate_key

Destination = Annotated[
    str, Argument(help="`postgresql://user@host/database?blobs=s3://bucket/prefix`, or a folder.")
]


def du(prefix: Prefix = "", json: Json = False, home: Home = None) -> None:
    """Show the disk space that each name takes, largest first."""
    usage = sorted(existing_registry(home).du(prefix), key=lambda item: -item.total_bytes)
    if json:
        print_json([item._asdict() for item in usage])
        return
    listing = [
        (text(name, "bold"), f"{heads:,}", f"{revisions:,}", size(current), size(total))
        for name, heads, revisions, current, total in usage
    ]
    print_table(["name", "heads", "revisions", "current", "with history"], listing, "wrrrr")


def gc(
    keep: Annotated[
        int | None, Option(min=1, metavar="N", help="Keep each head's last N revisions.")
    ] = None,
    keep_for: Annotated[
        str | None, Option(metavar="TIME", help="Keep what was current that recently: `30d`.")
    ] = None,
    grace: Annotated[str, Option(metavar="TIME", help="Keep all that is newer than this.")] = "1d",
    dry_run: Annotated[bool, Option("--dry-run", "-n", help="Only say what would go.")] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """Delete the values that nothing needs.

    Without `--keep` or `--keep-for` all history stays. Heads, pins, unfinished passes, approved
    values and the record of effects and decisions always stay.
    """
    found = existing_registry(home).gc(
        keep=keep,
        keep_for=None if keep_for is None else parse_duration("--keep-for", keep_for),
        grace=parse_duration("--grace", grace),
        dry_run=dry_run,
    )
    if json:
        print_json({**found._asdict(), "dry_run": dry_run})
    else:
        what = f"{count(found.artifacts, 'value')} and {count(found.files, 'file')}"
        say(f"{'Would delete' if dry_run else 'Deleted'} {what} ({size(found.bytes)}).")


def verify(json: Json = False, home: Home = None) -> None:
    """Read every stored byte and check every reference. Exits 1 if any is damaged."""
    registry = existing_registry(home)
    problems = registry.verify()
    if json:
        print_json([problem._asdict() for problem in problems])
    elif not problems:
        say(state("passed"), f"The registry at {registry.location} is sound.")
    else:
        for problem in problems:
            say(state("failed"), lines(str(problem)))
    raise Exit(1 if problems else 0)


def backup(destination: Annotated[str, Argument(help="A new folder.")], home: Home = None) -> None:
    """Copy the registry as of one commit, while it is in use. The copy holds its effects."""
    say(f"Copied to {existing_registry(home).backup(destination)}. It opens with --registry.")
    say("The copy will not know what is sent from now on, so it holds its effects until `release`.")


def copy(destination: Destination, home: Home = None) -> None:
    """Move a local registry, with its runs, effects and decisions, and verify the copy.

    The original stays readable, but takes no more commits: two live copies could each send the same
    payment. If this is interrupted, run it again.
    """
    with existing_registry(home) as registry:
        moved = registry.move(destination)
    say(f"Copied and verified. {registry.location} is now read-only.")
    say(f"Set LAZY_DAGSTER_HOME on every host to {moved}")


def new_key() -> None:
    """Print a new encryption key.

    A registry that is created while it is in `LAZY_DAGSTER_KEY` is encrypted.
    """
    print(generate_key())
    if sys.stdout.isatty():
        note("Store it safely: nothing opens its registry without it.", "dim")


def rotate_key(home: Home = None) -> None:
    """Encrypt the registry again, under another key.

    The old key is in `LAZY_DAGSTER_KEY`. The new one is in `LAZY_DAGSTER_NEW_KEY`, or is asked for.
    If this is interrupted, run it again with both keys in `LAZY_DAGSTER_KEY`, joined by a comma.
    """
    registry = existing_registry(home)
    # No key is an argument, since `ps` and the shell would show it.
    key = os.environ.get("LAZY_DAGSTER_NEW_KEY")
    if not key and not sys.stdin.isatty():
        raise CliError("Put the new key in LAZY_DAGSTER_NEW_KEY. `lazy-dagster new-key` makes one.")
    registry.rotate_key(key or prompt("New key", hide_input=True, confirmation_prompt=True))
    say("Only the new key opens the registry now. Put it in LAZY_DAGSTER_KEY everywhere.")
    hint("Delete the old files, once the grace period is over", "gc", registry=registry)
