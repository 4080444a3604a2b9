"""The outcome of each model and test, from what dbt reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name
from lazy_dagster.registry.secrets import mask_secrets

_STATUSES = {"success": "pass", "pass": "pass", "warn": "warn", "fail": "fail"}


@dataclass(frozen=True)
class DbtResult:
    """The outcome of a model or a test. `asset` is the model, or the one that the test is about.

    `status` is `pass`, `warn`, `fail`, `error` or `skipped`. A model that dbt built has `fail` if
    a test of it or of its ancestors did not pass. `ref` is the head of a model that is published.
    `sample` has up to ten of the rows that failed a test, with their cells as text.
    """

    name: str
    asset: str
    is_test: bool
    status: str
    message: str = ""
    failures: int | None = None
    seconds: float = 0.0
    ref: ArtifactRef[Any] | None = None
    sample: tuple[Mapping[str, Any], ...] = field(default=(), hash=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", mask_secrets(self.message))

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


def results_of(
    graph: Graph, ran: dict[str, dict[str, Any]], blockers: dict[str, list[str]]
) -> dict[str, DbtResult]:
    """By unique id. `blockers` has every node of the build, with why it cannot be run."""
    ids = sorted(blockers.keys() & (graph.models | graph.tests))
    results = {id: _result(graph, id, ran.get(id), blockers[id]) for id in ids}
    for id, result in results.items():
        # A model fails unless all its guards passed: dbt only skips what comes after it.
        if not result.is_test and not result.failed:
            guards = (results[test] for test in sorted(graph.guards([id])))
            if failed := [guard.name for guard in guards if guard.failed]:
                why = f"These tests did not pass: {', '.join(failed)}."
                results[id] = replace(result, status="fail", message=why)
    return results


def _result(graph: Graph, id: str, ran: dict[str, Any] | None, blockers: list[str]) -> DbtResult:
    is_test = id in graph.tests
    subject = graph.nodes[next(iter(graph.subjects(id)), id) if is_test else id]
    who = graph.nodes[id]["name"], asset_name(subject), is_test
    if blockers:
        return DbtResult(*who, "skipped" if is_test else "error", " ".join(blockers))
    if ran is None or ran["status"] == "skipped":
        return DbtResult(*who, "skipped", "Something that it reads failed.")
    status = _STATUSES.get(ran["status"], "error")
    message = "" if status == "pass" else (ran["message"] or "").strip()
    return DbtResult(*who, status, message, ran["failures"], ran["execution_time"])
