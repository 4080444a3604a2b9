"""`ls` and `show`: what the registry holds."""

import sys
from dataclasses import asdict
from json import loads
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lazy_dagster.cli import rows, spelling
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import (
    Home,
    Json,
    Name,
    Prefix,
    Revision,
    existing_registry,
    find_head,
)
from lazy_dagster.cli.output import (
    Exact,
    draw,
    err,
    facts,
    lines,
    out,
    print_json,
    say,
    table,
    text,
)
from lazy_dagster.codecs import ArtifactRef, plain_json
from lazy_dagster.registry import Provenance, Registry
from lazy_dagster.registry.errors import address


def ls(prefix: Prefix = "", json: Json = False, home: Home = None) -> None:
    """List the names that have a value."""
    found = existing_registry(home).ls(prefix)
    if json:
        print_json([item._asdict() for item in found])
    elif not found:
        say(f"No name starts with {prefix!r}." if prefix else "Nothing is published yet.", to=err)
    else:
        listing = [
            (text(name, "bold"), f"{number:,}" if last else "", last, spelling.when(updated))
            for name, number, last, updated in found
        ]
        draw(table(["name", "partitions", "last", "updated"], listing, "wrwl"))


def show(
    name: Name,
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
    if partition is None and not registry.head(name):
        partition = next((i.last_partition for i in registry.ls(name) if i.name == name), None)
    head = find_head(registry, name, partition, revision)
    if raw:
        _print_whole(registry, head.ref)
    elif json:
        summary = registry.summary(head.ref)
        print_json({**describe(head), "size": head.ref.size, "summary": asdict(summary)})
    else:
        say(text(address(name, partition), "bold"), text(f"revision {head.revision}", "dim"))
        made = [("made", spelling.when(head.created_at)), ("by", maker(head.provenance))]
        inputs = ", ".join(label for label in list(head.provenance.inputs)[:10] if label[0] != "<")
        stored = [("size", spelling.size(head.ref.size)), ("hash", head.hash)]
        draw(facts([*made, ("from", inputs), *stored]))
        say()
        print_preview(registry, head.ref)


def describe(revision: Any) -> dict[str, Any]:
    """A revision as JSON."""
    fields = ("name", "partition", "revision", "hash", "created_at")
    provenance = {k.rstrip("_"): v for k, v in asdict(revision.provenance).items() if k != "order"}
    return {**{field: getattr(revision, field) for field in fields}, "provenance": provenance}


def maker(made: Provenance) -> str:
    step = made.plan and f"{made.plan}/{made.step}, pass {made.pass_}"
    return ", ".join(filter(None, [step, made.run_id and f"run {made.run_id[:8]}"]))


def print_preview(registry: Registry, ref: ArtifactRef[Any], label: str = "") -> None:
    """A value's type and its first rows or lines. The value itself is not read."""
    summary = registry.summary(ref)
    if isinstance(summary.preview, str):
        say(text(label, "bold"), text(summary.type, "cyan"))
        out.print(lines(summary.preview), soft_wrap=True)
        return
    height, width = summary.rows or 0, summary.width or 0
    shape = f"{spelling.count(height, 'row')}, {spelling.count(width, 'column')}"
    say(text(label, "bold"), text(summary.type, "cyan"), shape)
    columns = summary.columns[: len(summary.preview[0])] if summary.preview else summary.columns
    numeric = [
        kind.lower().startswith(("int", "uint", "float", "double", "decimal"))
        for _, kind in columns
    ]
    rows.print_grid([name for name, _ in columns], summary.preview, numeric)
    if more := height - len(summary.preview):
        say(text(spelling.count(more, "more row"), "dim"))


def _print_whole(registry: Registry, ref: ArtifactRef[Any]) -> None:
    if ref.is_table:
        rows.print_csv(registry.sql("FROM shown", tables={"shown": ref}))
    elif ref.codec in ("bytes", "file"):
        if sys.stdout.isatty():
            raise CliError("This value is binary. Send it to a file: ... --raw > FILE")
        value = registry.get(ref)
        sys.stdout.buffer.write(value.read_bytes() if isinstance(value, Path) else value)
    else:
        with registry.artifacts.reading({"": ref}, False) as stored:
            whole = plain_json(stored[""].manifest)
        Exact().write(loads(whole) if whole.startswith('"') else whole + "\n")
