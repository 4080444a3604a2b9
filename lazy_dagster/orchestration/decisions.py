"""The job through which a person answers an approval, or settles an effect, from the UI."""

from typing import Any

import dagster as dg

from lazy_dagster.journal import approvals, effects
from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.orchestration.assets.specs import identifier
from lazy_dagster.orchestration.launches import is_terminated
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.orchestration.safety import require_safe
from lazy_dagster.runtime import DecisionError, Plan, approve, reject, settle

_VERDICTS = dict.fromkeys(["approve", "reject", *(v for some in VERDICTS.values() for v in some)])
_SCHEMA = {
    "id": dg.Field(str, description="What is decided, as `lazy-dagster pending` lists it."),
    "verdict": dg.Field(dg.Enum("PlanVerdict", [dg.EnumValue(name) for name in _VERDICTS])),
    "stamp": dg.Field(
        str, is_required=False, description="Of an effect: refuses the verdict once it has changed."
    ),
    "by": dg.Field(str, default_value="", description="Your name, for the record."),
    "comment": dg.Field(str, default_value=""),
    "answer": dg.Field(
        dg.Any, is_required=False, description="An approval's form, or what an effect returned."
    ),
}


def decision_job_name(plan: Plan) -> str:
    return f"{identifier(plan.name)}_decide"


def decision_config(
    plan: Plan,
    id: str,
    verdict: str,
    *,
    by: str | None = None,
    comment: str | None = None,
    answer: Any = None,
    stamp: str | None = None,
) -> dict[str, Any]:
    """Run config for a plan's decision job."""
    fields = {"verdict": verdict, "by": by, "comment": comment, "answer": answer, "stamp": stamp}
    given = {name: value for name, value in fields.items() if value is not None}
    return {"ops": {_op_name(plan): {"config": {**given, "id": id}}}}


def build_decision_job(plan: Plan, *, require_name: bool = False) -> dg.JobDefinition:
    """The job that the Approve, Reject and settle links open. It needs the "registry" resource.

    With `by` left empty, the decision is recorded under the id of the run that took it. That is
    refused with `require_name`, and for a quorum, whose approvers must be told apart.
    """

    @dg.op(name=_op_name(plan), config_schema=_SCHEMA, required_resource_keys={REGISTRY_KEY})
    def decide(context: dg.OpExecutionContext) -> None:
        require_safe(context, context.resources.registry)
        try:
            context.log.info(_decide(context, plan, require_name))
        except DecisionError as error:
            raise dg.Failure(f"Nothing was recorded: {error}", allow_retries=False) from None

    @dg.job(
        name=decision_job_name(plan),
        description=f"Answer what {plan.name} waits for. The sensor then resumes it.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        decide()

    return job


def _op_name(plan: Plan) -> str:
    return f"{identifier(plan.name)}_decision"


def _decide(context: dg.OpExecutionContext, plan: Plan, require_name: bool) -> str:
    config, registry = context.op_config, context.resources.registry
    id, verdict, answer = config["id"], config["verdict"], config.get("answer")
    request = approvals.by_ids(registry, [id]).get(id)
    subject = request or effects.by_ids(registry, [id]).get(id)
    if subject and subject.plan != plan.name:  # That plan's own job may require a name.
        raise DecisionError(f"{id} belongs to the plan {subject.plan!r}. Use its decision job.")
    if not (by := config["by"].strip()):
        if require_name or (verdict == "approve" and request and request.quorum > 1):
            raise DecisionError("this decision needs a name. Fill in `by`, and launch it again.")
        by = f"Dagster run {context.run.run_id}"
    signed = {"by": by, "comment": config["comment"]}
    if verdict == "reject":
        reject(registry, id, **signed)
    elif verdict != "approve":
        settle(registry, id, verdict, value=answer, stamp=config.get("stamp"), **signed)
    elif not approve(registry, id, answer=answer, **signed):
        return f"Recorded the approval of {by}. It needs more approvers."
    if subject and is_terminated(context.instance, registry, plan, subject.key):
        return f"Recorded {verdict!r} by {by}. Its run was terminated: launch it again to go on."
    return f"Recorded {verdict!r} by {by}. The sensor will resume the plan."
