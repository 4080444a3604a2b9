"""Carry the record of a plan or a step over to its new name.

A key that has already run under the new name stays as it is. Its effects are then accounted for
like those of any rename that was not declared.
"""

from collections.abc import Container, Iterable
from functools import partial

from lazy_dagster.journal import scopes
from lazy_dagster.journal.checkpoints import OUTSIDE_STEPS
from lazy_dagster.journal.tables import Writer
from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import rows_in
from lazy_dagster.registry.schema import SET

_OF_NODES = ("checkpoints", "pauses", "approvals", "effects", "costs")
_OF_KEYS = (*_OF_NODES, "revisions", "launches", "decisions", "budget_holds", "passes")
_LISTS_OF_NAMES = {
    "checkpoints": "inputs",
    "revisions": "inputs",
    "passes": "wanted",
    "approvals": "covers",
}


def rename_plan(registry: Registry, old: str, new: str, kept: Container[str]) -> bool:
    """Heads that start with the plan's name move too, except those that it has `kept`.

    False if the former name has no key to move.
    """
    free = "plan = ? AND key NOT IN (SELECT key FROM passes WHERE plan = ?)"
    left = """SELECT 1 FROM passes former WHERE plan = ? AND NOT EXISTS (
        SELECT 1 FROM passes WHERE plan = ? AND key = former.key) LIMIT 1"""
    if not registry.catalog.rows(left, (old, new)):
        return False
    with Writer(registry) as tx:
        made = tx.catalog.rows("SELECT DISTINCT name FROM revisions WHERE plan = ?", (old,))
        for (name,) in made:
            if name.startswith(f"{old}/") and name not in kept:
                _rename_head(tx, name, new + name.removeprefix(old))
        _copy_producers(tx, "name, ?, step", new, "plan = ?", old)
        for table in _OF_KEYS:
            tx.catalog.execute(f"UPDATE {table} SET plan = ? WHERE {free}", (new, old, new))
        _replace(tx, new, "approvals", "covers", old=old, new=new, spelt="<{}/")
    return True


def is_carried_over(registry: Registry, plan: str, old: str, new: str, keys: Iterable[str]) -> bool:
    """Whether a node has been renamed, and old code has sent no effect of these keys since."""
    if not registry.catalog.rows(
        "SELECT 1 FROM settings WHERE name = ? AND value = ?", (f"renamed {plan}/{old}", new)
    ):
        return False
    sql = "SELECT 1 FROM effects WHERE plan = ? AND anchor IN (?, ?) AND node <> ? AND key IN ({})"
    return not any(rows_in(registry.catalog, sql, keys, plan, old, f"{old}()", new))


def rename_node(registry: Registry, plan: str, old: str, new: str, has_own_id: bool) -> None:
    """An effect that `has_own_id` is not known by its step's name, and keeps that id."""
    with Writer(registry) as tx:
        tx.catalog.execute(SET, (f"renamed {plan}/{old}", new))
        tx.catalog.execute("DELETE FROM settings WHERE name = ?", (f"renamed {plan}/{new}",))
        _rename_head(tx, f"{plan}/{old}", f"{plan}/{new}")
        replace = partial(_replace, tx, plan, old=old, new=new)
        for table in ("revisions", "producers"):
            replace(table, "step", "{} = ?")
        for table, column in _LISTS_OF_NAMES.items():
            replace(table, column, spelt='"{}"')
        for label in ("<previous {}>", "<item of {}>", "<last run of {}>", f"<{plan}/{{}} "):
            replace("approvals", "covers", spelt=label)
        for table in _OF_NODES:
            replace(table, "node", f"{{}} = ? AND {OUTSIDE_STEPS}", unique=True)
            for part in ("checkpoint", "choice", "items", "until", "failed"):
                replace(table, "node", "{} = ?", spelt=f"{{}}.{part}", unique=True)
            replace(table, "scope", spelt='("{}",', unique=True)
        for table in ("checkpoints", "pauses", "costs"):
            replace(table, "owner", "{} = ?")
        replace("effects", "anchor", "{} = ?", spelt="{}()")
        for column in () if has_own_id else ("effect", "anchor"):
            replace("effects", column, f"{{}} = ? AND {OUTSIDE_STEPS}", unique=True)


def rename_label(registry: Registry, plan: str, key: str, old: str, new: str) -> None:
    """Move the approvals and effects of a plan inside a step from the scope `old` to `new`."""
    for table in ("approvals", "effects"):
        under = f"FROM {table} WHERE plan = ? AND key = ? AND scope >= ? AND scope < ?"
        was, now = ((plan, key, scope, scopes.upper_bound(scope)) for scope in (old, new))
        if registry.catalog.rows(f"SELECT 1 {under} LIMIT 1", was):
            with Writer(registry) as tx:
                free = f"id IN (SELECT id {under}) AND NOT EXISTS (SELECT 1 {under})"
                sql = f"UPDATE {table} SET scope = replace(scope, ?, ?) WHERE {free}"
                tx.catalog.execute(sql, (old, new, *was, *now))


def rename_inner_effect(
    registry: Registry, plan: str, key: str, scope: str, old: str, new: str
) -> None:
    """Rename an effect of the plan that a step runs in `scope`."""
    named = "FROM effects WHERE plan = ? AND key = ? AND scope >= ? AND scope < ? AND effect = ?"
    span = (plan, key, scope, scopes.upper_bound(scope))
    if registry.catalog.rows(f"SELECT 1 {named} LIMIT 1", (*span, old)):
        with Writer(registry) as tx:
            free = f"id IN (SELECT id {named}) AND NOT EXISTS (SELECT 1 {named})"
            sql = f"UPDATE effects SET effect = ?, node = ? WHERE {free}"
            tx.catalog.execute(sql, (new, new, *span, old, *span, new))


def _copy_producers(tx: Writer, columns: str, new: str, where: str, old: str) -> None:
    """The former rows stay, for the keys that keep the former name."""
    sql = f"INSERT INTO producers SELECT {columns}, partitioning FROM producers WHERE {where}"
    tx.catalog.execute(f"{sql} ON CONFLICT DO NOTHING", (new, old))


def _rename_head(tx: Writer, old: str, new: str) -> None:
    _copy_producers(tx, "?, plan, step", new, "name = ?", old)
    free = """name = ? AND partition NOT IN (SELECT partition FROM revisions WHERE name = ?
        UNION SELECT partition FROM {} WHERE name = ?)"""
    for table in ("sources", "heads", "revisions"):
        sql = f"UPDATE {table} SET name = ? WHERE {free.format(table)}"
        tx.catalog.execute(sql, (new, old, new, new))
    tx.catalog.execute(
        """UPDATE sources SET source = ? WHERE source = ? AND NOT EXISTS (
            SELECT 1 FROM sources other WHERE other.source = ? AND other.name = sources.name
            AND other.partition = sources.partition)""",
        (new, old, new),
    )


def _replace(
    tx: Writer,
    plan: str,
    table: str,
    column: str,
    holds: str = "replace({0}, ?, '') <> {0}",
    *,
    old: str,
    new: str,
    spelt: str = "{}",
    unique: bool = False,
) -> None:
    """Respell a name wherever `column` `holds` it. A `unique` column may not get it twice."""
    old, new, where = spelt.format(old), spelt.format(new), f"plan = ? AND {holds.format(column)}"
    sql = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE {where}"
    if unique:
        sql += f" AND key NOT IN (SELECT key FROM {table} WHERE {where})"
    tx.catalog.execute(sql, (old, new, plan, old, *((plan, new) if unique else ())))
