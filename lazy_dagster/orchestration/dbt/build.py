"""One dbt build: pin the heads, run dbt once, and publish the models that passed their tests."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from lazy_dagster.codecs import CodecError
from lazy_dagster.codecs.tables.sql_types import identifier
from lazy_dagster.journal import freshness
from lazy_dagster.orchestration.dbt.dry_run import copy_database
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name, source_artifact
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import DbtError, Folder, Project, run_results
from lazy_dagster.orchestration.dbt.results import DbtResult, results_of
from lazy_dagster.orchestration.io_manager.errors import listed
from lazy_dagster.registry import Head, Provenance, Registry, Staged
from lazy_dagster.registry.query.snapshot import Frozen


def run_dbt(
    project_dir: Folder, registry: Registry, *, target: str | None = None
) -> list[DbtResult]:
    """Build and test the whole project on the current heads, and publish the models that pass.

    A model or test that fails is a result; `DbtError` means that dbt gave none.
    """
    build = Build(Project(project_dir, target), registry)
    return list(build.run(build.graph.models | build.graph.tests).values())


def run_dbt_tests(
    project_dir: Folder,
    registry: Registry,
    partitions: Iterable[str] | None = None,
    *,
    target: str | None = None,
) -> list[DbtResult]:
    """The result of each dbt test on the current heads, and of each model that would not build.

    The models are built in a database that is thrown away, and nothing is published. `partitions`
    limits the partitioned sources to those keys.
    """
    build = Build(Project(project_dir, target), registry)
    results = build.run(build.graph.tests, keep=False, partitions=partitions)
    return [result for result in results.values() if result.is_test or result.status == "error"]


class Build:
    """Runs parts of a project. `log` gets dbt's output."""

    def __init__(
        self,
        project: Project,
        registry: Registry,
        run_id: str | None = None,
        log: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.project, self.registry, self.run_id, self.log = project, registry, run_id, log
        self.graph = Graph(load_manifest(project))

    def run(
        self, wanted: set[str], *, keep: bool = True, partitions: Iterable[str] | None = None
    ) -> dict[str, DbtResult]:
        """Results by dbt's unique id, for `wanted` and all it needs. Only `wanted` is published."""
        graph = self.graph
        if unknown := sorted(wanted - graph.nodes.keys()):
            raise DbtError(f"the dbt project no longer has {unknown[0]}. Reload the code location.")
        needed = graph.needed_for(wanted)
        outputs = sorted(wanted & graph.published) if keep else []
        with self._workspace(keep) as (scratch, database):
            pinned_at = time.time()
            try:
                frozen = self.registry.freeze(
                    graph.artifacts(needed),
                    partitions=partitions,
                    export_to=scratch,
                    allow_missing=True,
                )
                results = self._build(needed, frozen, scratch, database, keep)
                staged = self._stage(outputs, results, database)
                self._publish(staged, results, frozen.heads, pinned_at)
            except Exception:  # An interrupt is no outcome, so it leaves the models as they were.
                self._mark_failed(outputs, pinned_at)
                raise
            self._mark_failed([id for id in outputs if id not in staged], pinned_at)
        return results

    def _mark_failed(self, models: list[str], pinned_at: float) -> None:
        for id in models:
            name, why = asset_name(self.graph.nodes[id]), "dbt's last build or test of it failed"
            freshness.mark_outdated(self.registry, name, why, pinned_at)

    def _build(
        self, needed: set[str], frozen: Frozen, scratch: Path, database: Path, keep: bool
    ) -> dict[str, DbtResult]:
        graph, selects = self.graph, frozen.selects
        names = {id: source_artifact(graph.nodes[id]) for id in needed & graph.sources}
        self._define(database, {id: selects[name] for id, name in names.items() if name in selects})
        unusable = {name: self._source_problem(name, heads) for name, heads in frozen.heads.items()}
        problems = {id: unusable[name] for id, name in names.items()}
        if keep:
            problems |= {id: self._history_problem(id, database) for id in needed & graph.models}
        blockers = {
            id: sorted({why for parent in graph.upstream([id]) if (why := problems.get(parent))})
            for id in needed
        }
        ran = self._invoke({id for id in needed if not blockers[id]}, scratch, database, keep)
        return results_of(graph, ran, blockers)

    def _source_problem(self, name: str, heads: dict[str, Head]) -> str | None:
        """Why a source cannot be read: a head that a step would refuse is refused for dbt too."""
        if not heads:
            return f"Nothing is published as {name}. Produce it first."
        _, stale = freshness.current(self.registry, name, [key or None for key in heads])
        if not stale:
            return None
        where = "" if None in stale else f" for {listed(list(stale))}"
        why = next(iter(stale.values()))
        return f"{name} has no current value{where} ({why}). Produce it first."

    def _history_problem(self, id: str, database: Path) -> str | None:
        """Why a snapshot or an incremental model would lose the rows of its earlier builds."""
        node, relation = self.graph.nodes[id], self.graph.relation(id)
        name, config = asset_name(node), node["config"]
        is_snapshot = node["resource_type"] == "snapshot"
        is_incremental = config.get("materialized") == "incremental"
        if not (is_snapshot or (is_incremental and not config.get("full_refresh"))):
            return None
        if relation[0] in self.project.transient_databases:
            return (
                f"{name} is {'a snapshot' if is_snapshot else 'incremental'}, but its database is "
                "in memory, so each build would lose the earlier rows. Give the target "
                f"{self.project.target!r} a DuckDB file as its `path` in profiles.yml."
            )
        # An incremental model is rebuilt from its sources. Nothing can rebuild a snapshot.
        if is_snapshot and id in self.graph.published and self.registry.head(name):
            with closing(self._connect(database)) as connection:
                try:
                    connection.execute(f"DESCRIBE {identifier(*relation)}")
                except (duckdb.BinderException, duckdb.CatalogException):
                    return (
                        f"{name} is a published snapshot, but {database} does not hold it, so a "
                        "build would replace its history. Restore that file, or start the history "
                        f"again with `lazy-dagster rm {name}`."
                    )
        return None

    @contextmanager
    def _workspace(self, keep: bool) -> Iterator[tuple[Path, Path]]:
        """A private folder and the database. Builds that share the profile's file take turns."""
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("-lazy-dagster-dbt")))
            database = self.project.private_database(scratch)
            if (warehouse := self.project.warehouse) and (keep or warehouse.exists()):
                stack.enter_context(FileLock(f"{warehouse}.lock"))
                if keep:
                    database = warehouse
                else:
                    with closing(self._connect(warehouse, read_only=True)):  # Keeps writers out.
                        copy_database(warehouse, database)
            yield scratch, database

    def _connect(self, database: Path, read_only: bool = False) -> duckdb.DuckDBPyConnection:
        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        try:
            connection = duckdb.connect(database, read_only, config)
        except duckdb.IOException as error:
            raise DbtError(
                f"{database} cannot be opened. Close what has it open. {error}"
            ) from None
        connection.execute("SET file_search_path = ?", [str(self.project.folder)])
        return connection

    def _define(self, database: Path, selects: dict[str, str]) -> None:
        """Put a view where dbt looks for each source."""
        with closing(self._connect(database)) as connection:
            for id, select in selects.items():
                view = self.graph.relation(id)
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(*view[:2])}")
                try:
                    connection.execute(f"CREATE OR REPLACE VIEW {identifier(*view)} AS {select}")
                except duckdb.CatalogException as error:
                    raise DbtError(f"{id}: give it another schema or identifier. {error}") from None

    def _invoke(
        self, ids: set[str], scratch: Path, database: Path, keep: bool
    ) -> dict[str, dict[str, Any]]:
        graph = self.graph
        runnable = ids & (graph.models | graph.tests)
        if not runnable:
            return {}
        arguments = ["build", "--no-fail-fast"]
        if runnable != graph.models | graph.tests:
            selectors = sorted(map(graph.selector, runnable))
            arguments += ["--indirect-selection", "empty", "--select", *selectors]
        self.log(self.project.invoke(arguments, scratch, database, dry=not keep))
        return {result["unique_id"]: result for result in run_results(scratch)}

    def _stage(
        self, outputs: list[str], results: dict[str, DbtResult], database: Path
    ) -> dict[str, Staged]:
        staged = {}
        with closing(self._connect(database)) as connection:
            for id in (id for id in outputs if not results[id].failed):
                try:
                    table = identifier(*self.graph.relation(id))
                    staged[id] = self.registry.stage(connection.sql(f"FROM {table}"))
                except (CodecError, duckdb.Error) as error:
                    why = f"It could not be published: {error}"
                    results[id] = replace(results[id], status="error", message=why)
        return staged

    def _publish(
        self,
        staged: dict[str, Staged],
        results: dict[str, DbtResult],
        heads: dict[str, dict[str, Head]],
        pinned_at: float,
    ) -> None:
        """One commit, so that no reader sees models of two builds."""
        with self.registry.catalog.write() as tx:
            for id, value in staged.items():
                inputs = {
                    f"<{name} {key}>" if key else f"<{name}>": head.ref.hash
                    for name in sorted(self.graph.artifacts([id]))
                    for key, head in heads[name].items()
                }
                # With `order`, a slow build never replaces what a later one has published.
                made = Provenance(run_id=self.run_id, inputs=inputs, order=pinned_at)
                head = self.registry.commit(tx, value, results[id].asset, provenance=made)
                results[id] = replace(results[id], ref=head.ref if head else None)
