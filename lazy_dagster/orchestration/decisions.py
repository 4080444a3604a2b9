"""The job through which a person answers an approval, or settles an effect, from the UI."""

import json
from itertools import chain
from typing import Any

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from lazy_dagster.codecs.summary import clip
from lazy_dagster.journal import approvals, effects, pauses
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.scopes import first_step
from lazy_dagster.journal.settling import VERDICTS
from lazy_dagster.orchestration.assets.specs import identifier
from lazy_dagster.orchestration.config import names_of
from lazy_dagster.orchestration.launches import is_terminated
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.orchestration.safety import require_safe
from lazy_dagster.orchestration.secrets import masking
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import MissingArtifact
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import DecisionError, Plan, approve, reject, reopen, settle

MAX_TAG = 250
FILL_IN = "FILL IN: "
"""How each placeholder in a link's form starts. An answer that still has one is refused."""
DECISION_TAG = "lazy_dagster/decision"
_VERDICTS = dict.fromkeys(["approve", "reject", "reopen", *chain(*VERDICTS.values())])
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
    "answer_hash": dg.Field(
        str, is_required=False, description="In its place, the hash of a value in the registry."
    ),
    "all_keys": dg.Field(
        bool, is_required=False, description="With `different`: for every key of the two plans."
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
    answer_hash: str | None = None,
    all_keys: bool | None = None,
    stamp: str | None = None,
) -> dict[str, Any]:
    """Run config for a plan's decision job."""
    fields = {"verdict": verdict, "by": by, "comment": comment, "answer": answer}
    fields |= {"answer_hash": answer_hash, "all_keys": all_keys, "stamp": stamp}
    given = {name: value for name, value in fields.items() if value is not None}
    return {"ops": {_op_name(plan): {"config": {**given, "id": id}}}}


def build_decision_job(plan: Plan, *, require_name: bool = True) -> dg.JobDefinition:
    """The job that the Approve, Reject and settle links open. It needs the "registry" resource.

    With `require_name=False`, a decision that leaves `by` empty is recorded under the id of the run
    that took it, except for a quorum, whose approvers must be told apart.
    """

    @dg.op(name=_op_name(plan), config_schema=_SCHEMA, required_resource_keys={REGISTRY_KEY})
    def decide(context: dg.OpExecutionContext) -> None:
        with masking(context):
            require_safe(context, context.resources.registry)
            try:
                context.log.info(_decide(context, plan, require_name))
            except (DecisionError, MissingArtifact) as error:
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
    effect = effects.by_ids(registry, [id]).get(id)
    key = subject.key if (subject := request or effect) else None
    if subject and subject.plan not in names_of(plan):
        # A key of this plan waits on another plan's effect if it has adopted that as its own deed.
        key = next((p.key for p in pauses.listed(registry, plan.name) if p.id == id), None)
        if key is None:  # That plan's own job may require a name.
            raise DecisionError(f"{id} belongs to the plan {subject.plan!r}. Use its decision job.")
    if not (by := config["by"].strip()):
        if require_name or (verdict == "approve" and request and request.quorum > 1):
            raise DecisionError("this decision needs a name. Fill in `by`, and launch it again.")
        by = f"Dagster run {context.run.run_id}"
    signed = {"by": by, "comment": config["comment"]}
    form = json.dumps([answer, config.get("answer_hash")], default=str)
    if verdict in ("approve", "happened") and f'"{FILL_IN}' in form:
        raise DecisionError(f"the answer still says {FILL_IN[:-2]}. Put the real value there.")
    if effect and verdict == "happened" and "answer_hash" in config:
        answer = registry.ref(config["answer_hash"])
    elif effect and verdict == "happened" and answer is not None:
        _require_result(plan, effect, answer)
    then = "The sensor will resume the plan."
    if verdict == "reject":
        reject(registry, id, **signed)
    elif verdict == "reopen":
        if not (request and request in approvals.refusals(registry, request.plan, request.key)):
            raise DecisionError(f"{id} is no rejection or expiry that still stands.")
        reopen(registry, request.plan, request.key, **signed)
    elif verdict != "approve":
        scope = {"stamp": config.get("stamp"), "all_keys": config.get("all_keys", False)}
        settle(registry, id, verdict, value=answer, **scope, **signed)
    elif not approve(registry, id, answer=answer, **signed):
        then, key = "It needs more approvers.", None
    if key and is_terminated(context.instance, registry, plan, key):
        then = "Its run was terminated: launch it again to go on."
    assert subject
    where = f"{subject.plan}/{subject.node}{subject.scope} [{subject.key}]"
    comment = mask_secrets(config["comment"])
    said = f"{where}: {verdict} by {by}{comment and ': '}{comment}"
    context.instance.add_run_tags(context.run.run_id, {DECISION_TAG: clip(said, MAX_TAG)})
    return f"Recorded for {said.rstrip('.')}. {then}"


def _require_result(plan: Plan, effect: Effect, answer: Any) -> None:
    """The journal has only the result's JSON schema, which leaves out a model's validators."""
    is_own = effect.plan in names_of(plan) and not first_step(effect.scope)
    step = plan.wiring.nodes.get(effect.node) if is_own else None
    if isinstance(step, WiredStep) and step.result_schema is not None:
        try:
            TypeAdapter(step.type).validate_json(json.dumps(answer, default=str))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, ("answer", *first["loc"])))
            raise DecisionError(f"{effect}: {where}: {first['msg']}.") from None
