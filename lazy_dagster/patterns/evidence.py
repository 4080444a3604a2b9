"""The evidence that the application's tools return, and a model's finding that cites it."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from pydantic import BaseModel, Field


class Evidence(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """A claim with its provenance. `id` is what a model cites, so it must be unique.

    Different claims on one `subject` contradict each other. A higher `authority` outranks a lower.
    It applies from `valid_from` through `valid_until`, was unknown before `published`, and gave way
    on `superseded_on`. With an `entitlement`, only an agent that holds it is shown it.
    """

    id: str
    claim: str
    source: str
    subject: str | None = None
    source_class: str | None = None
    authority: int = 0
    published: date | None = None
    valid_from: date | None = None
    valid_until: date | None = None
    superseded_on: date | None = None
    superseded_by: str | None = None
    jurisdiction: str | None = None
    entitlement: str | None = None
    in_force_on: date | None = None
    """Set by `InForce`: the one day for which it was admitted."""

    def __repr_args__(self) -> Any:
        # A tool that logs its hits must not print what is withheld.
        return [("entitlement", self.entitlement)] if self.entitlement else super().__repr_args__()


class Finding(BaseModel, frozen=True):
    """A conclusion, with the evidence that it rests on."""

    conclusion: str
    cites: list[str] = Field(default=[], description="The ids of the evidence that it rests on.")


class InvariantUnmet(Exception):
    """A pattern gave no result, because none met its invariant."""


def weight(evidence: Iterable[Evidence]) -> tuple[float, int]:
    """What sides are ranked by: the highest authority, then the number of sources that have it."""
    pieces = list(evidence)
    top = max((piece.authority for piece in pieces), default=float("-inf"))
    return top, len({piece.source for piece in pieces if piece.authority == top})
