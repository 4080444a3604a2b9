"""Report each node's outcome as Dagster events: a value, a wait, or why there is neither."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product

import dagster as dg

from lazy_dagster.journal import approvals, decisions, passes
from lazy_dagster.journal.costs import spent
from lazy_dagster.journal.scopes import first_step
from lazy_dagster.orchestration.assets.selection import OpSelection
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.metadata import (
    Metadata,
    check_metadata,
    cost_metadata,
    escaped,
    redacted,
    ref_metadata,
    step_metadata,
    transcript_metadata,
)
from lazy_dagster.orchestration.reporting.outcomes import refusal_word
from lazy_dagster.orchestration.reporting.stale import NO_VALUE
from lazy_dagster.orchestration.reporting.waits import reopen_link, wait_description, wait_metadata
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import CheckReport, NodeReport, Pending, Result, in_doubt

MAX_DECISIONS = 10


class Reporter:
    """Reports the nodes that one op runs, and of their values those that are `is_news`."""

    def __init__(
        self,
        specs: PlanSpecs,
        registry: Registry,
        writer: EventWriter,
        selection: OpSelection,
        is_news: Callable[[NodeReport], bool] = lambda _: True,
    ) -> None:
        self._is_news = is_news
        self._specs, self._wiring, self._registry = specs, specs.wiring, registry
        self._writer, self._selection, self._only = writer, selection, set(selection.only)
        self._reported: set[tuple[str, str, str | None]] = set()
        self._passes: dict[str, int] = {}

    def on_node(self, key: str, report: NodeReport) -> None:
        """A value is reported at once. Anything else waits for the result: a retry may follow."""
        value = key, report.name, report.hash
        if not (report.has_value and self._is_news(report)) or value in self._reported:
            return
        self._reported.add(value)
        metadata = ref_metadata(self._registry, report.ref) if report.ref else {}
        metadata |= {"outcome": report.state, "seconds": round(report.seconds, 4)}
        if report.reason:
            metadata["note"] = redacted(self._registry, report.reason)
        metadata |= self._cost_and_transcript(key, report.name) | self._decisions(key, report.name)
        metadata |= step_metadata(self._registry, report)
        if self._is_superseded(key, report.name):
            about = "Not published: a newer launch has the head."
            self._writer.observe(report.name, key, about, metadata)
        else:
            self._writer.materialize(report.name, key, report.hash or "none", metadata)
            self.checks(key, report.name, report.checks)
        self._writer.flush()

    def on_result(self, result: Result) -> None:
        for name, report in result.nodes.items():
            if self._wiring.assets[name].owner not in self._only:
                continue
            waits = self.waits_of(name, result.pending)
            if waits or report.state != "due":
                self.waiting_check(result.key, name, waits, [report])
            if not report.has_value and (waits or self._is_worth_reporting(report, result)):
                self._observe(result, report, waits)
        self._writer.flush()

    def on_end(self, results: Sequence[Result], outcomes: Mapping[str, str]) -> None:
        """Put the status of each key that is not done on its first step, and keep that true.

        The page of a partition shows observations only if it has been materialised.
        """
        if not self._specs.partitions:
            return
        first = self._wiring.selectable[0]
        self._writer.flush(now=True)
        shown = self._writer.observed_last(first)
        for result in results:
            outcome, report = outcomes[result.key], result.nodes[first]
            # A run of some steps may be done while the key is not.
            is_whole = all(result.nodes[step].has_value for step in self._wiring.selectable)
            if report.has_value and (outcome != "done" or (is_whole and result.key in shown)):
                reason = redacted(self._registry, result.reason)
                status = f"{outcome.capitalize()}{reason and ': '}{reason}"
                about = escaped(f"{self._wiring.name} [{result.key}]: {status}")
                self._writer.observe(first, result.key, about, {"status": status}, report.hash)

    def spare(self, results: Iterable[Result]) -> None:
        """The run is about to fail, which is no fault of these keys."""
        for result, step in product(results, self._selection.selected):
            has_halted = result.status != "done" or result.nodes[step].state != "due"
            if self._specs.partitions and has_halted and not result.nodes[step].has_value:
                self._writer.spare(step, result.key)

    def on_interrupt(self, keys: Collection[str]) -> None:
        """An interrupted key has no result, but an effect that was being sent is now in doubt."""
        doubts = [w for w in in_doubt(self._registry, self._wiring.name) if w.key in keys]
        for key, node in product(dict.fromkeys(wait.key for wait in doubts), self._selection.only):
            if waits := self.waits_of(node, (wait for wait in doubts if wait.key == key)):
                about = escaped(f"Interrupted: {redacted(self._registry, waits[0].reason)}")
                self._writer.observe(node, key, about, wait_metadata(self._specs, waits))
                self.waiting_check(key, node, waits)

    def checks(self, key: str, node: str, reports: Iterable[CheckReport]) -> None:
        for report in reports:
            if spec := self._specs.checks.get((node, report.name)):
                message = escaped(redacted(self._registry, report.message))
                metadata = check_metadata(self._registry, report)
                self._writer.check(spec, key, report.passed, message, metadata)

    def waits_of(self, node: str, waits: Iterable[Pending]) -> list[Pending]:
        """The waits that an asset shows, with those of the plans that its steps run inside."""
        return [wait for wait in waits if self._owner(wait.owner, wait.scope) == node]

    def waiting_check(
        self, key: str, node: str, waits: list[Pending], reports: Iterable[NodeReport] = ()
    ) -> None:
        """It warns of the waits, or else of a rejection among the reports on the node."""
        if not (spec := self._specs.checks.get((node, None))):
            return
        about, metadata = "", wait_metadata(self._specs, waits)
        if waits:
            about = wait_description(self._specs, waits)
        elif rejected := next((report for report in reports if report.state == "rejected"), None):
            word, metadata = self._refusal(key, node)
            reason = escaped(f"{word}: {redacted(self._registry, rejected.reason)}")
            about = " · ".join([reason, *(link.value for link in metadata.values())])
        self._writer.check(spec, key, not about, about, metadata)

    def _owner(self, node: str, scope: str) -> str | None:
        step = self._wiring.nodes.get(first_step(scope) or node)
        return step.owner if step else None

    def _refusal(self, key: str, node: str) -> tuple[str, Metadata]:
        """Whether a node was rejected or has expired, and the link that asks again."""
        refusals = approvals.refusals(self._registry, self._wiring.name, key)
        own = [r for r in refusals if self._owner(r.node, r.scope) == self._owner(node, "")]
        links = {"ask again": dg.MetadataValue.md(reopen_link(self._specs, own[-1]))} if own else {}
        return refusal_word(own).title(), links

    def _decisions(self, key: str, node: str) -> Metadata:
        """What people have decided about a node, newest first."""
        if (self._wiring.assets[node].owner, None) not in self._specs.checks:
            return {}
        made = decisions.of_key(self._registry, self._wiring.name, key)
        own = [each for each in reversed(made) if self._wiring.holders.get(each.node) == node]
        metadata = {}
        for number, each in enumerate(own[:MAX_DECISIONS]):
            said = redacted(self._registry, f"{each.by}{each.comment and ': '}{each.comment}")
            label = f"earlier decision {number}" if number else "decision"
            metadata[label] = f"{each.at:%Y-%m-%d %H:%M %Z}: {each.verdict} by {said}"
        return metadata

    def _is_superseded(self, key: str, node: str) -> bool:
        """Launches share their assets, and an older one that ends late does not move the head."""
        if self._specs.partitions:
            return False
        head = self._registry.head(self._wiring.assets[node].artifact)
        return bool(head and head.provenance.key not in (key, None))

    def _is_worth_reporting(self, report: NodeReport, result: Result) -> bool:
        """Being skipped matters if it may have had a value, or if nothing else will say why."""
        if report.state != "skipped":
            return report.state != "due"
        ended = (r.name for r in result.nodes.values() if r.state in ("stopped", "rejected"))
        return result.pass_ > 1 or any(
            self._wiring.assets[name].owner not in self._selection.selected for name in ended
        )

    def _observe(self, result: Result, report: NodeReport, waits: list[Pending]) -> None:
        reason = redacted(self._registry, waits[0].reason if waits else report.reason)
        word = "Waiting" if waits else report.state.title()
        metadata = wait_metadata(self._specs, waits) or {"reason": reason}
        if report.state == "rejected" and not waits:
            word, link = self._refusal(result.key, report.name)
            metadata |= link
        about = escaped(f"{word}{reason and ': '}{reason}")
        was_green = self._writer.materialized(self._specs.keys[report.name], [result.key])
        if was_green and not self._is_superseded(result.key, report.name):
            # On the partition's page, this takes the place of the old value's preview.
            metadata["preview"] = dg.MetadataValue.md(f"**{NO_VALUE}.** {about}")
        metadata |= {
            "outcome": report.state,
            "pass": result.pass_,
            "pass status": result.status,
            **self._cost_and_transcript(result.key, report.name),
            **self._decisions(result.key, report.name),
        }
        self._writer.observe(report.name, result.key, about, metadata)
        self.checks(result.key, report.name, report.checks)

    def _cost_and_transcript(self, key: str, node: str) -> Metadata:
        """What a node has cost in this pass, and if it is an agent, what it said."""
        registry, plan = self._registry, self._wiring.name
        if key not in self._passes:
            current = passes.latest(registry, plan, key)
            self._passes[key] = current.number if current else 0
        inside = {inner.name for inner in self._wiring.nodes[node].walk()}
        metadata = cost_metadata(spent(registry, plan, key, self._passes[key], inside))
        partition = key if self._specs.partitions else None
        head = registry.head(f"{plan}/{node}/transcript", partition)
        if head and head.provenance.key in (key, None):
            metadata |= transcript_metadata(registry, head.ref)
        return metadata if partition else metadata | {"key": key}
