"""Token-level control of a local model. Needs the `local` extra, which loads on first use."""

from lazy_dagster._exports import public_names
from lazy_dagster.patterns.local.branch import (
    Branch as Branch,
    NoAnswer as NoAnswer,
    Proposal as Proposal,
    SavedBranch as SavedBranch,
    advance as advance,
    generate as generate,
)
from lazy_dagster.patterns.local.grammar import Grammar as Grammar
from lazy_dagster.patterns.local.model import LocalModel as LocalModel, WrongModel as WrongModel
from lazy_dagster.patterns.local.steps import (
    Panel as Panel,
    Synthesis as Synthesis,
    TreeSearch as TreeSearch,
    Verified as Verified,
)
from lazy_dagster.patterns.local.synthesis import synthesise as synthesise
from lazy_dagster.patterns.local.tree_search import search as search
from lazy_dagster.patterns.local.verifier import verify as verify

__all__ = public_names(globals())
