"""Write a plan's events to the run's log, one for each key, so that each key has its own status."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.reporting.metadata import Metadata

BATCH_SECONDS = 1.0


class EventWriter:
    """Holds events back for up to a second, then writes them asset by asset.

    An event points at those of its inputs, and a check at its materialisation. Writing in the
    order of `assets` lets one look-up serve a whole batch. Any thread may call this. The op
    must yield `written` in the end.
    """

    def __init__(
        self, context: dg.OpExecutionContext, assets: Mapping[str, dg.AssetSpec], batched: bool
    ) -> None:
        self._instance, self._step = context.instance, context.get_step_execution_context()
        self._assets, self._lock = assets, threading.RLock()
        self._partitions = next(iter(assets.values())).partitions_def
        self._own = {spec.key: position for position, spec in enumerate(assets.values())}
        deps = {(spec.key, dep.asset_key) for spec in assets.values() for dep in spec.deps}
        # An asset that reads its own past points at the event just before.
        self._wait = BATCH_SECONDS if batched and all(a != b for a, b in deps) else 0.0
        # Taken before anything is read, so that a change from now on shows as unsynced.
        self._inputs = {dep: self._input_tags(dep) for _, dep in deps if dep not in self._own}
        self._values: dict[str, list[tuple[str, str, Metadata]]] = defaultdict(list)
        self._observations: list[dg.AssetObservation] = []
        self._checks: dict[dg.AssetKey, list[dict[str, Any]]] = defaultdict(list)
        self._flushed = time.monotonic()
        self.written: list[dg.DagsterEvent] = []

    def materialize(self, node: str, key: str, version: str, metadata: Metadata) -> None:
        with self._lock:
            self._values[node].append((key, version, metadata))

    def observe(
        self, node: str, key: str, description: str, metadata: Metadata, version: str | None = None
    ) -> None:
        """Give the `version` of a value that stands: Dagster takes it from the newest event."""
        asset, partition = self._assets[node].key, self._partition(key)
        tags = {_dagster.DATA_VERSION_TAG: version} if version else None
        event = dg.AssetObservation(asset, description, metadata, partition, tags)
        with self._lock:
            self._observations.append(event)

    def observed_last(self, node: str) -> set[str]:
        """The partitions whose newest written event is an observation."""
        kinds = dg.DagsterEventType.ASSET_OBSERVATION, dg.DagsterEventType.ASSET_MATERIALIZATION
        latest = partial(self._instance.get_latest_storage_id_by_partition, self._assets[node].key)
        observed, made = map(latest, kinds)
        return {key for key, id in observed.items() if id > made.get(key, 0)}

    def materialized(self, asset: dg.AssetKey, keys: Collection[str]) -> list[str]:
        """Those of these keys for which Dagster shows a value."""
        found = check_targets(self._instance, asset, {*map(self._partition, keys)}) if keys else {}
        return [key for key in keys if self._partition(key) in found]

    def fail(self, node: str, key: str) -> None:
        """Have one partition turn red with a run that did not plan it."""
        self._plan(node, key, self._step.run_id)

    def spare(self, node: str, key: str) -> None:
        """Keep one partition from turning red with the run that planned it."""
        self._plan(node, key, _dagster.RUNLESS_RUN_ID)

    def check(
        self,
        spec: dg.AssetCheckSpec,
        key: str,
        passed: bool,
        description: str,
        metadata: Metadata,
        severity: dg.AssetCheckSeverity | None = None,
    ) -> None:
        severity = severity or dg.AssetCheckSeverity("ERROR" if spec.blocking else "WARN")
        evaluation = {
            "check_name": spec.name,
            "partition": self._partition(key),
            "passed": passed,
            "severity": severity,
            "blocking": spec.blocking,
            "description": description or None,
            "metadata": metadata,
        }
        with self._lock:
            self._checks[spec.asset_key].append(evaluation)

    def flush(self, *, now: bool = False) -> None:
        """Write what is held, if it is time to."""
        with self._lock:
            if not now and time.monotonic() - self._flushed < self._wait:
                return
            for node in sorted(self._values, key=lambda node: self._own[self._assets[node].key]):
                self._write_values(self._assets[node], self._values.pop(node))
            while self._observations:
                observation = self._observations.pop(0)
                self.written.append(dg.DagsterEvent.asset_observation(self._step, observation))
            while self._checks:
                self._write_checks(*self._checks.popitem())
            self._flushed = time.monotonic()

    def _plan(self, node: str, key: str, run_id: str) -> None:
        asset = self._assets[node].key
        _dagster.plan_materialization(self._step, asset, self._partition(key), run_id)

    def _write_values(self, spec: dg.AssetSpec, values: list[tuple[str, str, Metadata]]) -> None:
        shared = {_dagster.DATA_VERSION_IS_USER_PROVIDED_TAG: "true"}
        if spec.code_version:
            shared[_dagster.CODE_VERSION_TAG] = spec.code_version
            for dep in spec.deps:
                if dep.asset_key not in self._inputs:
                    self._inputs[dep.asset_key] = self._input_tags(dep.asset_key)
                shared |= self._inputs[dep.asset_key]
        batch = str(uuid.uuid4())  # An event log that takes batches commits these together.
        for count, (key, version, metadata) in enumerate(values, 1):
            tags = {**shared, _dagster.DATA_VERSION_TAG: version}
            if isinstance(partition := self._partition(key), dg.MultiPartitionKey):
                tags |= _dagster.get_tags_from_multi_partition_key(partition)
            event = dg.AssetMaterialization(spec.key, None, metadata, partition, tags)
            place = _dagster.DagsterEventBatchMetadata(batch, is_end=count == len(values))
            self.written.append(dg.DagsterEvent.asset_materialization(self._step, event, place))
        self._inputs.pop(spec.key, None)

    def _write_checks(self, asset: dg.AssetKey, evaluations: list[dict[str, Any]]) -> None:
        targets = check_targets(self._instance, asset, {each["partition"] for each in evaluations})
        for fields in evaluations:
            target = targets.get(fields["partition"])
            event = dg.AssetCheckEvaluation(asset, target_materialization_data=target, **fields)
            self.written.append(dg.DagsterEvent.asset_check_evaluation(self._step, event))

    def _input_tags(self, asset: dg.AssetKey) -> dict[str, str]:
        """Dagster reads the pointer as "up to this event", so the newest serves every partition."""
        record = self._instance.get_latest_data_version_record(asset)
        tags = (record and record.event_log_entry.tags) or {}
        version = tags.get(_dagster.DATA_VERSION_TAG, _dagster.DEFAULT_DATA_VERSION.value)
        pointer = str(record.storage_id) if record else _dagster.NULL_EVENT_POINTER
        return {
            _dagster.get_input_data_version_tag(asset): version,
            _dagster.get_input_event_pointer_tag(asset): pointer,
        }

    def _partition(self, key: str) -> str | None:
        partitions = self._partitions
        if isinstance(partitions, dg.MultiPartitionsDefinition):
            return partitions.get_partition_key_from_str(key)
        return key if partitions else None


def check_targets(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: set[Any]
) -> dict[str | None, Any]:
    """Each partition's latest materialisation, without which the UI shows no check status."""
    ids = None
    if None not in partitions:
        kind = dg.DagsterEventType.ASSET_MATERIALIZATION
        latest = instance.get_latest_storage_id_by_partition(asset, kind, partitions)
        if not (ids := list(latest.values())):
            return {}
    wanted = dg.AssetRecordsFilter(asset, storage_ids=ids)
    return {
        record.partition_key: _dagster.CheckTarget(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
        for record in instance.fetch_materializations(wanted, len(partitions)).records
    }
