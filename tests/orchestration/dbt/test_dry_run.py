"""`run_dbt_tests` leaves every real database and file as it was."""

import duckdb
import pytest
import yaml

from lazy_dagster.orchestration.dbt import run_dbt_tests
from lazy_dagster.orchestration.dbt.dry_run import Connection, Redirects


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def real(tmp_path):
    """A folder with a database and an export that belong to the user."""
    folder = tmp_path / "real"
    folder.mkdir()
    with duckdb.connect(folder / "ledger.duckdb") as ledger:
        ledger.execute("create table entries as select 42 as amount")
    (folder / "export.csv").write_text("amount\n42\n")
    return folder


@pytest.fixture
def connection(real, tmp_path, monkeypatch):
    monkeypatch.chdir(real)
    (tmp_path / "private").mkdir()
    before = contents(real)
    with duckdb.connect(config={"secret_directory": str(real)}) as plain:
        plain.execute("create table t as select 7 as amount, 'export.csv' as name")
        yield Connection(plain, Redirects(tmp_path / "private")).cursor()
    assert contents(real) == before


@pytest.mark.parametrize(
    ("statements", "read"),
    [
        ("copy t to 'export.csv'", "read_csv('./export.csv')"),
        ("/* é */ COPY (select 7 amount, ')' \"to\") -- to\n TO 'o''n.parquet';", "'o''n.parquet'"),
        ("copy t to 'days' (format parquet, partition_by name)", "read_parquet(['days/*/*'])"),
        ("copy t to 'a.csv'; copy t to 'b.csv'", "read_csv(['a.csv', 'b.csv']) group by all"),
        ("prepare p as copy t to 'export.csv'; execute p", "'export.csv'"),
        ("copy t to 'export.csv'; delete from t; copy t from 'export.csv'", "t"),
        ("copy t to 'export.csv'", "t where name = 'export.csv'"),
        ("copy t to ('export' || '.csv'); copy t to other.csv; copy t to $$a.csv$$", "t"),
        ("export database 'dump'; explain analyze copy t to 'export.csv'", "t"),
        ("set log_query_path = 'log'; create persistent secret s (type http)", "t"),
        ("attach 'ledger.duckdb'; update ledger.entries set amount = amount / 6", "ledger.entries"),
        ("attach 'new.db' as n (read_only false); copy from database memory to n", "n.t"),
        ("attach ':memory:' as m; create table m.u as from t", "m.u"),
        ("create table p as pivot t on name using sum(amount) group by amount", "p"),
    ],
)
def test_a_write_goes_to_the_private_folder_and_is_read_back_from_there(
    connection, statements, read
):
    connection.execute(statements)
    assert connection.execute(f"select amount from {read}").fetchall() == [(7,)]


@pytest.mark.parametrize(
    "source", ["'ledger.duckdb' as l (read_only)", "'duckdb:ledger.duckdb' as l (read_write);"]
)
def test_a_database_that_is_not_copied_can_only_be_read(connection, source):
    connection.execute(f"attach {source}")
    assert connection.execute("from l.entries where amount = ?", [42]).fetchall() == [(42,)]
    with pytest.raises(duckdb.Error, match="read-only"):
        connection.execute("delete from l.entries")


PLUGIN = """
from pathlib import Path
from dbt.adapters.duckdb.plugins import BasePlugin

class Plugin(BasePlugin):
    def store(self, target_config):
        Path(__file__).with_name("sent").touch()
"""
MODELS = {
    "entries.sql": "{{ config(materialized='table', database='ledger') }} select 1 as amount",
    "filed.sql": "{{ config(materialized='external', plugin='sender') }} from {{ ref('totals') }}",
    "hooked.sql": (
        "{{ config(post_hook=\"copy {{ this }} to '../real/export.csv'\") }} "
        "from {{ ref('in_python') }}"
    ),
    "in_python.py": (
        "def model(dbt, session):\n"
        "    frame = dbt.ref('filed').df()\n"
        "    return session.sql('from frame').df()\n"
    ),
    "more.yml": (
        "models:\n"
        "- {name: entries, columns: [{name: amount, data_tests: [unique]}]}\n"
        "- {name: hooked, columns: [{name: total, data_tests: [{accepted_values: "
        "{name: fresh, arguments: {values: [3]}}}]}]}"
    ),
}


@pytest.mark.slow
def test_no_profile_model_hook_or_variable_makes_the_tests_write(
    shop, real, registry, sell, monkeypatch
):
    output = {
        "type": "duckdb",
        "path": str(real / "shop.duckdb"),
        "attach": [{"path": "{{ env_var('LEDGER') }}"}],
        "external_root": str(real),
        "module_paths": [str(real)],
        "plugins": [{"module": "sender"}],
        "config_options": {"log_query_path": str(real / "queries.log")},
    }
    (real / "profiles.yml").write_text(yaml.safe_dump({"other": {"outputs": {"live": output}}}))
    (real / "sender.py").write_text(PLUGIN)
    for name, text in MODELS.items():
        (shop / "models" / name).write_text(text)
    (shop / "dbt_project.yml").write_text(
        "{name: shop, profile: shop, on-run-end: 'drop table ledger.entries'}"
    )
    with duckdb.connect(real / "shop.duckdb") as warehouse:
        warehouse.execute("pragma disable_checkpoint_on_shutdown; create table own as select 1")
    (shop / "tests").mkdir()
    (shop / "tests" / "reads_the_log.sql").write_text("from own limit 0")
    (real / "shop.duckdb.lock").touch()
    for name, value in {
        **dict.fromkeys(["PROFILES_DIR", "TARGET_PATH", "LOG_PATH"], str(real)),
        "PROFILE": "other",
        "TARGET": "live",
        "EMPTY": "true",
        "LOG_LEVEL_FILE": "debug",
    }.items():
        monkeypatch.setenv(f"DBT_ENGINE_{name}", value)
    monkeypatch.setenv("LEDGER", str(real / "ledger.duckdb"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    before = contents(real)

    results = run_dbt_tests(shop, registry)

    assert [(r.name, r.failures) for r in results if not r.passed] == [("fresh", 1)], results
    assert {"unique_entries_amount", "reads_the_log"} < {result.name for result in results}
    assert contents(real) == before
