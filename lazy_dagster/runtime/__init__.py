"""Settle a plan's nodes for a key: checkpoints, pauses, approvals and effects.

`request` opens a pass, `outcome` walks the plan, `flow`, `steps` and `gates` say what each kind of
node means, and `task` is the one place where a checkpoint is kept or committed.
"""

from lazy_dagster.runtime.approvals import approve, reject, reopen
from lazy_dagster.runtime.artifacts import ArtifactUnavailable
from lazy_dagster.runtime.calendar import Calendar
from lazy_dagster.runtime.conditions import FileReady, Poll, Published
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.cost import Cost
from lazy_dagster.runtime.decisions import Decision, DecisionError
from lazy_dagster.runtime.inspection import inspect_key, remaining, run_checks
from lazy_dagster.runtime.plan import Plan
from lazy_dagster.runtime.request import Request
from lazy_dagster.runtime.result import CheckReport, NodeReport, Result
from lazy_dagster.runtime.signals import (
    CheckFailed,
    NotPerformed,
    PlanFailed,
    PlanPaused,
    StepTimeout,
    Stop,
)
from lazy_dagster.runtime.sql import Sql
from lazy_dagster.runtime.waiting import Pending, in_doubt, pending, settle
from lazy_dagster.runtime.waking import Wake, due, mark_woken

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
    "Result",
    "Sql",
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
    "remaining",
    "reopen",
    "run_checks",
    "settle",
]
