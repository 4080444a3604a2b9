"""The record of runs has one owner, and the docs draw its real transitions."""

import re
from pathlib import Path

import pytest

from lazy_dagster.journal.states import APPROVAL_TRANSITIONS, EFFECT_TRANSITIONS
from lazy_dagster.registry.run_tables import RUN_TABLES

ROOT = Path(__file__).parents[1]
OWNERS = (
    "journal/",
    "registry/run_tables.py",
    "registry/provenance/format_1.py",
    "registry/maintenance/retention.py",
    "registry/query/",
)


def test_only_the_journal_and_upkeep_hold_the_sql_of_runs():
    tables = "|".join(re.findall(r"CREATE TABLE (\w+)", "\n".join(RUN_TABLES)))
    sql = re.compile(
        rf"\b(FROM|INTO|UPDATE|JOIN) ({tables})\b|\bjournal\.tables import .*\bTable\b"
    )
    package = ROOT / "lazy_dagster"
    found = {
        str(f.relative_to(package)) for f in package.rglob("*.py") if sql.search(f.read_text())
    }
    assert "journal/commits.py" in found
    assert [name for name in found if not name.startswith(OWNERS)] == []


@pytest.mark.parametrize("transitions", [APPROVAL_TRANSITIONS, EFFECT_TRANSITIONS])
def test_the_docs_draw_each_transition(transitions):
    diagrams = re.findall(
        r"stateDiagram-v2\n(.*?)```", (ROOT / "docs/concepts.md").read_text(), re.S
    )
    drawn = [set(re.findall(r"(\w+) --> (\w+)", diagram)) for diagram in diagrams]
    assert {(old, new) for old, news in transitions.items() for new in news} in drawn
