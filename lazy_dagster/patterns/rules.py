"""The ready-made rules for a governed agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from lazy_dagster.patterns.evidence import Evidence, Finding
from lazy_dagster.patterns.governed import Case, Rule
from lazy_dagster.runtime import Context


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


@dataclass(frozen=True)
class InForce(Rule):
    """Admit only what was known and in force on the key's date, and accept no finding without it.

    Evidence of another `jurisdiction` is withheld; that of none applies everywhere. So is evidence
    that cannot be placed in time. `on` fixes the date, for a plan whose keys are not dates.
    """

    jurisdiction: str | None = None
    on: date | None = None

    def admit(self, evidence: Evidence, ctx: Context) -> Evidence | None:
        day, e = self.on or ctx.date, evidence
        starts = [start for start in (e.published, e.valid_from) if start]
        begun = bool(starts) and max(starts) <= day
        # If it was superseded on an unknown date, that could be before any day.
        current = day < e.superseded_on if e.superseded_on else e.superseded_by is None
        applies = day <= (e.valid_until or day) and e.jurisdiction in (None, self.jurisdiction)
        if not (begun and current and applies and e.in_force_on in (None, day)):
            return None
        # The later superseding is knowledge of the future, so it is removed. The copy is then
        # valid for this day alone, so a fork on a later day must look it up again.
        unknown = {"superseded_on": None, "superseded_by": None}
        return e.model_copy(update={**unknown, "in_force_on": day})

    def review(self, finding: Finding, basis: Sequence[Evidence], case: Case) -> str | None:
        day = self.on or case.progress.ctx.date
        return None if basis else f"Find and cite the evidence that governs on {day}."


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
