"""The command on a shared registry."""

import shlex

import pytest

from lazy_dagster import Approval, Plan
from lazy_dagster.cli import main
from tests.registry.support import table

pytestmark = pytest.mark.cluster


def test_each_command_that_reads_the_catalog_works(shared, world, monkeypatch, capsys):
    def cli(line):
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line))
        return capsys.readouterr().out

    monkeypatch.setenv("LAZY_DAGSTER_HOME", shared.location)
    (waiting,) = Plan("p", world.source("a"), Approval("ok")).run("k").pending
    for number in (41, 42):
        shared.publish("t", table(number))
    for line, expected in {
        "ls": "p/a",
        "du": "p/a",
        "status p": "paused",
        "status p k": "ok",
        "pending --json": waiting.id,
        "show t": "42",
        "history t --json": shared.head("t").hash,
        "diff t": "41",
        "sql 'select x + 1 from t'": "43",
        "gc --keep 1 --grace 0s": "1 file",
        "verify": "is sound",
    }.items():
        assert expected in cli(line), line
