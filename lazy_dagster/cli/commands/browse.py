"""`ls` and `show`: what the registry holds."""

import re
import sys
from collections import Counter
from json import loads
from pathlib import Path
from typing import Annotated, Any

from rich.filesize import decimal as size
from typer import Argument, Option

from lazy_dagster.cli import formats, rows
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, Prefix, Revision, existing_registry, find_head
from lazy_dagster.cli.output import (
    note,
    print_fields,
    print_json,
    print_json_data,
    print_raw,
    print_table,
    say,
    text,
)
from lazy_dagster.cli.previews import describe, maker, print_preview
from lazy_dagster.codecs import ArtifactRef, plain_json
from lazy_dagster.registry import Head, Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import Mark


def ls(prefix: Prefix = "", json: Json = False, home: Home = None) -> None:
    """List the names that have a value."""
    registry = existing_registry(home)
    found = registry.ls(prefix)
    stale = Counter(name for (name, _), *_ in sources.all_marked(registry.catalog))
    if json:
        print_json([{**item._asdict(), "stale": stale[item.name]} for item in found])
    elif not found:
        note(f"No name starts with {prefix!r}." if prefix else "Nothing is published yet.")
    else:
        listing = [
            [text(name, "bold"), f"{number:,}" if last else "", last, formats.when(updated)]
            for name, number, last, updated in found
        ]
        headings, align = ["name", "partitions", "last", "updated"], "wrwl"
        if any(stale[item.name] for item in found):
            headings, align = [*headings, "stale"], f"{align}r"
            for row, item in zip(listing, found, strict=True):
                row.append(text(f"{stale[item.name]:,}" if stale[item.name] else "", "yellow"))
        print_table(headings, listing, align)


def show(
    name: Annotated[str, Argument(help="A name, such as `fx/rates`, or a value's hash.")],
    partition: Annotated[str | None, Argument(help="By default the last partition key.")] = None,
    revision: Revision = None,
    raw: Annotated[
        bool, Option("--raw", help="Only the whole value: text, bytes, CSV for a table, else JSON.")
    ] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """Describe a value and preview it."""
    registry = existing_registry(home)
    is_hash = re.fullmatch("[0-9a-f]{64}", name) and name not in registry.names(name)
    if partition is None and not registry.head(name):
        partition = next((i.last_partition for i in registry.ls(name) if i.name == name), None)
    head = None if is_hash else find_head(registry, name, partition, revision)
    ref = head.ref if head else registry.ref(name)
    mark = _mark_of(registry, head) if head else None
    if raw:
        if mark:
            note(f"This value is stale, since {mark.why}.", "yellow")
        _print_whole(registry, ref)
    elif json:
        about: dict[str, Any] = describe(head) if head else {"hash": ref.hash}
        about["stale"] = mark and {"cause": mark.cause, "reason": mark.why}
        print_json_data({**about, "size": ref.size, "summary": registry.summary(ref)})
    else:
        if head:
            _print_origin(head, mark)
        print_preview(registry, ref)


def _mark_of(registry: Registry, head: Head) -> Mark | None:
    """Marks are about the newest revision, and say nothing of an earlier one."""
    newest, key = registry.head(head.name, head.partition), head.partition or ""
    is_newest = newest and newest.revision == head.revision
    return sources.marks(registry.catalog, head.name, [key]).get(key) if is_newest else None


def _print_origin(head: Head, mark: Mark | None) -> None:
    say(text(address(head.name, head.partition), "bold"), text(f"revision {head.revision}", "dim"))
    inputs = [label for label in head.provenance.inputs if not label.startswith("<")]
    details = {
        "stale": mark and text(f"{mark.cause}, since {mark.why}", "yellow"),
        "made": formats.when(head.created_at),
        "by": maker(head.provenance),
        "from": formats.some(inputs),
        "size": size(head.ref.size),
        "hash": head.hash,
    }
    print_fields(details.items())
    say()


def _print_whole(registry: Registry, ref: ArtifactRef[Any]) -> None:
    if ref.is_table:
        from lazy_dagster.registry.query.session import plain_rows

        rows.print_csv(plain_rows(registry, ref))
    elif ref.codec in ("bytes", "file"):
        if sys.stdout.isatty():
            raise CliError("This value is binary. Send it to a file: ... --raw > FILE")
        value = registry.get(ref)
        sys.stdout.buffer.write(value.read_bytes() if isinstance(value, Path) else value)
    else:
        with registry.artifacts.reading({"": ref}, False) as stored:
            whole = plain_json(stored[""].manifest)
        print_raw(loads(whole) if whole.startswith('"') else whole + "\n")
