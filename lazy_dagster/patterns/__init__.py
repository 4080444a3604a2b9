"""Patterns in which the application, not the model, enforces an invariant. See docs/patterns.md.

`evidence`, `governed` and `lineage` are the shared pieces; every other file composes them.
"""

from lazy_dagster._exports import public_names
from lazy_dagster.patterns.burden import BurdenOfProof as BurdenOfProof, Tier as Tier
from lazy_dagster.patterns.confidential import confidential as confidential
from lazy_dagster.patterns.continuation import VerifiedContinuation as VerifiedContinuation
from lazy_dagster.patterns.contradictions import ResolveContradictions as ResolveContradictions
from lazy_dagster.patterns.evidence import (
    Evidence as Evidence,
    Finding as Finding,
    InvariantUnmet as InvariantUnmet,
    weight as weight,
)
from lazy_dagster.patterns.governed import Case as Case, Rule as Rule, governed as governed
from lazy_dagster.patterns.lineage import Lineage as Lineage, investigate as investigate
from lazy_dagster.patterns.materiality import AskWhatMatters as AskWhatMatters
from lazy_dagster.patterns.minority import PreserveMinority as PreserveMinority
from lazy_dagster.patterns.rules import (
    InForce as InForce,
    OneOf as OneOf,
    Patience as Patience,
    Phases as Phases,
    Portfolio as Portfolio,
)
from lazy_dagster.patterns.transfer import TransferConstraints as TransferConstraints

__all__ = public_names(globals())
