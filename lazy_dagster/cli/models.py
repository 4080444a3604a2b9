"""The dbt models of some Dagster definitions, for `restate` to rebuild."""

from collections.abc import Sequence

from lazy_dagster.orchestration.dbt import DbtError
from lazy_dagster.orchestration.dbt.build import Build
from lazy_dagster.orchestration.dbt.graph import asset_name
from lazy_dagster.orchestration.dbt.project import Project
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.staleness import Stale


class Models:
    """The models of one project. `outcomes` has the failure of each rebuilt one, or no text."""

    def __init__(self, project: Project, registry: Registry) -> None:
        self._build = Build(project, registry)
        graph = self._build.graph
        self.names = {asset_name(graph.nodes[id]) for id in graph.published}
        self.outcomes: dict[str, str] = {}

    def rebuild(self, stale: Sequence[Stale]) -> None:
        wanted = self.names & {item.name for item in stale}
        try:
            results = self._build.rebuild(stale).values()
        except DbtError as error:
            self.outcomes |= dict.fromkeys(wanted, str(error))
            return
        for result in results:
            if result.asset in wanted and not result.is_test:
                self.outcomes[result.asset] = str(result) if result.failed else ""
