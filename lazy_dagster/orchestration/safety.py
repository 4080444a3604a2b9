"""Refusing to run where an effect might be repeated, or be sent against a person's will."""

import os
import re
from collections.abc import Sequence

import dagster as dg

from lazy_dagster.journal import checkpoints, passes
from lazy_dagster.orchestration import _dagster
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.request import Request, opening_of

REGISTRY_TAG = "lazy_dagster/registry"
_ELSEWHERE = re.compile(r"(?i:celery|k8s|kubernetes|docker|dask|cloud_?run)|\becs|Ecs")
_FIX = (
    "Set LAZY_DAGSTER_HOME to postgresql://user@host/database?blobs=s3://bucket/prefix on every "
    "host. `lazy-dagster copy` moves a local registry there."
)


def require_safe(context: dg.OpExecutionContext, registry: Registry) -> None:
    """Fail the op unless every op of its run, and of its retries, has this same registry."""
    if not registry.shared and (component := _multi_host_component(context)):
        raise dg.Failure(
            f"The registry at {registry.location} is a folder on one host, but {component} runs "
            f"steps on others, which could each repeat an effect. {_FIX}",
            allow_retries=False,
        )
    instance, run = context.instance, context.run
    for run_id in filter(None, (run.root_run_id, run.run_id)):
        # Read it again: an earlier op may have tagged the run since this process loaded it.
        if not (stored := instance.get_run_by_id(run_id)):
            continue
        if REGISTRY_TAG not in stored.tags:
            instance.add_run_tags(run_id, {REGISTRY_TAG: registry.identity})
        elif stored.tags[REGISTRY_TAG] != registry.identity:
            raise dg.Failure(
                f"This run began in the registry {stored.tags[REGISTRY_TAG]}, but this worker has "
                f"another, at {registry.location}. Give every worker the same LAZY_DAGSTER_HOME. "
                "If the registry has moved, launch a new run.",
                allow_retries=False,
            )


def was_terminated(instance: dg.DagsterInstance, run_id: str) -> bool:
    """Whether a person stopped a run. Its status cannot say: a late failure may overwrite that.

    A yes is noted in the instance, so that it outlasts the run's deletion.
    """
    notes, note = instance.daemon_cursor_storage, f"lazy_dagster/terminated {run_id}"
    if notes.get_cursor_values({note}):
        return True
    kinds = {dg.DagsterEventType.RUN_CANCELING, dg.DagsterEventType.RUN_CANCELED}
    entries = instance.all_logs(run_id, of_type=kinds) if instance.has_run(run_id) else []
    if not entries or any(_dagster.MAX_RUNTIME_MESSAGE in entry.message for entry in entries):
        return False
    notes.set_cursor_values({note: "yes"})
    return True


def retried_runs(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[str]:
    """The runs of which this one is an automatic retry, back to the last that a person launched."""
    parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    if parent and parent.tags.get(_dagster.AUTO_RETRY_RUN_ID_TAG) == run.run_id:
        return [parent.run_id, *retried_runs(instance, parent)]
    return []


def require_not_terminated(context: dg.OpExecutionContext) -> None:
    """Fail an op that Dagster retries, alone or with its run, after a person has stopped it."""
    for run_id in (context.run.run_id, *retried_runs(context.instance, context.run)):
        if was_terminated(context.instance, run_id):
            raise dg.Failure(
                f"Run {run_id} was terminated, so no retry of it does anything. To go on, "
                "re-execute it yourself.",
                allow_retries=False,
            )


def require_same_code(
    context: dg.OpExecutionContext, request: Request, keys: Sequence[str]
) -> None:
    """Fail an op if other code has worked on a key since its run began: it may have a new gate."""
    registry, code = request.registry, opening_of(request).code
    current = passes.of_keys(registry, request.wiring.name, keys).values()
    others = [pass_ for pass_ in current if pass_.code != code]
    record = context.instance.get_run_record_by_id(context.run.run_id) if others else None
    if not (began := record and record.start_time):
        return
    for pass_ in others:
        rows = checkpoints.of_pass(registry, pass_).values()
        if any(row.finished_at > began and row.run_id != request.run_id for row in rows):
            raise dg.Failure(
                f"{pass_.plan} [{pass_.key}]: since this run began, a run with other code has "
                "worked on this key, and may have added an approval. Re-execute this run, so that "
                "it has the code that is deployed now.",
                allow_retries=False,
            )


def _multi_host_component(context: dg.OpExecutionContext) -> str | None:
    """The executor or the run launcher that leaves this host, if one does."""
    if os.environ.get("DAGSTER_CLOUD_DEPLOYMENT_NAME"):
        return "Dagster+"
    if _ELSEWHERE.search(executor := context.job_def.executor_def.name):
        return f"the executor {executor}"
    # By name, since building a launcher may need credentials that a worker lacks.
    launcher = (
        None if context.instance.is_ephemeral else context.instance.get_ref().run_launcher_data
    )
    if launcher and _ELSEWHERE.search(launcher.class_name):
        return f"the run launcher {launcher.class_name}"
    return None
