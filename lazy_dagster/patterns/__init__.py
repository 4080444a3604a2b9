"""Patterns in which the application, not the model, enforces an invariant. See docs/patterns.md.

`evidence`, `governed` and `lineage` are the shared pieces; every other file composes them.
"""

from lazy_dagster.patterns.applicability import InForce
from lazy_dagster.patterns.burden import BurdenOfProof, Tier
from lazy_dagster.patterns.confidential import confidential
from lazy_dagster.patterns.continuation import VerifiedContinuation
from lazy_dagster.patterns.contradictions import ResolveContradictions
from lazy_dagster.patterns.evidence import Evidence, Finding, InvariantUnmet, weight
from lazy_dagster.patterns.governed import Case, Rule, governed
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.patterns.materiality import AskWhatMatters
from lazy_dagster.patterns.minority import PreserveMinority
from lazy_dagster.patterns.phases import Phases
from lazy_dagster.patterns.rules import OneOf, Patience, Portfolio
from lazy_dagster.patterns.transfer import TransferConstraints

__all__ = [
    "AskWhatMatters",
    "BurdenOfProof",
    "Case",
    "Evidence",
    "Finding",
    "InForce",
    "InvariantUnmet",
    "Lineage",
    "OneOf",
    "Patience",
    "Phases",
    "Portfolio",
    "PreserveMinority",
    "ResolveContradictions",
    "Rule",
    "Tier",
    "TransferConstraints",
    "VerifiedContinuation",
    "confidential",
    "governed",
    "investigate",
    "weight",
]
