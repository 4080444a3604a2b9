"""Small rules that several patterns use."""

from collections.abc import Sequence
from dataclasses import dataclass

from lazy_dagster.patterns.evidence import Evidence, Finding
from lazy_dagster.patterns.governed import Case, Rule


@dataclass(frozen=True)
class OneOf(Rule):
    """The conclusion is exactly one of these, so that the application can compare and act on it."""

    conclusions: Sequence[str]

    def review(self, finding: Finding, basis: Sequence[Evidence], case: Case) -> str | None:
        allowed = list(self.conclusions)
        return None if finding.conclusion in allowed else f"Conclude exactly one of {allowed}."


@dataclass(frozen=True, kw_only=True)
class Portfolio(Rule):
    """A finding cites this many different `sources` and source `classes`.

    Only evidence of at least `authority` counts, and each source counts for one class.
    """

    sources: int = 1
    classes: int = 0
    authority: int | None = None

    def review(self, finding: Finding, basis: Sequence[Evidence], case: Case) -> str | None:
        strong = [e for e in basis if self.authority is None or e.authority >= self.authority]
        by_source = {e.source: e.source_class for e in sorted(strong, key=lambda e: e.id)}
        classes = sorted({kind for kind in by_source.values() if kind})
        if len(by_source) >= self.sources and len(classes) >= self.classes:
            return None
        floor = "" if self.authority is None else f" of authority {self.authority} or more"
        return (
            f"Cite evidence{floor} from {self.sources} or more sources and {self.classes} or more "
            f"source classes. Yours has the sources {sorted(by_source)} and the classes {classes}."
        )


@dataclass(frozen=True, kw_only=True)
class Patience(Rule):
    """Stop after this many `searches` in a row that bring nothing new, or `tokens` in all."""

    searches: int = 3
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.searches < 1:
            raise ValueError(f"Patience needs searches of 1 or more, not {self.searches}.")

    def stop(self, case: Case) -> str | None:
        if self.tokens is not None and case.progress.cost.tokens >= self.tokens:
            return f"it has used its {self.tokens:,} tokens"
        earlier, last = case.searches[: -self.searches], case.searches[-self.searches :]
        known, found = ({e.id for hits in part for e in hits} for part in (earlier, last))
        idle = len(last) == self.searches and found <= known
        return f"{self.searches} searches in a row found nothing new" if idle else None
