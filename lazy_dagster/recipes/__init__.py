"""Ready-made plans of agents. Each runs alone, or is a node in another plan.

A recipe's task is its input, and its nodes are named `<recipe>_<role>`, so one plan can hold many.
"""

from lazy_dagster._exports import public_names
from lazy_dagster.recipes.assessment import (
    Assessment as Assessment,
    Evaluation as Evaluation,
    Execution as Execution,
    Outline as Outline,
    PlannedStep as PlannedStep,
    StepVerdict as StepVerdict,
)
from lazy_dagster.recipes.critique import CritiqueAndRewrite as CritiqueAndRewrite
from lazy_dagster.recipes.orchestrator import Orchestrator as Orchestrator, Subtask as Subtask
from lazy_dagster.recipes.plan_execute import (
    PlanExecuteEvaluate as PlanExecuteEvaluate,
    PlanThenLoop as PlanThenLoop,
)
from lazy_dagster.recipes.router import Router as Router
from lazy_dagster.recipes.supervisor import Delegation as Delegation, Supervisor as Supervisor

__all__ = public_names(globals())
