"""Keeping secrets, which include the values of `EnvVar`s, out of Dagster's log."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.registry.secrets import mask_secrets, remember_secret
from lazy_dagster.runtime import PlanFailed


def env_vars_in(config: Any) -> set[str]:
    """The names of the environment variables that some config refers to."""
    if isinstance(config, Mapping):
        if config.keys() == {"env"} and isinstance(config["env"], str):
            return {config["env"]}
        config = list(config.values())
    return set().union(*map(env_vars_in, config)) if isinstance(config, list) else set()


def remember_env_vars(
    resources: Mapping[str, dg.ResourceDefinition], run_config: Mapping[str, Any] = {}
) -> None:
    """Take for a secret each environment variable that these resources or this config name."""
    names = env_vars_in(run_config)
    for resource in resources.values():
        names |= _dagster.env_vars_of_resource(resource)
        names |= env_vars_in(_dagster.fixed_config(resource))
    for name in names & os.environ.keys():
        remember_secret(os.environ[name])


@contextmanager
def masking(context: dg.OpExecutionContext) -> Iterator[None]:
    """Mask the secrets in what an op logs and raises."""
    context.log.addFilter(_mask_record)
    with masking_errors(context.get_step_execution_context()):
        yield


@contextmanager
def masking_errors(step: _dagster.StepExecutionContext | None) -> Iterator[None]:
    """Learn the secrets of a step's run, and mask them in what is raised."""
    if step:
        remember_env_vars(step.job_def.resource_defs, _dagster.config_of_run(step))
    try:
        yield
    except BaseException as error:
        if (masked := _masked(error)) is error:
            raise
        raise masked from masked.__cause__


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = mask_secrets(record.getMessage()), ()
    if record.exc_info and (error := record.exc_info[1]):
        masked = _masked(error)
        record.exc_info = (type(masked), masked, masked.__traceback__)
    return True


def _masked(error: BaseException) -> BaseException:
    """The error, or if it or its chain quotes a secret, one that holds the masked traceback."""
    text = "".join(traceback.format_exception(error))
    if (masked_text := mask_secrets(text)) == text:
        return error
    masked: BaseException
    if isinstance(error, PlanFailed):
        masked = PlanFailed(error.plan, error.step, error.key, mask_secrets(error.problem))
    elif isinstance(error, Exception):
        may_retry = getattr(error, "allow_retries", True)
        masked = dg.Failure(mask_secrets(f"{type(error).__name__}: {error}"), None, may_retry)
    else:  # Dagster knows an interrupt by its type.
        masked = type(error)()
    masked.__cause__ = Exception(masked_text)
    return masked
