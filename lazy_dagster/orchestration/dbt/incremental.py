"""Models that keep rows of earlier builds, and the corrections that those rows lack.

An incremental model's SQL usually takes only the newest partitions. So what each table has read is
noted in the database that holds it, and compared with the heads of each build.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import duckdb

from lazy_dagster.codecs.tables.sql_types import identifier
from lazy_dagster.orchestration.dbt.graph import Graph, Node, asset_name, meta
from lazy_dagster.orchestration.dbt.sources import Pinned
from lazy_dagster.registry import Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At, StaleCause

_TABLE = "lazy_dagster.model_sources"


class Contents(NamedTuple):
    """A table has `read` these heads, but lacks the `corrected` and the `late` ones among them."""

    read: dict[At, str]
    corrected: frozenset[At] = frozenset()
    late: frozenset[At] = frozenset()


def keeps_rows(node: Node) -> bool:
    """Whether it is a snapshot, or an incremental model that is not always built in full."""
    config = node["config"]
    is_incremental = config.get("materialized") == "incremental" and not config.get("full_refresh")
    return is_incremental or node["resource_type"] == "snapshot"


def has_table(connection: duckdb.DuckDBPyConnection, relation: Iterable[str]) -> bool:
    try:
        connection.execute(f"DESCRIBE {identifier(*relation)}")
    except (duckdb.BinderException, duckdb.CatalogException):
        return False
    return True


class Increments:
    """For one build: the `models` that keep rows, and the models and seeds to `refresh` in full.

    Only those that are `asked` for are refreshed, since nothing shows which rows that would lose.
    """

    def __init__(
        self,
        graph: Graph,
        registry: Registry,
        pinned: Pinned,
        needed: set[str],
        asked: set[str],
        connection: duckdb.DuckDBPyConnection,
    ) -> None:
        self._graph, self._registry, self._pinned = graph, registry, pinned
        self.models = {id for id in needed & graph.models if keeps_rows(graph.nodes[id])}
        self.refresh = asked - self.models
        self._after: dict[str, Contents] = {}
        for id in sorted(self.models, key=lambda id: len(graph.upstream([id]))):
            after = self._extended(id, self._before(id, connection))
            if id in asked and _can_refresh(graph.nodes[id]):
                self.refresh.add(id)
                after = Contents(after.read)
            parents = [self._after[up] for up in graph.upstream([id]) if up in self._after]
            self._after[id] = after._replace(
                corrected=after.corrected.union(*(parent.corrected for parent in parents)),
                late=after.late.union(*(parent.late for parent in parents)),
            )

    def save(self, built: set[str], connection: duckdb.DuckDBPyConnection) -> None:
        """Note what the tables that dbt has built now hold."""
        for id in self.models & built:
            read, corrected, late = self._after[id]
            text = json.dumps([[*read.items()], [*corrected], [*late]])
            connection.execute(
                "CREATE SCHEMA IF NOT EXISTS lazy_dagster; "
                f"CREATE TABLE IF NOT EXISTS {_TABLE} (relation TEXT PRIMARY KEY, contents TEXT); "
                f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?)",
                [identifier(*self._graph.relation(id)), text],
            )

    def late(self, id: str) -> set[At]:
        """The partitions that a model may lack, because they arrived after later ones."""
        return {
            at for up in self._graph.upstream([id]) & self.models for at in self._after[up].late
        }

    def why_corrected(self, id: str) -> str | None:
        """Why a model may still have numbers from before a correction, and what to do."""
        for up, after in self._after.items():
            if after.corrected and up in self._graph.upstream([id]):
                name, key = min(after.corrected)
                node = self._graph.nodes[up]
                renew = "drop its table"
                if _can_refresh(node):
                    renew = (
                        "give it a full refresh (full_refresh: true in Dagster's launchpad, or "
                        f"full_refresh=[{node['name']!r}] in run_dbt)"
                    )
                return (
                    f"{asset_name(node)} keeps rows from before {address(name, key or None)} "
                    f"changed; if its SQL takes that in, give it the meta takes_corrections: true, "
                    f"and otherwise {renew}, which loses the rows that no source still has"
                )
        return None

    def _extended(self, id: str, before: Contents) -> Contents:
        """What a table holds after an ordinary build."""
        graph, node = self._graph, self._graph.nodes[id]
        now, old = self._pinned.hashes(graph.artifacts([id])), before.read
        changed = {at for at, hash in old.items() if now.get(at) != hash}
        # A snapshot with the strategy `check` compares every row.
        if meta(node).get("takes_corrections") or node["config"].get("strategy") == "check":
            return Contents(now)
        links = sources.stale_links(self._registry.catalog, [(n, "") for n in self._readers(id)])
        marked = {k.source for k in links if k.mark and k.mark.cause is StaleCause.CORRECTED}
        corrected = {at for at in changed if at[1] or at in marked}
        newest = dict(sorted(old))
        late = {at for at in now.keys() - old.keys() if at[1] < newest.get(at[0], "")}
        if node["resource_type"] == "snapshot":
            late = set()
        return Contents(now, before.corrected | corrected, before.late | late)

    def _before(self, id: str, connection: duckdb.DuckDBPyConnection) -> Contents:
        relation = self._graph.relation(id)
        # A database that the profile attaches is not open here.
        is_open = (relation[0],) in connection.execute("SHOW DATABASES").fetchall()
        if is_open and not has_table(connection, relation):
            return Contents({})
        if has_table(connection, _TABLE.split(".")):
            sql = f"SELECT contents FROM {_TABLE} WHERE relation = ?"
            for (text,) in connection.execute(sql, [identifier(*relation)]).fetchall():
                read, corrected, late = json.loads(text)
                corrected, late = frozenset(map(tuple, corrected)), frozenset(map(tuple, late))
                return Contents({tuple(at): hash for at, hash in read}, corrected, late)
        return self._as_published(id)

    def _as_published(self, id: str) -> Contents:
        """With no note, a table has read what the last model to be published from it has."""
        heads = filter(None, map(self._registry.head, self._readers(id)))
        if not (last := max(heads, key=lambda head: head.provenance.order or 0, default=None)):
            return Contents({})
        read = {
            (name, label[len(name) + 2 : -1]): hash
            for name in self._graph.artifacts([id])
            for label, hash in last.provenance.inputs.items()
            if label.startswith((f"<{name} ", f"<{name}>"))
        }
        return Contents(read)

    def _readers(self, id: str) -> list[str]:
        graph = self._graph
        return [asset_name(graph.nodes[m]) for m in graph.published if id in graph.upstream([m])]


def _can_refresh(node: Node) -> bool:
    return node["resource_type"] != "snapshot" and node["config"].get("full_refresh") is not False
