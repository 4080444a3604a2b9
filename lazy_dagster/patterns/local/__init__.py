"""Token-level control of a local model. Needs the `local` extra, which loads on first use."""

from lazy_dagster.patterns.local.branch import Branch, Proposal, SavedBranch, advance, generate
from lazy_dagster.patterns.local.errors import NoAnswer, WrongModel
from lazy_dagster.patterns.local.grammar import Grammar
from lazy_dagster.patterns.local.model import LocalModel
from lazy_dagster.patterns.local.steps import Panel, Synthesis, TreeSearch, Verified
from lazy_dagster.patterns.local.synthesis import synthesise
from lazy_dagster.patterns.local.tree_search import search
from lazy_dagster.patterns.local.verifier import verify

__all__ = [
    "Branch",
    "Grammar",
    "LocalModel",
    "NoAnswer",
    "Panel",
    "Proposal",
    "SavedBranch",
    "Synthesis",
    "TreeSearch",
    "Verified",
    "WrongModel",
    "advance",
    "generate",
    "search",
    "synthesise",
    "verify",
]
