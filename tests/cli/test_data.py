import csv
import io
from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pytest

from lazy_dagster.registry import Registry


@pytest.fixture
def prices(home):
    """Two revisions of `shop/prices [Jan]`."""
    home.publish("shop/prices", pd.DataFrame({"item": ["a", "b"], "eur": [1, 2]}), partition="Jan")
    newer = pd.DataFrame({"item": ["a", "b"], "eur": [1, 3], "vat": [0.2, 0.2]})
    home.publish("shop/prices", newer, partition="Jan")


def test_ls_and_show(cli, prices):
    assert [(n["name"], n["partitions"]) for n in cli("ls shop --json").json] == [
        ("shop/prices", 1)
    ]
    assert "2 rows, 3 columns" in cli("show shop/prices").out
    assert cli("show shop/prices Jan --revision 1 --json").json["summary"]["width"] == 2
    assert cli("show shop/prices Jan --raw").out == "item,eur,vat\na,1,0.2\nb,3,0.2\n"
    assert "Did you mean 'shop/prices'?" in cli("show prices").err
    assert "Its last is 'Jan'" in cli("show shop/prices Feb").err


@pytest.mark.parametrize("value", ["<p>é\x1b</p>\r\n" * 9000, b"raw"], ids=["text", "bytes"])
def test_raw_gives_a_pipe_the_exact_value(cli, home, value):
    home.publish("page", value)
    assert cli("show page --raw").out == (value if isinstance(value, str) else "raw")


def test_sql_keeps_every_digit_and_column(cli, home):
    home.publish("t", pd.DataFrame({"n": [Decimal("12345678901234567.89")], "s": ['a,"b"\n']}))
    query = "select n, s, null as n from t"
    assert list(csv.reader(io.StringIO(cli("sql -f csv", query).out))) == [
        ["n", "s", "n"],
        ["12345678901234567.89", 'a,"b"\n', ""],
    ]
    assert list(cli("sql --json", query).json[0].values()) == [
        "12345678901234567.89",
        'a,"b"\n',
        None,
    ]
    assert "12345678901234567.89" in cli("sql", query).out
    assert cli("sql --json", "from t where false").json == []


def test_csv_reads_back_as_it_was(cli, home):
    notes = ["a\rb", "\r", "c\r\nd", '"', "", None, " e ", "f,g", "é\u2028"]
    home.publish("t", pd.DataFrame({"n": range(len(notes)), "the\rnote": notes}))
    text = cli("sql -f csv", "from t").out
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == ["n", "the\rnote"]
    assert [note for _, note in rows] == [note or "" for note in notes]
    assert '\n4,""\n5,\n' in text
    assert cli("sql -f csv", "select null as lone").out == 'lone\n""\n'


def test_json_names_the_column_whose_value_it_cannot_spell(cli, home):
    assert "column 'until'" in cli("sql --json", "select date 'infinity' as until").err


def test_only_a_table_stops_early_and_it_says_so(cli, home):
    assert "The first 100 rows" in cli("sql", "from range(25000)").err
    assert len(cli("sql --json", "from range(25000)").json) == 25000
    assert cli("sql -f csv --limit 2", "from range(25000)").out == "range\n0\n1\n"


def test_sql_reads_the_past(cli, home):
    home.publish("n", 1)
    then = datetime.now().isoformat()
    home.publish("n", 2)
    assert cli("sql 'from n' --json --as-of", then).json == [{"value": 1}]


def test_a_bad_query_is_a_message(cli, prices):
    for query in ("selec 1", "from shop.price"):
        ran = cli("sql", query)
        assert ran.code == 1 and ran.err.startswith("error: ") and "Traceback" not in ran.err


def test_a_snapshot_opens_in_duckdb_and_replaces_nothing_unasked(cli, prices):
    assert cli("snapshot out.duckdb").code == 0
    with duckdb.connect("out.duckdb", read_only=True) as db:
        assert db.sql("select sum(eur) from shop.prices").fetchall() == [(4,)]
    assert "--replace" in cli("snapshot out.duckdb").err
    assert cli("snapshot out.duckdb --replace").code == 0


def test_diff(cli, prices):
    found = cli("diff shop/prices Jan --json").json
    assert found["columns_added"] == {"vat": "DOUBLE"}
    assert (found["removed"], found["added"]) == (
        [{"item": "b", "eur": 2}],
        [{"item": "b", "eur": 3}],
    )
    assert "+ column vat DOUBLE" in cli("diff shop/prices Jan").out


def test_rollback_is_a_compare_and_swap(cli, prices, home):
    assert "expected revision 1 but found 2" in cli("rollback shop/prices Jan --expected 1").err
    assert "needs a partition key" in cli("rollback shop/prices").err
    assert cli("rollback shop/prices Jan --expected 2").code == 0
    first, _, third = cli("history shop/prices Jan --json").json
    assert first["hash"] == third["hash"] == home.head("shop/prices", "Jan").hash


def test_rm_is_undone_by_its_hint(cli, prices, home):
    before = home.head("shop/prices", "Jan").hash
    assert cli("rm shop/prices").code == 1
    removed = cli("rm shop/prices Jan")
    assert home.names() == [] and "removed" in cli("history shop/prices Jan").out
    cli(removed.hint("Undo"))
    assert home.head("shop/prices", "Jan").hash == before
    assert "1 head" in cli("rm shop/prices --all").out


def test_gc_spares_a_pin_and_a_dry_run_deletes_nothing(cli, prices):
    collect = "gc --keep 1 --grace 0s --json"
    cli("pin shop/prices Jan --revision 1 --label audit")
    assert cli(collect).json["artifacts"] == 0
    (pin,) = cli("pin --json").json
    assert cli("unpin", pin["hash"]).code == 1
    assert cli("unpin --label audit", pin["hash"]).code == 0
    assert cli(collect, "--dry-run").json["artifacts"] == 1
    assert cli("du --json").json[0]["revisions"] == 2
    assert cli(collect).json["artifacts"] == 1
    assert "collected" in cli("history shop/prices Jan").out
    assert "a number and a unit" in cli("gc --keep-for 30").err


def test_lineage_both_ways(cli):
    cli("run plans:fx -k 2015-01-15")
    assert "└─ fx/rates [2015-01-15] r1" in cli("lineage fx/explain 2015-01-15").out
    edges = cli("lineage fx/rates 2015-01-15 --downstream --json").json
    assert {"fx/is_high", "fx/explain"} <= {edge["target"]["name"] for edge in edges}


def test_verify_finds_damage_that_the_backup_does_not_have(cli, home, tmp_path):
    home.publish("big", pd.DataFrame({"n": range(50_000)}))
    assert cli("backup copy").code == 0
    next((tmp_path / "home/blobs").glob("*/*")).unlink()
    damaged = cli("verify")
    assert damaged.code == 1 and "big" in damaged.out
    assert cli("verify --registry copy").code == 0


def test_a_key_is_made_and_rotated_without_being_shown(cli, monkeypatch):
    old, new = (cli("new-key").out.strip() for _ in range(2))
    monkeypatch.setenv("LAZY_DAGSTER_KEY", old)
    Registry().publish("secret", "plans")
    assert "LAZY_DAGSTER_NEW_KEY" in cli("rotate-key").err
    monkeypatch.setenv("LAZY_DAGSTER_NEW_KEY", new)
    rotated = cli("rotate-key")
    assert rotated.code == 0 and new not in rotated.out + rotated.err
    assert cli("ls").code == 1
    monkeypatch.setenv("LAZY_DAGSTER_KEY", new)
    assert cli("show secret --raw").out == "plans"
