"""The limits in docs/guarantees.md are those of the code."""

import re
from pkgutil import resolve_name

from lazy_dagster.plan.wire_step import NAME
from tests.test_docs import ROOT

CONSTANTS = {
    "Characters of a key": "journal.passes:MAX_KEY_LENGTH",
    "Bytes of a partition key": "registry.heads.revisions:MAX_PARTITION_BYTES",
    "Bytes of a name in the registry": "registry.heads.revisions:MAX_NAME_BYTES",
    "Levels of nodes": "plan.validation:MAX_DEPTH",
    "Partitions in a window": "plan.sources:MAX_WINDOW",
    "Keys in a range of the command": "cli.keys:MAX_KEYS",
    "Items of a map": "plan.selection:MAX_ITEMS",
    "Objects that a step's fingerprint reaches": "plan.fingerprint.walk:MAX_OBJECTS",
    "Levels of a stored value": "codecs.manifest:MAX_DEPTH",
    "Levels of a value handed to an agent": "agents.handles:MAX_DEPTH",
    "Characters of an agent's SQL query": "agents.sandbox:MAX_QUERY_CHARS",
    "Characters of a decision's name and comment": "journal.decisions:MAX_COMMENT",
    "Characters of a stored error or reason": "journal.tables:MAX_NOTE",
    "Rows in a failed check's sample": "plan.policies:MAX_SAMPLE_ROWS",
    "Characters of a transcript in Dagster's metadata": (
        "orchestration.reporting.metadata:MAX_TRANSCRIPT"
    ),
    "Threads of a `Map`, `Parallel` or `run_many`": "runtime.engine.calls:MAX_THREADS",
    "Runs that one tick of the sensor starts": "orchestration.sensor:MAX_RUNS_PER_TICK",
    "Keys that one tick of the sensor resumes": "orchestration.sensor:MAX_KEYS_PER_TICK",
    "Runs of one key in one `restate`": "runtime.restating:MAX_RUNS_OF_A_KEY",
    "Requests in one Message Batch": "agents.batches:MAX_REQUESTS",
    "Seconds of `retry-after` that an agent waits": "agents.turn:MAX_WAIT",
}


def test_each_stated_limit_is_the_real_one():
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", page, re.MULTILINE)
    stated = {label: int(number.replace(",", "")) for label, number in rows}

    longest = "a" * stated.pop("Characters of a node's name")
    assert NAME.fullmatch(longest) and not NAME.fullmatch(f"{longest}a")
    assert stated == {label: resolve_name(f"lazy_dagster.{at}") for label, at in CONSTANTS.items()}
