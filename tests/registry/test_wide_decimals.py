"""DuckDB would read a decimal of over 38 digits as a DOUBLE."""

from decimal import Decimal

import duckdb
import numpy as np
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


def objects(*cells):
    return pd.DataFrame({"v": pd.Series([*cells, None], dtype=object)})


@pytest.mark.parametrize(
    ("cells", "largest"),
    [
        ([9, 10**20], 10**20),
        ([9.5, Decimal("120.1")], 120.1),
        ([np.float64(9.5), np.int64(8), Decimal(120)], 120),
        ([9.5, 2**60 + 1], 2**60 + 1),
        ([9.5, 120.0, THIRD], 120),
        ([Decimal(9), Decimal(120), Decimal("1e-80")], 120),
        ([Decimal(9), Decimal("Infinity")], float("inf")),
    ],
)
def test_numbers_of_mixed_kinds_are_not_ordered_as_text(registry, cells, largest):
    registry.publish("t", objects(*cells))
    ref = registry.head("t").ref
    for rows in (registry.sql("from t"), registry.get(ref, duckdb.DuckDBPyRelation)):
        assert rows.aggregate("max(v), count(v)").fetchall() == [(largest, len(cells))]
    assert registry.get(ref)["v"].tolist() == [*cells, None]


@pytest.mark.parametrize("cells", [[9, 10**20], [Decimal(9), Decimal("120.5")], [9, 120.5]])
def test_categories_that_are_numbers_are_not_ordered_as_text(registry, cells):
    labels = pd.CategoricalDtype(pd.Index(cells, dtype=object))
    registry.publish("t", objects(*cells).astype(labels))
    ref = registry.head("t").ref
    for rows in (registry.sql("from t"), registry.get(ref, duckdb.DuckDBPyRelation)):
        assert rows.aggregate("max(v)").fetchall() == [(cells[1],)]


@pytest.mark.parametrize("cells", [["9", 120], [9, [120]]])
def test_numbers_among_other_cells_are_text(registry, cells):
    registry.publish("t", objects(*cells))
    assert registry.sql("from t").fetchall() == [*((str(cell),) for cell in cells), (None,)]


@pytest.mark.parametrize(
    "values",
    [
        [objects(9, 10**40 + 1)],
        [objects(9, 10**40 + 1).astype("category")],
        [objects(9, 10**40 + 1).astype(pd.CategoricalDtype(ordered=True))],
        [frame(THIRD), frame(LARGE)],
        [objects(Decimal(9), Decimal.from_float(1e-9), LARGE)],
        [{"v": Decimal(9)}, {"v": THIRD}, {"v": LARGE}],
        [{"v": 9}, {"v": 10**40 + 1}],
    ],
)
def test_numbers_that_no_type_holds_are_refused_but_reach_a_snapshot(registry, tmp_path, values):
    for day, value in enumerate(values):
        registry.publish("t", value, partition=str(day))
    with pytest.raises(duckdb.Error, match="Column 'v' has"):
        registry.sql("select max(v) from t").fetchall()
    with duckdb.connect(registry.snapshot(tmp_path / "all.duckdb")) as snapshot:
        text = str(snapshot.sql("select v from t").fetchall())
    assert str(LARGE) in text or str(10**40 + 1) in text


def test_a_snapshot_has_text_only_where_partitions_do_not_fit_together(registry, tmp_path):
    registry.publish("t", frame(THIRD).assign(fits=[THIRD], big=0.5), partition="a")
    registry.publish("t", frame(LARGE).assign(fits=[Decimal(2)], big=2**60 + 1), partition="b")
    with duckdb.connect(registry.snapshot(tmp_path / "all.duckdb")) as snapshot:
        rows = snapshot.sql("select v, fits, big from t order by partition").fetchall()
    assert rows == [(str(THIRD), THIRD, "0.5"), (str(LARGE), 2, str(2**60 + 1))]


def test_partitions_that_are_too_wide_only_together_are_refused_by_name(registry):
    registry.publish("t", frame(THIRD), partition="a")
    registry.publish("t", frame(LARGE), partition="b")
    with pytest.raises(duckdb.Error, match="Column 'v' has 28 decimal places"):
        registry.sql("select sum(v) from t").fetchall()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([Decimal("0.50"), LARGE], [Decimal("0.5"), THIRD]),
        ([100, 2**60 + 1], [100.0, 0.5]),
        ([Decimal("-0.000015"), Decimal("1.25e20"), THIRD], [-1.5e-5, 1.25e20, 0.5]),
    ],
)
def test_a_diff_of_numbers_that_share_no_type_has_only_the_changed_row(registry, old, new):
    registry.publish("t", frame(*old))
    registry.publish("t", frame(*new))
    diff = registry.diff("t")
    assert (diff.rows_added, diff.rows_removed) == (1, 1)
