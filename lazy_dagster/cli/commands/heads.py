"""`rollback`, `rm`, `pin` and `unpin`: move a head by hand, or keep a value from `gc`."""

from typing import Annotated

from typer import Argument, Option

from lazy_dagster.cli import formats
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import (
    Home,
    Json,
    Name,
    Partition,
    Revision,
    existing_registry,
    find_head,
    require_history,
)
from lazy_dagster.cli.output import hint, note, print_json, print_table, say
from lazy_dagster.registry.errors import address

Expected = Annotated[
    int | None, Option(metavar="N", help="Do nothing unless the head is at this revision.")
]
Label = Annotated[str, Option(metavar="TEXT", help="Tells pins apart.", show_default=False)]


def rollback(
    name: Name,
    partition: Partition = None,
    to: Annotated[int | None, Option(metavar="N", help="By default the one before.")] = None,
    expected: Expected = None,
    home: Home = None,
) -> None:
    """Publish an earlier value again, as a new revision. It also undoes `rm`."""
    registry = existing_registry(home)
    require_history(registry, name, partition)
    head = registry.rollback(name, partition, to=to, expected=expected)
    first = next(r for r in registry.history(name, partition) if r.hash == head.hash)
    where = address(name, partition)
    say(f"{where} is at revision {head.revision}, with the value of {to or first.revision}.")


def rm(
    name: Name,
    partition: Partition = None,
    all_partitions: Annotated[bool, Option("--all", help="Every partition.")] = False,
    expected: Expected = None,
    home: Home = None,
) -> None:
    """Remove a head. Its history stays, and its value until `gc`."""
    registry = existing_registry(home)
    if all_partitions and (partition is not None or expected is not None):
        raise CliError("--all goes with neither a partition key nor --expected.")
    if all_partitions:
        say(f"Removed {formats.count(registry.rm(name, all_partitions=True), 'head')} of {name}.")
        return
    find_head(registry, name, partition, None)
    registry.rm(name, partition, expected=expected)
    say(f"Removed {address(name, partition)}.")
    hint("Undo", "rollback", name, *filter(None, [partition]), registry=registry)


def pin(
    name: Annotated[str | None, Argument(help="A name. Without one, list the pins.")] = None,
    partition: Partition = None,
    revision: Revision = None,
    label: Label = "",
    json: Json = False,
    home: Home = None,
) -> None:
    """Keep a value from `gc`, or list the pins."""
    registry = existing_registry(home)
    if name is not None:
        head = find_head(registry, name, partition, revision)
        registry.pin(head.ref, label)
    pins = registry.pins() if name is None else [(head.hash, label)]
    if json:
        print_json([{"hash": hash, "label": label} for hash, label in pins])
    elif name is not None:
        say(f"Pinned revision {head.revision} of {address(name, partition)}.")
    elif pins:
        print_table(["hash", "label"], pins, "lw")
    else:
        note("Nothing is pinned.")


def unpin(
    name: Annotated[str, Argument(help="A name, or a hash that `pin` lists.")],
    partition: Partition = None,
    revision: Revision = None,
    label: Label = "",
    home: Home = None,
) -> None:
    """Undo `pin`."""
    registry = existing_registry(home)
    is_hash = any(hash == name for hash, _ in registry.pins())
    hash = name if is_hash else find_head(registry, name, partition, revision).hash
    if not registry.unpin(hash, label):
        raise CliError(f"That value has no pin labelled {label!r}. `lazy-dagster pin` lists them.")
    say("Unpinned.")
