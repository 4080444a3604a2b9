"""A data file that a pure step names is an input, though its library opens it without Python."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

from lazy_dagster import Approval, Plan, Step
from tests.runtime.test_opened_files import outcome, release, run

__all__ = ["release", "run"]

SETUP = """
import duckdb, polars as pl, pyarrow.parquet as pq
from lazy_dagster import Sql
from typing import Any
DATA = HERE / "data"
"""
READERS = {
    "quoted in SQL": "def step() -> Any: return duckdb.sql(\"from 'data/rates.csv'\")",
    "in a file of SQL": "def step() -> Any: return duckdb.sql(FILE.read_text())",
    "joined": "def step() -> Any: return pl.read_csv(DATA / 'rates.csv')",
    "lazy": "def step() -> Any: return pl.scan_csv(os.path.join(HERE, 'data', 'rates.csv'))",
    "constant": "P = DATA / 'rates_a.parquet'\ndef step() -> Any: return pq.read_table(P)",
    "by key": "def step(ctx: Context) -> Any:\n"
    "  return pd.read_parquet(f'{DATA}/rates_{ctx.key}.parquet')",
    "pattern": "def step() -> Any: return duckdb.sql(f\"from '{DATA}/*.csv'\")",
    "partial": "def read(path) -> Any: return pq.read_table(path)\n"
    "step = functools.partial(read, DATA / 'rates_a.parquet')",
    "Sql": "step = Sql(\"from read_csv('data/rates.csv')\")",
    "Sql with a folder": "step = Sql(f\"from read_csv('{DATA}/rates.csv')\")",
}


def write(flow, rate):
    flow.DATA.mkdir(exist_ok=True)
    pd.DataFrame({"rate": [rate]}).to_csv(flow.DATA / "rates.csv", index=False)
    pd.DataFrame({"rate": [rate]}).to_parquet(flow.DATA / "rates_a.parquet")
    return flow


@pytest.mark.parametrize("source", READERS.values(), ids=READERS)
def test_an_edit_runs_the_step_again_and_a_new_release_does_not(release, run, registry, source):
    def rates(flow):
        result = run(flow, name="step")
        table = registry.get(registry.head("p/step", "a").ref, pd.DataFrame)
        return result.nodes["step"].state, table["rate"].tolist()

    one = write(release("one", SETUP + source, "from 'data/rates.csv'"), 1)
    assert rates(one) == ("ran", [1])
    two = write(release("two", SETUP + source, "from 'data/rates.csv'"), 1)
    write(one, 9)
    (two.DATA / "other.parquet").touch()
    assert rates(two) == ("kept", [1])
    assert rates(write(two, 2)) == ("ran", [2])


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_path_that_an_earlier_step_gives_counts(release, registry, isolate):
    source = """
import duckdb
DATA = HERE / "data"
def path() -> str: return "data/rates.csv"
def note() -> str: return "**Not** a \\0/*.csv"
def step(path: str, note: str) -> int: return duckdb.read_csv(path).fetchall()[0][0]
"""
    flow = release("one", source)
    plan = Plan("p", flow.path, flow.note, Step(flow.step, pure=True, isolate=isolate))
    for rate in (1, 2):
        write(flow, rate)
        assert plan.run(str(rate), registry=registry)["step"] == rate


def test_a_new_file_that_fits_a_pattern_runs_the_step_again(release, run):
    source = "def step() -> int: return len(duckdb.sql(\"from 'data/*.csv'\"))"
    flow = write(release("one", SETUP + source), 1)
    assert [outcome(run(flow)) for _ in "12"] == [("ran", 1), ("kept", 1)]
    (flow.DATA / "late.csv").write_text("rate\n2\n")
    assert outcome(run(flow)) == ("ran", 2)


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
def test_a_write_to_a_database_runs_the_step_again(release, run, library):
    source = f"""
        import contextlib, {library} as library
        def execute(query):
            with contextlib.closing(library.connect(HERE / "books.db")) as db:
                return db.execute(query).fetchall(), db.commit()
        def step() -> int: return len(execute("select * from t")[0])
    """
    flow = release("one", source)
    flow.execute("create table t as select 1 as n")
    assert [outcome(run(flow)) for _ in "12"] == [("ran", 1), ("kept", 1)]
    flow.execute("insert into t values (2)")
    assert outcome(run(flow)) == ("ran", 2)


def test_a_database_that_the_process_has_locked_stays_locked(release, run):
    flow = release("one", "import sqlite3\ndef step() -> str: return sqlite3 and 'books.db'")
    write_to = "import sqlite3; sqlite3.connect('books.db', 0).execute('begin immediate')"
    with closing(sqlite3.connect("books.db")) as db:
        db.executescript("create table t (n); begin immediate")
        assert [outcome(run(flow))[0] for _ in "12"] == ["ran", "kept"]
        other = subprocess.run([sys.executable, "-Sc", write_to], capture_output=True)
    assert b"locked" in other.stderr


@pytest.mark.parametrize(
    "source",
    [
        "def step() -> str: return 'data/rates.csv'",
        SETUP + "def step() -> str: __import__('time').sleep(0.02); "
        "return str(duckdb.execute(\"copy (select 1) to 'data/rates.csv'\").fetchall())",
    ],
    ids=["no such library", "written"],
)
def test_a_file_that_the_step_cannot_have_read_does_not_count(release, run, source):
    flow = release("one", "DATA = HERE / 'data'\n" + source)
    run(write(flow, 1))
    assert outcome(run(write(flow, 2)))[0] == "kept"


def test_an_approval_does_not_cover_a_file_that_was_only_named(release, run):
    flow = write(release("one", SETUP + "def step() -> str: return pl and 'data/rates.csv'"), 1)
    (request,) = run(flow, "a", Approval("ok")).pending
    request.approve(by="ada")
    assert run(write(flow, 2), "a", Approval("ok")).status == "done"
