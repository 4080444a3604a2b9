"""What paid calls have cost, rolled up by pass, node, key or backfill."""

from collections.abc import Collection
from dataclasses import astuple, dataclass, fields

from lazy_dagster.registry.catalog import Reader


@dataclass(frozen=True)
class Cost:
    """Tokens and dollars. `usd` is `None` if any price in the sum is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Cost(*(None if None in pair else sum(pair) for pair in pairs))  # type: ignore[arg-type]

    @property
    def tokens(self) -> int:
        return sum(astuple(self)[:-1])


COLUMNS = ", ".join(field.name for field in fields(Cost))


def spent(
    db: Reader, plan: str, key: str, number: int, nodes: Collection[str] | None = None
) -> Cost:
    """The cost of a pass, or of some of its nodes."""
    sql = f"SELECT node, {COLUMNS} FROM costs WHERE plan = ? AND key = ? AND pass = ?"
    rows = db.rows(sql, (plan, key, number))
    return sum((Cost(*cost) for node, *cost in rows if nodes is None or node in nodes), Cost())
