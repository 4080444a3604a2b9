"""`du`, `gc`, `verify`, `backup` and `copy`: look after the registry as a whole."""

from typing import Annotated

from typer import Argument, Exit, Option

from lazy_dagster.cli.formats import count, size
from lazy_dagster.cli.options import Home, Json, Prefix, existing_registry
from lazy_dagster.cli.output import print_json, print_table, say, state, text
from lazy_dagster.cli.values import parse_duration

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
            say(state("failed"), str(problem))
    raise Exit(1 if problems else 0)


def backup(destination: Annotated[str, Argument(help="A new folder.")], home: Home = None) -> None:
    """Copy the registry as of one commit, while it is in use."""
    say(f"Copied to {existing_registry(home).backup(destination)}. It opens with --registry.")


def copy(destination: Destination, home: Home = None) -> None:
    """Move a local registry, with its runs, effects and decisions, and verify the copy.

    The original stays readable, but takes no more commits: two live copies could each send the same
    payment. If this is interrupted, run it again.
    """
    with existing_registry(home) as registry:
        moved = registry.move(destination)
    say(f"Copied and verified. {registry.location} is now read-only.")
    say(f"Set LAZY_DAGSTER_HOME on every host to {moved}")
