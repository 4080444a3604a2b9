"""Each way in which a model's SQL might reach beyond the tables that it was handed."""

from decimal import Decimal

import pandas as pd
import pytest

from lazy_dagster import Plan
from lazy_dagster.agents import AgentError, SqlLimits, ToolError, sandbox
from lazy_dagster.agents.sandbox import run_query
from lazy_dagster.testing.replies import call
from tests.agents.support import cause, claude, last_result

SECRET = "not-for-the-model"


@pytest.fixture
def ask(reg):
    tables = {"t_rates": reg.put(pd.DataFrame({"n": range(1000), "order": "x"}))}

    def ask(query, **limits):
        return run_query(query, tables, reg, SqlLimits(**limits), 10_000)

    return ask


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "private"
    path.mkdir()
    pd.DataFrame({"secret": [SECRET]}).to_csv(path / "s.csv")
    pd.DataFrame({"secret": [SECRET]}).to_parquet(path / "s.parquet")
    return path


def test_ordinary_queries_work(ask):
    query = """with recursive r(i) as (select 1 union all select i + 1 from r where i < 2)
        select sum(a.n) as total, count(distinct i) as total, null as gap, 'a,b' as text
        from T_RATES a join t_rates b using (n), r, range(1), unnest([1]);"""
    assert ask(query).splitlines()[1] == '999000,2,NULL,"a,b"'


def test_a_query_sees_the_stored_types(reg):
    cells = "unnest(['low', 'high'])::enum('low', 'high') as risk, 7::hugeint as \"a sum\""
    tables = {"t": reg.put(reg.sql(f"select {cells}"))}
    answer = run_query('select max(risk), min("a sum") // 2 from t', tables, reg, SqlLimits(), 999)
    assert answer.splitlines()[1] == "high,3"


def test_a_query_that_reads_a_decimal_of_over_38_digits_is_refused(reg):
    fees = [Decimal(1) / 3, Decimal("12345678901.01")]
    tables = {"t": reg.put(pd.DataFrame({"n": [1, 2], "fee": fees}))}
    assert run_query("select sum(n) as n from t", tables, reg, SqlLimits(), 999) == "n\n3\n"
    with pytest.raises(ToolError, match="'fee' is a decimal of over 38 digits"):
        run_query("select max(fee) from t", tables, reg, SqlLimits(), 999)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_query_that_reads_numbers_which_no_type_holds_is_refused(reg, dtype):
    frame = pd.DataFrame({"fits": [9, 10**20], "v": [9, 10**40]}).astype(dtype)
    tables = {"t": reg.put(frame)}
    answer = run_query("select max(fits) as n from t", tables, reg, SqlLimits(), 999)
    assert answer == f"n\n{10**20}\n"
    with pytest.raises(ToolError, match="'v' has numbers that no one SQL type holds"):
        run_query("select max(v) from t", tables, reg, SqlLimits(), 999)


def test_a_result_keeps_its_rows_apart_and_null_apart_from_text(ask):
    answer = ask("select 'a' || chr(13) || 'b' as note, 'NULL' as word, null as gap")
    assert answer == 'note,word,gap\n"a\rb","NULL",NULL\n'


NOT_A_SELECT, FUNCTION, DISABLED = "Only one SELECT", "is not allowed", "disabled|does not exist"
ESCAPES = {
    "read a file": ("select * from read_text('{0}/s.csv')", FUNCTION),
    "read in a subquery": ("select (select max(secret) from read_csv('{0}/s.csv'))", FUNCTION),
    "read in a describe": ("describe select * from read_parquet('{0}/s.parquet')", FUNCTION),
    "name a csv file": ("select * from '{0}/s.csv'", DISABLED),
    "name a parquet file": ("summarize '{0}/s.parquet'", DISABLED),
    "name a URL": ("select * from 'file://{0}/s.csv'", DISABLED),
    "list a folder": ("select * from glob('{0}/*')", FUNCTION),
    "SQL in a string": ("select * from query('from ''{0}/s.csv''')", FUNCTION),
    "write a file": ("copy t_rates to '{0}/out.csv'", NOT_A_SELECT),
    "export": ("export database '{0}/out'", NOT_A_SELECT),
    "attach": ("attach '{0}/out.db'", NOT_A_SELECT),
    "log to a file": ("from enable_logging(storage='file', storage_path='{0}/out')", FUNCTION),
    "load an extension": ("load '{0}/x.duckdb_extension'", NOT_A_SELECT),
    "install an extension": ("install '{0}/x.duckdb_extension'", NOT_A_SELECT),
    "change a setting": ("set enable_external_access = true", NOT_A_SELECT),
    "pragma": ("pragma profiling_output = '{0}/out'", NOT_A_SELECT),
    "second statement": ("select 1; create table x as select 1", NOT_A_SELECT),
    "write in a CTE": ("with x as (delete from t_rates returning *) from x", NOT_A_SELECT),
    "close our wrapper": ("select 1) union (select 2", "syntax error"),
    "Python variable": ("select * from job", "does not exist"),
    "raw pointer": ("select * from arrow_scan(1, 2, 3)", FUNCTION),
    "environment": ("select getenv('HOME')", "does not exist"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("query", "refusal"), ESCAPES.values(), ids=ESCAPES)
def test_escape_is_refused(ask, folder, query, refusal):
    with pytest.raises(ToolError, match=refusal) as error:
        ask(query.format(folder))
    assert SECRET not in str(error.value)
    assert sorted(path.name for path in folder.iterdir()) == ["s.csv", "s.parquet"]


def test_artifact_that_was_not_handed_is_out_of_reach(ask, reg, tmp_path):
    reg.publish("hr/salaries", pd.DataFrame({"secret": [SECRET]}))
    for source in ("hr.salaries", f"'{tmp_path}/**/*.parquet'"):
        with pytest.raises(ToolError, match=DISABLED):
            ask(f"select * from {source}")


def test_settings_show_a_closed_engine_and_none_of_our_paths(ask, tmp_path):
    settings = ask("select name, setting from pg_settings where setting != ''", rows=1000)
    for line in ("enable_external_access,false", "autoload_known_extensions,false"):
        assert line in settings
    assert "lock_configuration,true" in settings and str(tmp_path) not in settings


def test_rows_and_cells_are_limited(ask):
    assert ask("from range(10000000000)", rows=3).endswith(
        "2\n[Cut after 3 rows. Aggregate or select less.]"
    )
    assert len(ask("select repeat('x', 1000000) from t_rates")) < 10_100


def test_time_is_limited(ask):
    with pytest.raises(ToolError, match="stopped after"):
        ask(
            "with recursive r(i) as (select 1 union all select i from r) select max(i) from r",
            seconds=0.3,
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "query", ["select list(i) from range(200000000) r(i)", "select md5(repeat('x', 2000000000))"]
)
def test_memory_is_limited(ask, query):
    with pytest.raises(ToolError, match=r"(?i)memory"):
        ask(query, memory_bytes=32 << 20)


def test_a_refusal_is_not_hidden_by_the_pipe_of_a_worker_that_died_at_once(ask, monkeypatch):
    monkeypatch.setattr("subprocess.Popen.kill", lambda worker: (worker.terminate(), worker.wait()))
    with pytest.raises(ToolError, match="exceed"):
        ask("from t_rates", table_bytes=100)


def test_size_of_tables_and_query_is_limited(ask):
    with pytest.raises(ToolError, match="exceed"):
        ask("from t_rates", table_bytes=100)
    with pytest.raises(ToolError, match="20,000 characters"):
        ask("select " + "1 + " * 10_000)


@pytest.fixture
def macos(monkeypatch):
    """The worker meets the error with which macOS refuses to lower this limit."""
    refusal = """
import resource
def setrlimit(which, limits, real=resource.setrlimit):
    if which == resource.RLIMIT_DATA:
        raise ValueError("current limit exceeds maximum limit")
    real(which, limits)
resource.setrlimit = setrlimit
"""
    monkeypatch.setattr(sandbox, "_START", refusal + sandbox._START)


def test_queries_work_where_the_data_limit_cannot_be_lowered(ask, macos):
    assert ask("select sum(n) as total from t_rates") == "total\n499500\n"


@pytest.mark.slow
def test_memory_is_limited_there_too(ask, macos):
    with pytest.raises(ToolError, match="ended its process"):
        ask("select md5(repeat('x', 3000000000))", memory_bytes=32 << 20)


def test_a_sandbox_that_cannot_start_fails_the_step_and_the_model_is_not_told(reg, monkeypatch):
    def rates() -> pd.DataFrame:
        return pd.DataFrame({"n": range(100_000)})

    agent, api = claude(call("query_tables", sql="select 6 * 7 as n"), "42")
    plan = Plan("p", rates, agent)
    with monkeypatch.context() as patch:
        patch.setattr(
            sandbox, "_START", f"import sys; sys.modules['duckdb'] = None; {sandbox._START}"
        )
        error = cause(plan.run, "k", registry=reg)
    assert isinstance(error, AgentError) and len(api.requests) == 1
    assert "could not start: ModuleNotFoundError: import of duckdb" in str(error)

    assert plan.run("k", registry=reg, mode="resume").value == "42"
    assert (len(api.requests), last_result(api.requests[1])["content"]) == (2, "n\n42\n")
