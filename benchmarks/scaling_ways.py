"""The three ways in to a feature: Python, the command and Dagster. Each adds up its CPU time.

All run in this process, so that a start-up of seconds does not hide how the work itself grows.
"""

import io
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import dagster as dg

from benchmarks.backfill import FAST_LOG
from lazy_dagster import Plan, Registry, build_definitions
from lazy_dagster.cli import main
from lazy_dagster.inbox import Inbox
from lazy_dagster.orchestration.decisions import decision_config
from lazy_dagster.orchestration.inbox import build_inbox_definitions
from lazy_dagster.orchestration.retention import build_gc_definitions
from lazy_dagster.runtime import approve

PAUSED = 75


class NoSuchWay(Exception):
    """This way in does not offer the feature."""


class Way:
    """`folder` is the feature's own. A subclass offers a feature by overriding its method."""

    def __init__(self, scratch: Path) -> None:
        self.registry, self.folder, self.seconds = Registry(scratch / "registry"), scratch / "f", 0
        self.folder.mkdir()

    def run(self, plan: Plan, keys: list[str]) -> Any:
        """Run consecutive days. Gives the last key's value, or None if it has none yet."""
        with self.timing():
            self.launch(plan, keys)
        head = self.registry.head(f"{plan.name}/{plan.wiring.selectable[-1]}", keys[-1])
        return head and self.registry.get(head.ref)

    def refuse(self, *_: Any) -> Any:
        raise NoSuchWay

    launch = approve = drain = replay = gc = verify = snapshot = refuse

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.seconds += time.process_time() - started

    def close(self) -> None:
        self.registry.close()


class Python(Way):
    def launch(self, plan: Plan, keys: list[str]) -> None:
        plan.run_many(keys, registry=self.registry)

    def approve(self, plan: Plan, id: str) -> None:
        with self.timing():
            approve(self.registry, id, by="treasury")

    def drain(self, inbox: Inbox, limit: int) -> None:
        with self.timing():
            inbox.drain(self.registry, limit=limit)

    def replay(self, plan: Plan, keys: list[str], step: str, other: Any) -> int:
        with self.timing():
            replays = plan.replay_many(keys, replace={step: other}, registry=self.registry)
            return len(replays.changed)

    def gc(self) -> None:
        with self.timing():
            self.registry.gc(grace=0)

    def verify(self) -> None:
        with self.timing():
            assert not self.registry.verify()

    def snapshot(self, file: Path) -> None:
        with self.timing():
            self.registry.snapshot(file)


class Command(Way):
    def launch(self, plan: Plan, keys: list[str]) -> None:
        self._call("run", self._named(plan=plan), "--from", keys[0], "--to", keys[-1])

    def approve(self, plan: Plan, id: str) -> None:
        self._timed("approve", id, "--by", "treasury")

    def replay(self, plan: Plan, keys: list[str], step: str, other: Any) -> int:
        span = ("--from", keys[0], "--to", keys[-1])
        swap = ("--replace", f"{step}=scaled:other")
        printed = self._timed("replay", self._named(plan=plan, other=other), *span, *swap, "--json")
        return sum(key["changed"] for key in json.loads(printed))

    def gc(self) -> None:
        self._timed("gc", "--grace", "0s")

    def verify(self) -> None:
        self._timed("verify")

    def snapshot(self, file: Path) -> None:
        self._timed("snapshot", str(file))

    def _named(self, **attributes: Any) -> str:
        sys.modules["scaled"] = module = ModuleType("scaled")
        vars(module).update(attributes)
        return "scaled:plan"

    def _timed(self, *arguments: str) -> str:
        with self.timing():
            return self._call(*arguments)

    def _call(self, *arguments: str) -> str:
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
            try:
                main([*arguments, "--registry", self.registry.location])
            except SystemExit as exit:
                assert exit.code in (0, PAUSED), out.getvalue() + errors.getvalue()
        return out.getvalue()


class Dagster(Way):
    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        (scratch / "dagster.yaml").write_text(FAST_LOG)
        self._instance = dg.DagsterInstance.from_config(str(scratch))

    def launch(self, plan: Plan, keys: list[str]) -> None:
        days = dg.DailyPartitionsDefinition("2000-01-01")
        self._defs = build_definitions(plan, partitions_def=days, registry=self.registry)
        ends = {"start": keys[0], "end": keys[-1]}
        tags = {f"dagster/asset_partition_range_{end}": key for end, key in ends.items()}
        self._execute(self._defs, plan.name, tags=tags)

    def approve(self, plan: Plan, id: str) -> None:
        with self.timing():
            self._execute(
                self._defs,
                f"{plan.name}_decide",
                decision_config(plan, id, "approve", by="benchmark"),
            )

    def drain(self, inbox: Inbox, limit: int) -> None:
        with self.timing():
            defs = build_inbox_definitions(inbox, limit=limit, registry=self.registry)
            resources = {"registry": self.registry}
            with dg.build_sensor_context(
                self._instance, definitions=defs, resources=resources
            ) as c:
                tick = defs.resolve_sensor_def(f"{inbox.name}_mail").evaluate_tick(c)
            for new in tick.dynamic_partitions_requests:
                self._instance.add_dynamic_partitions(new.partitions_def_name, new.partition_keys)
            for request in tick.run_requests:
                self._execute(defs, inbox.name, request.run_config, request.tags)

    def gc(self) -> None:
        with self.timing():
            self._execute(build_gc_definitions(registry=self.registry, grace_days=0), "registry_gc")

    def close(self) -> None:
        super().close()
        self._instance.dispose()

    def _execute(
        self, defs: dg.Definitions, job: str, config: Any = None, tags: Any = None
    ) -> None:
        with redirect_stderr(io.StringIO()):
            defs.resolve_job_def(job).execute_in_process(config, self._instance, tags=tags)


WAYS: dict[str, type[Way]] = {"Python": Python, "CLI": Command, "Dagster": Dagster}
