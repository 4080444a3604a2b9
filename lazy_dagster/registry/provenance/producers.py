"""Which step makes each name, and how that name is partitioned."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from blake3 import blake3

from lazy_dagster.registry.catalog import Catalog, Reader, rows_in
from lazy_dagster.registry.provenance.sources import At

UNPARTITIONED, KEYED = "unpartitioned", "keyed"
"""Any other partitioning is a definition in JSON. `KEYED` names have keys, but no known one."""


def declare(
    catalog: Catalog, plan: str, steps: Mapping[str, str], partitioning: str, is_certain: bool
) -> None:
    """Note the step that makes each name. An ordinary asset has an empty `plan`.

    Only a partitioning that `is_certain` replaces a definition, or says that a name with partitions
    has none any more. So a trial without a key hides no date.
    """
    is_definition = partitioning not in (UNPARTITIONED, KEYED)
    id = blake3(partitioning.encode()).hexdigest(16) if is_definition else partitioning
    sql, params = "SELECT name, step, partitioning FROM producers WHERE plan = ?", [plan]
    if len(steps) == 1:
        sql, params = f"{sql} AND name = ?", [plan, *steps]
    known = {row[0]: row[1:] for row in catalog.rows(sql, params)}
    rows = []
    for name, step in steps.items():
        old = known.get(name, ("", UNPARTITIONED))[1]
        new = id if is_certain or old in (UNPARTITIONED, KEYED) else old
        if new == UNPARTITIONED != old and not is_certain and last_keys(catalog, name, 1):
            new = old
        if known.get(name) != (step, new):
            rows.append((name, plan, step, new))
    if not rows:
        return
    with catalog.write(durable=False) as tx:
        if is_definition:
            tx.execute(
                "INSERT INTO partitionings VALUES (?, ?) ON CONFLICT DO NOTHING", (id, partitioning)
            )
        tx.executemany(
            "INSERT INTO producers VALUES (?, ?, ?, ?) "
            "ON CONFLICT (name, plan) DO UPDATE SET step = excluded.step",
            rows,
        )
        sql = "UPDATE producers SET partitioning = ? WHERE name = ?"
        tx.executemany(sql, [(row[3], row[0]) for row in rows])


def partitioning_of(db: Reader, name: str) -> str | None:
    """As it was declared, or else as its heads have it. `None` if nothing is known."""
    rows = db.rows(
        "SELECT coalesce(definition, partitioning) FROM producers "
        "LEFT JOIN partitionings ON id = partitioning WHERE name = ? LIMIT 1",
        (name,),
    )
    if rows:
        return str(rows[0][0])
    if last_keys(db, name, 1):
        return KEYED
    return UNPARTITIONED if db.rows("SELECT 1 FROM heads WHERE name = ?", (name,)) else None


def why_ambiguous(db: Reader, name: str) -> str | None:
    """For a reader of a whole name. A trial, with a key or without, must not stand in for it."""
    has_whole = db.rows("SELECT 1 FROM heads WHERE name = ? AND partition = ''", (name,))
    if not (has_whole and partitioning_of(db, name) == KEYED and last_keys(db, name, 1)):
        return None
    return (
        f"{name!r} has both partitions and an unpartitioned value. Remove what is left over with "
        "`lazy-dagster rm`, and run its plan again."
    )


def last_keys(db: Reader, name: str, count: int) -> list[str]:
    """The greatest partition keys of a name."""
    sql = "SELECT partition FROM heads WHERE name = ? AND partition > '' ORDER BY partition DESC"
    return [key for (key,) in db.rows(f"{sql} LIMIT ?", (name, count))]


def of_plan(db: Reader, plan: str) -> dict[str, str]:
    """Each name that the plan has ever made, with its step."""
    return dict(db.rows("SELECT name, step FROM producers WHERE plan = ?", (plan,)))


def of_heads(db: Reader, heads: Iterable[At]) -> dict[At, tuple[str | None, str | None]]:
    """The plan and the step that made each head. A step that stopped has made none, but counts."""
    by_name = defaultdict(list)
    for name, partition in heads:
        by_name[name].append(partition)
    sql = """SELECT h.partition, plan, step FROM heads h JOIN revisions r
        USING (name, partition, revision) WHERE h.name = ? AND h.partition IN ({})"""
    found: dict[At, tuple[str | None, str | None]] = {}
    for name, partitions in by_name.items():
        for plan, step in db.rows("SELECT plan, step FROM producers WHERE name = ?", (name,)):
            found |= {(name, partition): (plan, step) for partition in partitions if plan}
        for partition, plan, step in rows_in(db, sql, partitions, name):
            found[name, partition] = (plan, step) if plan else (None, None)
    return found
