"""Ready-made plans of agents. Each runs alone, or stands as a node in another plan.

A recipe's task is its input, and its nodes are named `<recipe>_<role>`, so one plan can hold many.
"""

from lazy_dagster.recipes.assessment import (
    Assessment,
    Evaluation,
    Execution,
    Outline,
    PlannedStep,
    StepVerdict,
)
from lazy_dagster.recipes.critique import CritiqueAndRewrite
from lazy_dagster.recipes.orchestrator import Orchestrator, Subtask
from lazy_dagster.recipes.plan_execute import PlanExecuteEvaluate, PlanThenLoop
from lazy_dagster.recipes.router import Router
from lazy_dagster.recipes.supervisor import Delegation, Supervisor

__all__ = [
    "Assessment",
    "CritiqueAndRewrite",
    "Delegation",
    "Evaluation",
    "Execution",
    "Orchestrator",
    "Outline",
    "PlanExecuteEvaluate",
    "PlanThenLoop",
    "PlannedStep",
    "Router",
    "StepVerdict",
    "Subtask",
    "Supervisor",
]
