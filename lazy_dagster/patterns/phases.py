"""Retrieval phase switching: searches pursue the question that the work needs answered now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lazy_dagster.patterns.evidence import Evidence, Finding
from lazy_dagster.patterns.governed import Case, Rule


@dataclass(frozen=True)
class Phases(Rule):
    """Searches go through these phases in order, and no finding is accepted before the last ends.

    A phase takes at least one search, and ends once its test holds of what its searches found. A
    tool reads the name as `progress.phase`, which is None after the last.
    """

    until: Mapping[str, Callable[[Sequence[Evidence]], bool]]

    def __fingerprint__(self) -> object:
        return list(self.until.items())  # Their order counts.

    def phase(self, case: Case) -> str | None:
        ahead, found = list(self.until), list[Evidence]()
        for hits in case.searches:
            found += hits
            if ahead and self.until[ahead[0]](found):
                ahead, found = ahead[1:], []
        return ahead[0] if ahead else None

    def review(self, finding: Finding, basis: Sequence[Evidence], case: Case) -> str | None:
        phase = self.phase(case)
        return None if phase is None else f"Search on: the {phase!r} phase is not complete."
