import subprocess
import sys
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

from lazy_dagster.registry import (
    CorruptArtifact,
    MissingArtifact,
    MissingHead,
    Provenance,
    RegistryError,
)
from tests.registry.support import files, insert, overwrite, table


class Triage(BaseModel):
    category: str
    score: float
    day: date
    tags: list[str]


@pytest.fixture
def rates(registry):
    for day, rate in [("d1", 1.0), ("d2", 2.0), ("d3", 1.0)]:
        registry.publish("fx/rates", pd.DataFrame({"rate": [rate]}), partition=day)
    return registry


def rows(registry, query, *args, **options):
    return registry.sql(query, *args, **options).fetchall()


def test_a_name_is_a_view_across_its_partitions(rates):
    expected = [("d1", 1.0), ("d2", 2.0), ("d3", 1.0)]
    assert rows(rates, "select * from fx.rates order by partition") == expected
    assert rows(rates, 'from "fx/rates" order by partition') == expected
    assert rates.connect().sql("from fx.rates order by partition").fetchall() == expected


@pytest.mark.parametrize(
    ("query", "params", "expected"),
    [
        ("from fx.rates where partition = 'd2'", None, ["d2"]),
        ("from fx.rates r where r.partition in (?, ?) and rate > 0", ["d1", "d3"], ["d1", "d3"]),
        ("from fx.rates where partition between $a and 'd9'", {"a": "d2"}, ["d2", "d3"]),
        ("from fx.rates where partition = 'none'", None, []),
        ("from fx.rates where partition = 'd1' or rate = 2", None, ["d1", "d2"]),
        ("from fx.rates where not partition < 'd3'", None, ["d3"]),
        ("from fx.rates where partition collate nocase = 'D1'", None, ["d1"]),
        ("from fx.rates r(day, partition) where partition = '2'", None, ["d2"]),
        ("from fx.rates where partition = 'd1' and rate < (select max(rate) from fx.rates)",
         None, ["d1"]),
        ("from fx.rates where partition < 'd2' union from fx.rates where partition > 'd2'",
         None, ["d1", "d3"]),
        ("with rates as (from fx.rates) from rates where partition = 'd3'", None, ["d3"]),
        ("pivot fx.rates on rate -- it's not a select", None, ["d1", "d2", "d3"]),
    ],
)  # fmt: skip
def test_pruning_never_changes_an_answer(rates, query, params, expected):
    assert sorted(row[0] for row in rows(rates, query, params)) == expected


def test_a_query_of_one_partition_needs_no_other_file(registry):
    heads = [registry.publish("t", table(n), partition=f"d{n}") for n in range(4)]
    connection = registry.connect()
    records = registry.artifacts.records(registry.catalog, [head.hash for head in heads])
    lost = max((1, 2), key=lambda n: records[heads[n].hash].files[0].file)
    file = records[heads[lost].hash].files[0].file
    overwrite(registry, file, lambda _: b"not parquet")

    query = "select x from t where partition = 'd3'"
    assert rows(registry, query) == connection.sql(query).fetchall() == [(3,)]
    registry.blobs.delete(file)
    with pytest.raises(CorruptArtifact, match=rf"t \[d{lost}\]"):
        registry.sql("from t")


def test_many_threads_can_scan_one_file(registry):
    numbers = np.random.default_rng(0).integers(0, 2**40, 600_000)
    registry.publish("t", pa.Table.from_arrays([numbers, -numbers], ["a", "b"]))
    connection = registry.connect(catalog=False)
    connection.execute("set threads = 8; set enable_external_file_cache = false")
    for _ in range(3):
        assert connection.sql("select sum(a), sum(a + b) from t").fetchall() == [(numbers.sum(), 0)]


def test_the_views_can_be_listed_and_are_shared_with_cursors(rates):
    listed = {(schema, table) for _, schema, table, *_ in rows(rates, "show all tables")}
    assert listed >= {("fx", "rates"), ("catalog", "heads")}
    query = "select count(*) from fx.rates join catalog.heads using (partition)"
    assert rates.connect().cursor().sql(query).fetchall() == [(3,)]


def test_text_that_is_not_unicode_does_not_break_a_query(registry):
    registry.publish("t", "a\ud800")
    assert rows(registry, "from t") == [("a?",)]


def test_a_damaged_name_fails_alone_in_a_connection(registry):
    registry.publish("bad", table(1))
    registry.blobs.delete(files(registry)[0])
    registry.publish("good", table(2))
    connection = registry.connect()
    assert connection.sql("from good").fetchall() == [(2,)]
    with pytest.raises(duckdb.Error, match="is damaged"):
        connection.sql("select count(*) from bad").fetchall()


def test_schemas_that_changed_are_united_by_name_whatever_the_filter(registry):
    registry.publish("t", table(a=[1], b=["x"]), partition="old")
    registry.publish("t", table(c=[True], a=[2.5]), partition="recent")
    old = ("old", 1.0, "x", None)
    assert rows(registry, "from t order by a") == [old, ("recent", 2.5, None, True)]
    assert rows(registry, "from t where partition = 'old'") == [old]


@pytest.mark.parametrize("own", ["partition", "Partition"])
def test_a_tables_own_partition_column_is_kept(registry, own):
    for key in ("k1", "k2"):
        registry.publish("t", table(**{own: [f"own {key}"]}), partition=key)
    assert rows(registry, "from t where partition = 'own k2'") == [("k2", "own k2")]
    assert rows(registry, "select partition from t where _partition = 'k1'") == [("own k1",)]


def test_columns_named_like_duckdbs_own_do_not_mix_up_partitions(registry):
    for key, number in [("a", 1), ("b", 0)]:
        registry.publish("t", table(file_index=[number], filename=["f"]), partition=key)
    assert rows(registry, "from t order by 1") == [("a", 1, "f"), ("b", 0, "f")]


def test_models_and_scalars_are_rows(registry):
    triage = Triage(category="it's urgent", score=0.5, day=date(2015, 1, 15), tags=["chf"])
    registry.publish("fx/triage", triage, partition="d1", as_=Triage)
    for key, value in [("d1", 1), ("d2", 2.5), ("d3", None)]:
        registry.publish("fx/move", value, partition=key)
    registry.publish("fx/note", "long " * 9999)

    query = """select category, score, day::date, tags->>0, value
        from fx.triage join fx.move using (partition)"""
    assert rows(registry, query) == [("it's urgent", 0.5, date(2015, 1, 15), "chf", 1.0)]
    assert rows(registry, "select sum(value), count(*) from fx.move") == [(3.5, 3)]
    assert rows(registry, "select length(value) from fx.note") == [(49995,)]


@pytest.mark.parametrize("value", [2**63 - 1, -0.1, 5e-324, True, "", "null", "a\0'\\\"é", None])
def test_a_scalar_reaches_sql_unchanged(registry, value):
    assert rows(registry, "from v", tables={"v": registry.put(value)}) == [(value,)]


def test_one_infinite_value_leaves_a_column_numeric(registry):
    for key, value in [("a", 1.5), ("b", float("inf"))]:
        registry.publish("ratio", value, partition=key)
    assert rows(registry, "select value from ratio order by 1") == [(1.5,), (float("inf"),)]


def test_names_that_differ_only_by_case_are_never_confused(registry):
    registry.publish("fx/a", 1)
    with pytest.raises(MissingHead, match="Did you mean 'fx/a'"):
        registry.sql("from fx.A")
    registry.publish("fx/A", 2)
    assert rows(registry, "from fx.a") + rows(registry, "from fx.A") == [(1,), (2,)]
    assert rows(registry, 'from fx.a, "fx/A"') == [(1, 2)]
    with pytest.raises(RegistryError, match="cannot tell apart"):
        registry.sql("from fx.a x, fx.A y")
    with pytest.raises(duckdb.CatalogException):
        registry.connect().sql("from fx.a")


def test_names_that_duckdb_has_a_use_for_can_be_queried(registry):
    for name in ("memory/notes", "temp/x", "catalog/heads", "a/b/c"):
        registry.publish(name, name)
    query = 'from memory.notes, "temp/x", "catalog/heads", a."b/c"'
    expected = [("memory/notes", "temp/x", "catalog/heads", "a/b/c")]
    assert rows(registry, query) == registry.connect().sql(query).fetchall() == expected
    assert rows(registry, "from a.b.c") == [("a/b/c",)]


def test_bound_values_win_over_names_and_may_be_staged(registry):
    registry.publish("t", table(1))
    staged = registry.stage(table(2))
    assert rows(registry, "select x + ? from t", [1], {"t": staged.ref}) == [(3,)]


def test_a_relation_keeps_the_heads_it_was_made_with(rates):
    relation = rates.sql("select sum(rate) from fx.rates")
    rates.publish("fx/rates", pd.DataFrame({"rate": [100.0]}), partition="d1")
    rates.gc(keep=1)
    assert relation.fetchall() == [(4.0,)]


def test_as_of_reads_the_past_or_says_that_it_is_gone(registry):
    first = registry.publish("t", table(1), partition="a")
    second = registry.publish("t", table(2), partition="b")
    registry.publish("t", table(3), partition="a")
    registry.rm("t", "b")

    assert rows(registry, "from t", as_of=first.created_at) == [("a", 1)]
    then = second.created_at.isoformat()
    assert rows(registry, "from t order by x", as_of=then) == [("a", 1), ("b", 2)]
    assert registry.connect(as_of=then).sql("select count(*) from catalog.heads").fetchall() == [
        (2,)
    ]
    assert rows(registry, "from t") == [("a", 3)]
    registry.gc(keep=1, grace=0)
    with pytest.raises(MissingArtifact, match="collected"):
        registry.sql("from t", as_of=then)


def test_the_catalog_is_tables(registry):
    source = registry.publish("a", 1)
    made = Provenance(plan="p", inputs={"a.b[0]": source.hash})
    head = registry.publish("b", 2, partition="k", provenance=made)
    insert(registry, "checkpoints", node="b", note=registry.seal("why"))
    insert(registry, "costs", usd=0.25)

    query = "select partition, plan, created_at from catalog.heads where name = 'b'"
    assert rows(registry, query) == [("k", "p", head.created_at)]
    query = """select l.name, label, h.name
        from catalog.lineage l join catalog.history h on input_hash = h.hash"""
    assert rows(registry, query) == [("b", "a.b[0]", "a")]
    query = "select steps.node, note, usd from catalog.steps, catalog.costs"
    assert rows(registry, query) == registry.connect().sql(query).fetchall() == [("b", "why", 0.25)]
    assert rows(registry, "from catalog.passes") == []


def test_a_snapshot_opens_in_plain_duckdb_and_blocks_nobody(rates, tmp_path):
    path = rates.snapshot(tmp_path / "it's.duckdb")
    query = "select sum(rate), (select count(*) from catalog.history) from fx.rates"
    with duckdb.connect(path) as shell:
        rates.publish("fx/rates", pd.DataFrame({"rate": [6.0]}), partition="d4")
        rates.snapshot(path)
        assert shell.sql(query).fetchall() == [(4.0, 3)]
    script = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql(sys.argv[2]).fetchall())"
    assert subprocess.check_output([sys.executable, "-c", script, path, query]) == b"[(10.0, 4)]\n"


@pytest.mark.parametrize("place", ["host=db password=hunter2", "postgresql://a:hunter2@db/x"])
def test_a_connection_string_is_no_place_for_a_copy(rates, tmp_path, monkeypatch, place):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    for write in (lambda: rates.snapshot(place), lambda: rates.freeze(export_to=place)):
        with pytest.raises(RegistryError, match=r"connection string|local path") as refused:
            write()
        assert "hunter2" not in str(refused.value)
    assert not list(folder.iterdir())


def test_frozen_selects_run_in_any_duckdb(rates, tmp_path):
    rates.publish("fx/limit", 5)
    frozen = rates.freeze(partitions=["d1", "d2"], export_to=tmp_path / "plain")
    rates.publish("fx/limit", 6)
    assert {name: list(heads) for name, heads in frozen.heads.items()} == {
        "fx/limit": [""],
        "fx/rates": ["d1", "d2"],
    }
    query = "from ({fx/rates}), ({fx/limit}) order by 1".format_map(frozen.selects)
    assert duckdb.connect().sql(query).fetchall() == [("d1", 1.0, 5), ("d2", 2.0, 5)]
    with pytest.raises(MissingHead, match="fx/none"):
        rates.freeze(["fx/none"])


def test_diff_compares_schemas_and_rows(registry):
    registry.publish("t", table(id=[1, 2, 2, 3], rate=[1, 2, 2, 3], gone=[0] * 4))
    registry.publish("t", table(id=[3, 2, 1], rate=[3.5, 2.0, 1.0], note=["x"] * 3))
    diff = registry.diff("t")
    assert (diff.columns_added, diff.columns_removed) == ({"note": "VARCHAR"}, {"gone": "BIGINT"})
    assert diff.types_changed == {"rate": ("BIGINT", "DOUBLE")}
    assert (diff.rows_added, diff.rows_removed) == (1, 2)
    assert diff.added.fetchall() == [(3, 3.5)]
    assert sorted(diff.removed.fetchall()) == [(2, 2.0), (3, 3.0)]
    assert diff
    assert not registry.diff("t", old=2)


def test_as_of_a_day_asks_for_its_time(rates):
    with pytest.raises(TypeError, match="a moment, not a day"):
        rates.sql("select 1", as_of=date(2015, 1, 15))
