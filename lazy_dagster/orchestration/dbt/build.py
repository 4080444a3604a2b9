"""One dbt build: pin the heads, run dbt once, and publish the models that passed their tests."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name, meta, source_artifact
from lazy_dagster.orchestration.dbt.incremental import Increments, has_table, keeps_rows
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import DbtError, Folder, Project, Vars, run_results
from lazy_dagster.orchestration.dbt.results import DbtResult, results_of
from lazy_dagster.orchestration.dbt.samples import failing_rows
from lazy_dagster.orchestration.dbt.sources import Pinned, label, sources_of
from lazy_dagster.registry import Provenance, Registry, Staged
from lazy_dagster.registry.provenance.sources import mark_stale
from lazy_dagster.runtime.staleness import Stale


def run_dbt(
    project_dir: Folder,
    registry: Registry,
    *,
    target: str | None = None,
    vars: Vars | None = None,
    full_refresh: bool | Iterable[str] = False,
) -> list[DbtResult]:
    """Build and test the whole project on the current heads, and publish the models that pass.

    A model or test that fails is a result; `DbtError` means that dbt gave none. `full_refresh`
    makes the tables of all models, or of those that it names, anew from today's sources.
    """
    build = Build(Project(project_dir, target, vars), registry)
    graph = build.graph
    refresh = set(graph.models) if full_refresh is True else set()
    if not isinstance(full_refresh, bool):
        for name in [full_refresh] if isinstance(full_refresh, str) else full_refresh:
            if not (named := graph.named(name)):
                raise DbtError(f"full_refresh names {name!r}, which is no model of the project.")
            refresh |= named
    return list(build.run(graph.models | graph.tests, refresh=refresh).values())


def run_dbt_tests(
    project_dir: Folder,
    registry: Registry,
    partitions: Iterable[str] | None = None,
    *,
    target: str | None = None,
    vars: Vars | None = None,
) -> list[DbtResult]:
    """The result of each dbt test on the current heads, and of each model that would not build.

    The models are built in a database that is thrown away, and nothing is published. `partitions`
    limits the partitioned sources to those keys.
    """
    build = Build(Project(project_dir, target, vars), registry)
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
        self,
        wanted: set[str],
        *,
        keep: bool = True,
        partitions: Iterable[str] | None = None,
        refresh: Iterable[str] = (),
    ) -> dict[str, DbtResult]:
        """Results by dbt's unique id, for `wanted` and all it needs. Only `wanted` is published.

        The models in `refresh` get a full refresh, even if they lose rows by it.
        """
        graph = self.graph
        if unknown := sorted(wanted - graph.nodes.keys()):
            raise DbtError(f"the dbt project no longer has {unknown[0]}. Reload the code location.")
        needed = graph.needed_for(wanted)
        outputs = sorted(wanted & graph.published) if keep else []
        with self._workspace(keep) as (scratch, database):
            pinned_at = time.time()
            try:
                pinned = Pinned(self.registry, graph.artifacts(needed), partitions, scratch)
                blockers = self._prepare(needed, pinned, database, keep)
                with closing(self._connect(database)) as connection:
                    increments = Increments(
                        graph,
                        self.registry,
                        pinned,
                        needed if keep else set(),
                        graph.models.intersection(refresh),
                        connection,
                    )
                runnable = {id for id in needed & (graph.models | graph.tests) if not blockers[id]}
                ran = self._build(runnable, increments, scratch, database, keep)
                results = results_of(graph, ran, blockers)
                self._add_samples(results, ran, database)
                staged = self._stage(outputs, results, database)
                self._publish(staged, results, pinned, increments, pinned_at)
            except Exception:  # An interrupt is no outcome, so it leaves the models as they were.
                self._mark_failed(outputs, pinned_at)
                raise
            self._mark_failed([id for id in outputs if id not in staged], pinned_at)
        return results

    def rebuild(self, stale: Sequence[Stale]) -> dict[str, DbtResult]:
        """Build, test and publish those of the values that are this project's models."""
        graph, names = self.graph, {item.name for item in stale if item.key is None}
        ours = {asset_name(graph.nodes[id]): id for id in graph.published}
        waiting = {name: ours[name] for name in names & ours.keys()}
        results: dict[str, DbtResult] = {}
        while waiting:
            # A model that has another's published value as a source goes after it.
            free = {id for id in waiting.values() if graph.artifacts([id]).isdisjoint(waiting)}
            wanted = free or set(waiting.values())
            built = self.run(wanted)
            results = built | results | {id: built[id] for id in wanted}
            waiting = {name: id for name, id in waiting.items() if id not in wanted}
        return results

    def _mark_failed(self, models: list[str], pinned_at: float) -> None:
        for id in models:
            name, why = asset_name(self.graph.nodes[id]), "dbt's last build or test of it failed"
            freshness.mark_outdated(self.registry, name, why, pinned_at)

    def _prepare(
        self, needed: set[str], pinned: Pinned, database: Path, keep: bool
    ) -> dict[str, list[str]]:
        """Define the sources, and say for each node why it cannot be run."""
        graph, selects = self.graph, pinned.selects
        names = {id: source_artifact(graph.nodes[id]) for id in needed & graph.sources}
        self._define(database, {id: selects[name] for id, name in names.items() if name in selects})
        problems = {
            id: pinned.problem(name, bool(meta(graph.nodes[id]).get("allow_stale")))
            for id, name in names.items()
        }
        if keep:
            problems |= {id: self._history_problem(id, database) for id in needed & graph.models}
        return {
            id: sorted({why for parent in graph.upstream([id]) if (why := problems.get(parent))})
            for id in needed
        }

    def _build(
        self, waiting: set[str], increments: Increments, scratch: Path, database: Path, keep: bool
    ) -> dict[str, dict[str, Any]]:
        """Start dbt once, unless only some models get a full refresh, which is all or nothing."""
        graph, refresh = self.graph, increments.refresh
        ran: dict[str, dict[str, Any]] = {}
        is_full = bool(refresh & waiting)
        while waiting:
            others = waiting & (increments.models - refresh if is_full else refresh)
            if now := {id for id in waiting if others.isdisjoint(graph.upstream([id]))}:
                ran |= self._invoke(now, scratch, database, keep, is_full)
                with closing(self._connect(database)) as connection:
                    built = {id for id in now & ran.keys() if ran[id]["status"] == "success"}
                    increments.save(built, connection)
            failed = {id for id in ran if ran[id]["status"] in ("error", "fail", "skipped")}
            waiting = {
                id
                for id in waiting - now
                if failed.isdisjoint(graph.upstream([id]) | graph.guards([id]))
            }
            is_full = not is_full
        return ran

    def _history_problem(self, id: str, database: Path) -> str | None:
        """Why a snapshot or an incremental model would lose the rows of its earlier builds."""
        node, relation = self.graph.nodes[id], self.graph.relation(id)
        name, is_snapshot = asset_name(node), node["resource_type"] == "snapshot"
        if not keeps_rows(node):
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
                if not has_table(connection, relation):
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
        self, runnable: set[str], scratch: Path, database: Path, keep: bool, is_full: bool
    ) -> dict[str, dict[str, Any]]:
        graph = self.graph
        arguments = ["build", "--no-fail-fast", *["--full-refresh"] * is_full]
        (scratch / "run_results.json").unlink(missing_ok=True)
        if runnable != graph.models | graph.tests:
            selectors = sorted(map(graph.selector, runnable))
            arguments += ["--indirect-selection", "empty", "--select", *selectors]
        self.log(self.project.invoke(arguments, scratch, database, dry=not keep))
        return {result["unique_id"]: result for result in run_results(scratch)}

    def _add_samples(
        self, results: dict[str, DbtResult], ran: dict[str, dict[str, Any]], database: Path
    ) -> None:
        for id in self.graph.tests & ran.keys() & results.keys():
            # A unit test has no such SQL, and its message shows the rows.
            if results[id].status in ("fail", "warn") and (sql := ran[id].get("compiled_code")):
                with closing(self._connect(database)) as connection:
                    rows = failing_rows(connection, self.graph.nodes[id], sql)
                results[id] = replace(results[id], sample=rows)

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
        pinned: Pinned,
        increments: Increments,
        pinned_at: float,
    ) -> None:
        """One commit, so that no reader sees models of two builds."""
        with self.registry.catalog.write() as tx:
            for id, value in staged.items():
                name, late = results[id].asset, increments.late(id)
                hashes = pinned.hashes(self.graph.artifacts([id]))
                read = {at: hash for at, hash in hashes.items() if at not in late}
                inputs = {label(at): hash for at, hash in read.items()}
                # With `order`, a slow build never replaces what a later one has published.
                made = Provenance(run_id=self.run_id, inputs=inputs, order=pinned_at)
                head = self.registry.commit(tx, value, name, None, made, sources=sources_of(read))
                results[id] = replace(results[id], ref=head.ref if head else None)
                if head and head.provenance == made and (why := increments.why_corrected(id)):
                    mark_stale(tx, (name, ""), head.hash, why)
                    results[id] = replace(
                        results[id], status="warn", message=f"It is stale: {why}."
                    )
