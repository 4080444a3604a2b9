"""One dbt build: pin the heads, run dbt once, and publish the models that passed their tests."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name, meta, source_artifact
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import DbtError, Folder, Project, run_results
from lazy_dagster.registry import Provenance, Registry, Staged
from lazy_dagster.registry.query.text import identifier


@dataclass(frozen=True)
class DbtResult:
    """What became of a model or a test. `asset` is the model, or the one that the test is about.

    `status` is `pass`, `warn`, `fail`, `error` or `skipped`. A model that dbt built has `fail` if
    a test of it or of its ancestors did not pass. `ref` is the head of a model that is published.
    """

    name: str
    asset: str
    is_test: bool
    status: str
    message: str = ""
    failures: int | None = None
    seconds: float = 0.0
    ref: ArtifactRef[Any] | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def blocking(self) -> bool:
        """Whether not passing counts as a failure. A warning does not."""
        return self.status != "warn"

    @property
    def failed(self) -> bool:
        return self.blocking and not self.passed

    def __str__(self) -> str:
        subject = f"{self.asset}: test {self.name}" if self.is_test else self.asset
        return f"{subject}: {self.status}{self.message and '. '}{self.message}"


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
        sources = {id: source_artifact(graph.nodes[id]) for id in sorted(needed & graph.sources)}
        with self._workspace(keep) as (scratch, database):
            pinned_at = time.time()
            frozen = self.registry.freeze(
                sources.values(), partitions=partitions, export_to=scratch, allow_missing=True
            )
            selects = {id: frozen.selects.get(name) for id, name in sources.items()}
            self._define(database, {id: select for id, select in selects.items() if select})
            absent = {id for id, select in selects.items() if not select}
            lacking = {
                id: sorted(sources[s] for s in graph.upstream([id]) & absent) for id in needed
            }
            ran = self._invoke({id for id in needed if not lacking[id]}, scratch, database)
            results = {
                id: self._result(id, ran.get(id), lacking[id])
                for id in sorted(needed & (graph.models | graph.tests))
                if graph.nodes[id]["config"].get("materialized") != "ephemeral"
            }
            self._hold_back(results)
            staged = self._stage(results, wanted if keep else set(), database)
        with self.registry.catalog.write() as tx:
            for id, value in staged.items():
                inputs = {
                    f"<{sources[source]} {key}>" if key else f"<{sources[source]}>": head.ref.hash
                    for source in graph.upstream([id]) & graph.sources
                    for key, head in frozen.heads[sources[source]].items()
                }
                # With `order`, a slow build never replaces what a later one has published.
                made = Provenance(run_id=self.run_id, inputs=inputs, order=pinned_at)
                head = self.registry.commit(tx, value, results[id].asset, provenance=made)
                results[id] = replace(results[id], ref=head.ref if head else None)
        return results

    @contextmanager
    def _workspace(self, keep: bool) -> Iterator[tuple[Path, Path]]:
        """A private folder and the database. Builds that share the profile's file take turns."""
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("-lazy-dagster-dbt")))
            database = self.project.private_database(scratch)
            if warehouse := self.project.warehouse:
                stack.enter_context(FileLock(f"{warehouse}.lock"))
                if keep:
                    database = warehouse
                elif warehouse.exists():
                    self._connect(warehouse).close()  # Folds its write-ahead log into the file.
                    shutil.copyfile(warehouse, database)
            yield scratch, database

    def _connect(self, database: Path) -> duckdb.DuckDBPyConnection:
        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        try:
            connection = duckdb.connect(database, config=config)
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

    def _invoke(self, ids: set[str], scratch: Path, database: Path) -> dict[str, dict[str, Any]]:
        graph = self.graph
        runnable = ids & (graph.models | graph.tests)
        if not runnable:
            return {}
        arguments = ["build", "--no-fail-fast"]
        if runnable != graph.models | graph.tests:
            selectors = sorted(map(graph.selector, runnable))
            arguments += ["--indirect-selection", "empty", "--select", *selectors]
        self.log(self.project.invoke(arguments, scratch, database))
        return {result["unique_id"]: result for result in run_results(scratch)}

    def _result(self, id: str, ran: dict[str, Any] | None, lacking: list[str]) -> DbtResult:
        graph, is_test = self.graph, id in self.graph.tests
        subject = graph.nodes[next(iter(graph.subjects(id)), id) if is_test else id]
        who = graph.nodes[id]["name"], asset_name(subject), is_test
        if lacking:
            why = f"Nothing is published as {', '.join(lacking)}. Produce it first."
            return DbtResult(*who, "skipped" if is_test else "error", why)
        if ran is None or ran["status"] == "skipped":
            return DbtResult(*who, "skipped", "Something that it reads failed.")
        status = {"success": "pass", "pass": "pass", "warn": "warn", "fail": "fail"}.get(
            ran["status"], "error"
        )
        message = "" if status == "pass" else (ran["message"] or "").strip()
        return DbtResult(*who, status, message, ran["failures"], ran["execution_time"])

    def _hold_back(self, results: dict[str, DbtResult]) -> None:
        """Fail each model unless all its guards passed: dbt only skips what comes after it."""
        for id, result in results.items():
            if not result.is_test and result.passed:
                guards = (results[test] for test in sorted(self.graph.guards([id])))
                if failed := [guard.name for guard in guards if guard.failed]:
                    why = f"These tests did not pass: {', '.join(failed)}."
                    results[id] = replace(result, status="fail", message=why)

    def _stage(
        self, results: dict[str, DbtResult], wanted: set[str], database: Path
    ) -> dict[str, Staged]:
        staged = {}
        with closing(self._connect(database)) as connection:
            for id in sorted(wanted & self.graph.models & results.keys()):
                if results[id].passed and meta(self.graph.nodes[id]).get("publish"):
                    try:
                        table = identifier(*self.graph.relation(id))
                        staged[id] = self.registry.stage(connection.sql(f"FROM {table}"))
                    except (CodecError, duckdb.Error) as error:
                        why = f"It could not be published: {error}"
                        results[id] = replace(results[id], status="error", message=why)
        return staged
