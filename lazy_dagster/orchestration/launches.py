"""A resume is the same run: find the run that launched a key, and what it was launched with.

Config may hold secrets, so the journal records only a run's id, and the rest is read from Dagster.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

import dagster as dg

from lazy_dagster.journal import checkpoints, passes
from lazy_dagster.journal.passes import Pass
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.specs import identifier
from lazy_dagster.orchestration.config import (
    config_key,
    keys_in_runs,
    names_of,
    own_config,
    run_config,
    steps_config,
    with_present_name,
)
from lazy_dagster.orchestration.safety import was_terminated
from lazy_dagster.orchestration.secrets import env_vars_in
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan

# These are written by Dagster, its run launchers and this package, and describe one run alone.
_SYSTEM_TAGS = ("dagster/", ".dagster/", "lazy_dagster/", "ecs/task_arn", "docker/container_id")
_TERMINATED = "run {} was terminated"


class Resume(NamedTuple):
    """How a key is resumed. Steps from `until` on were launched with other config, and wait."""

    config: Mapping[str, Any] = {}
    tags: Mapping[str, str] = {}
    concurrency: int = 1
    until: str | None = None

    def covered(self, plan: Plan, steps: Sequence[str]) -> list[str]:
        """Those of these steps that this resume may run."""
        before = list(takewhile(lambda step: step != self.until, plan.wiring.selectable))
        return [step for step in steps if step in before] or before

    def request(
        self, plan: Plan, keys: list[str], partitioned: bool, **fields: Any
    ) -> dg.RunRequest:
        """A run of these keys, which are one partition or a range if the plan is `partitioned`."""
        steps = steps_config(self.config, plan)
        ours = run_config(
            plan, mode="resume", concurrency=self.concurrency, keys=keys, config=steps
        )
        resources = {**self.config.get("resources", {}), **ours["resources"]}
        tags = dict(self.tags)
        if partitioned and len(keys) == 1:
            fields["partition_key"] = keys[0]
        elif partitioned:
            tags[_dagster.ASSET_PARTITION_RANGE_START_TAG] = keys[0]
            tags[_dagster.ASSET_PARTITION_RANGE_END_TAG] = keys[-1]
        config = {**self.config, "resources": resources}
        return dg.RunRequest(run_config=config, tags=tags, **fields)


class _Launch(NamedTuple):
    run: dg.DagsterRun | None
    given: Mapping[str, Any]
    config: Mapping[str, Any] | None


class Launches:
    """A passing view of the runs that launched a plan's keys. `job` is what resumes them."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        registry: Registry,
        repository: dg.RepositoryDefinition | None,
        plan: Plan,
        job: str,
    ) -> None:
        self._instance, self._registry, self._repository = instance, registry, repository
        self._plan, self._job = plan, job
        self._launch_of = cache(self._read_launch)
        self._resume_of_run = cache(self._read_run)
        self._held: dict[str, list[str]] = {}

    def resumes(self, keys: Iterable[str]) -> dict[str, Resume]:
        """How to resume each of these keys, leaving out those that a person has to launch."""
        current, found = passes.of_keys(self._registry, self._plan.name, keys), {}
        terminated = self._terminated_resumes(current) if current else {}
        for key, pass_ in current.items():
            if isinstance(resume := terminated.get(key) or self._resume_of(pass_), str):
                self._held.setdefault(resume, []).append(key)
            else:
                found[key] = resume
        return found

    def refusals(self) -> list[str]:
        """A sentence for each reason for which `resumes` has left keys out."""
        return [
            f"Not resumed, as {why}: {', '.join(keys[:20])}{', …' if keys[20:] else ''}. "
            "To go on, re-execute the run, or materialise the keys with the config that you want."
            for why, keys in self._held.items()
        ]

    def configs(self, current: Pass) -> dict[str | None, Mapping[str, Any] | None]:
        """Each run that was the last to select one of a key's steps, with its own config.

        That is `None` if Dagster can no longer give it.
        """
        found, unseen = {}, set(self._plan.wiring.selectable)
        pass_: Pass | None = current
        while pass_ and unseen:
            steps = unseen.intersection(pass_.wanted or unseen)
            for step in steps:
                run_id, has_config = (pass_.asked_by or {}).get(step, (pass_.run_id, False))
                found[run_id] = self._launch_of(run_id, has_config).config
            unseen -= steps
            pass_ = passes.numbered(self._registry, pass_.plan, pass_.key, pass_.number - 1)
        return found

    def _resume_of(self, pass_: Pass) -> Resume | str:
        (_, first), *later = _runs_to_resume(self._registry, self._plan, pass_)
        if isinstance(resume := self._resume_of_run(*first), str):
            return resume
        for step, run in later:
            other = self._resume_of_run(*run)
            if isinstance(other, str) or other.config != resume.config:
                return resume._replace(until=step)
        return resume

    def _terminated_resumes(self, current: Mapping[str, Pass]) -> dict[str, str]:
        """A resume may be terminated before it reaches a key, and so be in none of its records."""
        since = datetime.fromtimestamp(min(pass_.opened_at for pass_ in current.values()), UTC)
        instance, canceled, found = self._instance, [dg.DagsterRunStatus.CANCELED], {}
        jobs = [self._job, *map(identifier, names_of(self._plan)[1:])]
        wanted = (dg.RunsFilter(job_name=j, statuses=canceled, updated_after=since) for j in jobs)
        for record in (record for some in wanted for record in instance.get_run_records(some)):
            run, ended_at = record.dagster_run, record.end_time or 0
            keys = keys_in_runs(self._plan, [run]) & current.keys()
            for key in keys if keys and was_terminated(instance, run.run_id) else ():
                rows = checkpoints.of_pass(self._registry, current[key]).values()
                if ended_at > max([current[key].opened_at, *(row.finished_at for row in rows)]):
                    found[key] = _TERMINATED.format(run.run_id)
        return found

    def _read_launch(self, run_id: str | None, has_config: bool) -> _Launch:
        run = self._instance.get_run_by_id(run_id) if run_id else None
        given = with_present_name(self._config_of(run), self._plan) if run else {}
        offered = self._resources_of(_dagster.ASSET_JOB_NAME) if given else {}
        config = own_config(given, self._plan, offered)
        return _Launch(run, given, None if has_config and not config else config)

    def _read_run(self, run_id: str | None, has_config: bool) -> Resume | str:
        """What a run was launched with, or why its keys may not be resumed."""
        if run_id and was_terminated(self._instance, run_id):
            return _TERMINATED.format(run_id)
        run, given, own = self._launch_of(run_id, has_config)
        if own is None:
            return f"run {run_id} had config of its own, which Dagster can no longer give"
        if run is None:
            return Resume()
        config = dict(own)
        if resources := config.get("resources"):
            offered = self._resources_of(_dagster.ASSET_JOB_NAME)
            # Those of other assets are left out. An unknown one stays, as it may have been renamed.
            others = offered.keys() - self._resources_of(self._job).keys()
            config["resources"] = {name: resources[name] for name in resources.keys() - others}
        if config and not self._fits(config):
            return f"the config of run {run_id} does not fit the job {self._job}"
        if steps := steps_config(given, self._plan):  # The pass has it too, but without secrets.
            entry = {config_key(self._plan): {"config": {"steps": steps}}}
            longer = {**config, "resources": {**config.get("resources", {}), **entry}}
            config = longer if self._fits(longer) else config
        for section in ("execution", "loggers"):  # Another job may have had another executor.
            longer = {**config, section: run.run_config.get(section)}
            if longer[section] and self._fits(longer):
                config = longer
        tags = {
            name: value
            for name, value in run.tags.items()
            if name in _dagster.USERS_SYSTEM_TAGS or not name.startswith(_SYSTEM_TAGS)
        }
        ours = given.get("resources", {}).get(config_key(self._plan), {}).get("config", {})
        return Resume(config, tags, ours.get("concurrency", 1))

    def _config_of(self, run: dg.DagsterRun) -> Mapping[str, Any]:
        """A run's config with its job's own, which Dagster does not store with the run."""
        job = self._job_named(run.job_name)
        if not (mapping := job and job.config_mapping):
            return run.run_config
        # Such a mapping is given the variables' values, which the resume would store in the clear.
        is_resolved = mapping.receive_processed_config_values is not False
        if is_resolved and env_vars_in(run.run_config):
            return {}
        try:
            return dict(mapping.resolve_from_unvalidated_config(run.run_config))
        except dg.DagsterInvalidConfigError:
            return {}

    def _resources_of(self, name: str) -> Mapping[str, dg.ResourceDefinition]:
        return job.resource_defs if (job := self._job_named(name)) else {}

    def _fits(self, config: Mapping[str, Any]) -> bool:
        job = self._job_named(self._job)
        return not job or _dagster.accepts_config(job, config)

    def _job_named(self, name: str) -> dg.JobDefinition | None:
        repository = self._repository
        return repository.get_job(name) if repository and repository.has_job(name) else None


def is_terminated(instance: dg.DagsterInstance, registry: Registry, plan: Plan, key: str) -> bool:
    """Whether a person terminated the run that a resume of this key would go on with."""
    pass_ = passes.latest(registry, plan.name, key)
    run_id = pass_ and _runs_to_resume(registry, plan, pass_)[0][1][0]
    return bool(run_id and was_terminated(instance, run_id))


def _runs_to_resume(registry: Registry, plan: Plan, pass_: Pass) -> list[tuple[str, Sequence[Any]]]:
    """In order, each unfinished step with its entry in `Pass.asked_by`. There is at least one."""
    asked_by = pass_.asked_by or {"": (pass_.run_id, False)}
    renamed = plan.wiring.former_names.items()
    asked_by = {**{new: asked_by[old] for new, old in renamed if old in asked_by}, **asked_by}
    runs = [(step, asked_by[step]) for step in plan.wiring.selectable if step in asked_by]
    if len({run_id for run_id, _ in asked_by.values()}) > 1:
        rows = checkpoints.of_pass(registry, pass_).values()
        done = {row.node for row in rows if row.is_done and not (row.redo or row.scope)}
        runs = [(step, run) for step, run in runs if step not in done] or runs[-1:]
    # If every step has been renamed, a run with config of its own is the safest to follow.
    return runs or [max(asked_by.items(), key=lambda entry: entry[1][1])]
