"""How much room each name takes."""

from typing import NamedTuple

from lazy_dagster.registry.catalog import Reader

_USAGE = """
    SELECT name, sum(heads), sum(revisions),
        sum(CASE WHEN heads > 0 THEN size ELSE 0 END), sum(size)
    FROM (
        SELECT r.name, count(h.name) AS heads, count(*) AS revisions, max(a.size) AS size
        FROM revisions r JOIN artifacts a ON a.hash = r.hash LEFT JOIN heads h
        ON h.name = r.name AND h.partition = r.partition AND h.revision = r.revision
        WHERE r.name >= ? AND substr(r.name, 1, ?) = ? GROUP BY r.name, r.hash) per_value
    GROUP BY name ORDER BY name"""


class Usage(NamedTuple):
    """A name's stored revisions and their bytes. A value counts once in each name that has it."""

    name: str
    heads: int
    revisions: int
    head_bytes: int
    total_bytes: int


def usage(db: Reader, prefix: str) -> list[Usage]:
    """See `Registry.du`."""
    rows = db.rows(_USAGE, (prefix, len(prefix), prefix))
    return [Usage(name, *map(int, figures)) for name, *figures in rows]
