"""DuckDB would read a decimal of over 38 digits as a DOUBLE."""

from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

THIRD, LARGE = Decimal(1) / 3, Decimal("12345678901.01")
NEXT = THIRD.next_plus()
WIDE = pa.decimal256(60, 28)
REFUSED = "Column 'v' is a decimal of over 38 digits.*quantize"


def frame(*cells):
    return pd.DataFrame({"id": range(len(cells)), "v": cells, "rate": 0.5})


def nested(kind, cell):
    return pa.table({"id": [0, 1], "v": pa.array([cell, None], kind)})


TABLES = {
    "frame": lambda number: frame(number, LARGE),
    "arrow": lambda number: nested(WIDE, number),
    "list": lambda number: nested(pa.list_(WIDE), [number, None]),
    "struct": lambda number: nested(pa.struct({"f": pa.float64(), "Fee": WIDE}), (0.5, number)),
    "map": lambda number: nested(pa.map_(pa.string(), WIDE), [("fee", number)]),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_only_a_query_that_reads_the_column_is_refused(registry, make):
    registry.publish("t", make(THIRD))
    ref = registry.head("t").ref
    loaded = registry.get(ref, duckdb.DuckDBPyRelation)
    for rows in (registry.sql("from t"), registry.connect().sql("from t"), loaded):
        assert rows.aggregate("sum(id), count(*)").fetchall() == [(1, 2)]
        with pytest.raises(duckdb.Error, match=REFUSED):
            rows.project("v").fetchall()
    assert registry.get(ref).equals(make(THIRD))


@pytest.mark.parametrize(
    "query", ["sum(v) from t", "max(v) from t", "id from t where v > 0.5", "id from t order by v"]
)
def test_no_use_of_the_column_gets_past_the_refusal(registry, query):
    registry.publish("t", frame(THIRD, LARGE))
    with pytest.raises(duckdb.Error, match=REFUSED):
        registry.sql(f"select {query}").fetchall()


def test_a_select_for_another_program_refuses_it_too(registry, tmp_path):
    registry.publish("t", frame(THIRD, LARGE))
    rows = duckdb.connect().sql(registry.freeze(["t"], export_to=tmp_path / "out").selects["t"])
    assert rows.project("id").fetchall() == [(0,), (1,)]
    with pytest.raises(duckdb.Error, match=REFUSED):
        rows.fetchall()


def test_other_partitions_stay_exact_and_a_snapshot_has_every_digit(registry, tmp_path):
    days = {"a": [THIRD, LARGE], "b": [NEXT, -LARGE, Decimal("1e-28")], "c": [LARGE]}
    for day, cells in days.items():
        registry.publish("t", frame(*cells), partition=day)
    assert registry.sql("select sum(v) from t where partition = 'c'").fetchall() == [(LARGE,)]
    with duckdb.connect(registry.snapshot(tmp_path / "all.duckdb")) as snapshot:
        rows = snapshot.sql("select partition, id, v from t order by all").fetchall()
    assert [(day, at, Decimal(text)) for day, at, text in rows] == [
        (day, *cell) for day, cells in days.items() for cell in enumerate(cells)
    ]


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_a_diff_sees_the_last_digit(registry, make):
    registry.publish("t", make(THIRD))
    registry.publish("t", make(NEXT))
    diff = registry.diff("t")
    assert (diff.rows_added, diff.rows_removed, diff.types_changed) == (1, 1, {})
    assert str(NEXT) in str(diff.added.fetchall())


def test_a_diff_ignores_the_scale_when_a_column_becomes_wide(registry):
    kept = [LARGE, Decimal(100), Decimal(0), Decimal("-0.50")]
    registry.publish("t", frame(*kept))
    registry.publish("t", frame(*kept, THIRD))
    diff = registry.diff("t")
    assert (diff.added.fetchall(), diff.rows_removed) == ([(4, str(THIRD), 0.5)], 0)
    assert diff.types_changed == {"v": ("DECIMAL(22,2)", "DECIMAL(76,28)")}
