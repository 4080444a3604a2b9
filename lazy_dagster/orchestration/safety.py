"""Refusing to run where hosts could not see each other's commits, and might repeat an effect."""

import os
import re

import dagster as dg

from lazy_dagster.registry import Registry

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
