"""Run a plan for a key: checkpoints, pauses, approvals and effects.

`plan` and `request` start a run, `engine` decides and commits, and `nodes` says what each kind of
node means. `status`, `pending` and `inspection` only look. See docs/architecture.md.
"""

from lazy_dagster.journal.approvals import approve, reject, reopen
from lazy_dagster.journal.checkpoints import CheckReport
from lazy_dagster.journal.costs import Cost
from lazy_dagster.journal.decisions import Decision, DecisionError
from lazy_dagster.journal.holds import release
from lazy_dagster.journal.settling import settle
from lazy_dagster.runtime.calendar import Calendar
from lazy_dagster.runtime.conditions import FileReady, Poll, Published
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.errors import (
    ArtifactUnavailable,
    CheckFailed,
    NotPerformed,
    PlanPaused,
    StepTimeout,
    Stop,
)
from lazy_dagster.runtime.inspection import inspect_key, remaining, run_checks
from lazy_dagster.runtime.pending import Pending, in_doubt, pending
from lazy_dagster.runtime.plan import Plan
from lazy_dagster.runtime.request import Request
from lazy_dagster.runtime.restating import Restatement, restate
from lazy_dagster.runtime.result import NodeReport, PlanFailed, Result
from lazy_dagster.runtime.resuming import Wake, due, mark_woken
from lazy_dagster.runtime.sql import Sql
from lazy_dagster.runtime.staleness import Stale, stale

__all__ = [
    "ArtifactUnavailable",
    "Calendar",
    "CheckFailed",
    "CheckReport",
    "Context",
    "Cost",
    "Decision",
    "DecisionError",
    "FileReady",
    "NodeReport",
    "NotPerformed",
    "Pending",
    "Plan",
    "PlanFailed",
    "PlanPaused",
    "Poll",
    "Published",
    "Request",
    "Restatement",
    "Result",
    "Sql",
    "Stale",
    "StepTimeout",
    "Stop",
    "Wake",
    "approve",
    "due",
    "in_doubt",
    "inspect_key",
    "mark_woken",
    "pending",
    "reject",
    "release",
    "remaining",
    "reopen",
    "restate",
    "run_checks",
    "settle",
    "stale",
]
