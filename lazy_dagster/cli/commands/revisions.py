"""`history`, `diff` and `lineage`: how a value was made."""

from collections import defaultdict
from typing import Annotated

from rich.filesize import decimal as size
from typer import Option

from lazy_dagster.cli import formats, options, rows
from lazy_dagster.cli.options import Home, Json, Name, Partition, existing_registry, require_history
from lazy_dagster.cli.output import print_json, print_json_data, print_table, say, text, tree_lines
from lazy_dagster.cli.previews import describe, maker
from lazy_dagster.registry import Revision
from lazy_dagster.registry.errors import address

_SHORT_HASH = 12


def history(name: Name, partition: Partition = None, json: Json = False, home: Home = None) -> None:
    """List the revisions of a name, oldest first."""
    registry = existing_registry(home)
    require_history(registry, name, partition)
    revisions = registry.history(name, partition)
    if json:
        print_json([{**describe(r), "size": r.ref and r.ref.size} for r in revisions])
        return
    listing = [
        (
            r.revision,
            formats.when(r.created_at),
            (r.hash or "")[:_SHORT_HASH],
            size(r.ref.size) if r.ref else text("collected" if r.hash else "removed", "dim"),
            maker(r.provenance) if r.hash else "",
        )
        for r in revisions
    ]
    print_table(["revision", "made", "hash", "size", "by"], listing, "rllrw")


def diff(
    name: Name,
    partition: Partition = None,
    old: Annotated[int | None, Option(metavar="N", help="By default the one before.")] = None,
    new: Annotated[int | None, Option(metavar="N", help="By default the head.")] = None,
    limit: Annotated[int, Option(min=0, metavar="N", help="Rows to show of each side.")] = 10,
    json: Json = False,
    home: Home = None,
) -> None:
    """Compare two revisions by columns and rows."""
    registry = existing_registry(home)
    options.find_head(registry, name, partition, new)
    found = registry.diff(name, partition, old=old, new=new)
    if json:
        fields = ("columns_added", "columns_removed", "types_changed", "rows_added", "rows_removed")
        print_json_data(
            {"old": describe(found.old), "new": describe(found.new), "differs": bool(found)}
            | {field: getattr(found, field) for field in fields}
            | {side: rows.first_rows(getattr(found, side), limit) for side in ("added", "removed")}
        )
        return
    span = f"revision {found.old.revision} → {found.new.revision}"
    say(text(address(name, partition), "bold"), text(span, "dim"))
    changes = [
        *(text(f"- column {c} {kind}", "red") for c, kind in found.columns_removed.items()),
        *(text(f"+ column {c} {kind}", "green") for c, kind in found.columns_added.items()),
        *(text(f"~ column {c} {a} → {b}", "yellow") for c, (a, b) in found.types_changed.items()),
    ]
    for change in changes:
        say(change)
    for sign, colour, number, relation in (
        ("-", "red", found.rows_removed, found.removed),
        ("+", "green", found.rows_added, found.added),
    ):
        if number:
            say()
            say(text(f"{sign} {formats.count(number, 'row')}", colour))
            rows.print_rows(relation, limit)
    if not (changes or found.rows_added or found.rows_removed):
        say("The same rows, in another order or form." if found else "They are the same.")


def lineage(
    name: Name,
    partition: Partition = None,
    revision: options.Revision = None,
    downstream: Annotated[bool, Option("--downstream", help="What was made from it.")] = False,
    depth: Annotated[int, Option(min=1, max=200, metavar="N", help="How many steps away.")] = 5,
    json: Json = False,
    home: Home = None,
) -> None:
    """Draw what a value was made from."""
    registry = existing_registry(home)
    start = options.find_head(registry, name, partition, revision)
    edges = registry.lineage(name, partition, revision=revision, downstream=downstream, depth=depth)
    if json:
        ends = [
            {"source": e.source and describe(e.source), "target": describe(e.target)} for e in edges
        ]
        print_json([edge._asdict() | end for edge, end in zip(edges, ends, strict=True)])
        return
    children = defaultdict(list)
    for edge in edges:
        # Labels in brackets, except the plan's input, are the runtime's own bookkeeping.
        if edge.source or edge.label == "<input>" or not edge.label.endswith((">", ".choice")):
            near, far = (edge.source, edge.target) if downstream else (edge.target, edge.source)
            children[_title(near)].append(_title(far) or f"{edge.label} {edge.hash[:_SHORT_HASH]}")
    say(text(_title(start), "bold"))
    # Children are taken out as they are drawn, so a shared ancestor is unfolded once.
    for guide, title in tree_lines(children.pop(_title(start), []), lambda t: children.pop(t, [])):
        say(guide + text(title))
    if any(edge.depth == depth for edge in edges):
        say(text(f"Stopped at --depth {depth}.", "dim"))


def _title(revision: Revision | None) -> str:
    return f"{address(revision.name, revision.partition)} r{revision.revision}" if revision else ""
