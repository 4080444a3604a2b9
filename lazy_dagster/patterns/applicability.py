"""Temporal applicability: evidence counts only where and when it applies."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from lazy_dagster.patterns.evidence import Evidence, Finding
from lazy_dagster.patterns.governed import Case, Rule
from lazy_dagster.runtime import Context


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
