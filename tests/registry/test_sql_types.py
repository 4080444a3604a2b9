"""Whatever a query gives comes back exactly, or is refused with its column's name."""

from datetime import date, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lazy_dagster import CodecError, Registry
from lazy_dagster.codecs import decode_many
from lazy_dagster.registry.query.session import new_connection
from tests.codecs.support import store

ALL_TYPES = duckdb.sql("from test_all_types()").columns
REFUSED = {"hugeint", "uhugeint", "bignum", "time_tz", "bit", "union", "empty_struct"}
WIDENED = {"timestamp_s": "TIMESTAMP", "timestamp_ms": "TIMESTAMP"}


def query(text):
    return new_connection(encrypted=False).sql(text)


def again(registry, relation):
    return registry.sql("from t", tables={"t": registry.put(relation)})


def spelt(relation):
    return relation.select("v::varchar").fetchall()


@pytest.mark.parametrize("name", ALL_TYPES)
def test_each_of_duckdbs_types_is_exact_or_refused(registry, name):
    relation = query(f'select "{name}" as v from test_all_types()')
    if name in REFUSED:
        with pytest.raises(CodecError, match="column 'v'"):
            registry.put(relation)
    else:
        ref = registry.put(relation)
        for stored in (again(registry, relation), registry.get(ref, duckdb.DuckDBPyRelation)):
            assert str(stored.types[0]) in (str(relation.types[0]), WIDENED.get(name))
            assert spelt(stored) == spelt(relation)
            assert spelt(stored.order("v desc")) == spelt(relation.order("v desc"))


@pytest.mark.parametrize("nest", ["{}", "[{}, null]", "{{'a b': [{}]}}", "map {{1: {}}}"])
@pytest.mark.parametrize(
    "cell",
    [
        "interval '1 month -2 days 3 us'",
        "null::interval",
        f"{'9' * 38}::hugeint",
        "'it''s'::enum('z', 'it''s')",
        """'{"a": 1}'::json""",
        "(array_value(interval 1 day), uuid '6ccd780c-baba-1026-9564-5b8c656024db')",
        "{'months': 1, 'days': 2, 'nanoseconds': 3::bigint}",
    ],
)
def test_a_value_is_exact_however_it_is_nested(registry, nest, cell):
    relation = query(f"select {nest.format(cell)} as v union all select null")
    stored = again(registry, relation)
    assert (str(stored.types[0]), spelt(stored)) == (str(relation.types[0]), spelt(relation))


@pytest.mark.parametrize("nest", ["{}", "[[{}]]", "(1, {})", "map {{1: {}}}", "array_value({})"])
@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (f"{2**128 - 5}::uhugeint", "UHUGEINT"),
        (f"-{10**38}::hugeint", "HUGEINT"),
        ("to_hours(-3000000)", "INTERVAL"),
        ("timetz '09:00+02'", "TIME WITH TIME ZONE"),
        ("1::variant", "VARIANT"),
    ],
)
def test_a_value_that_would_change_is_refused_however_it_is_nested(registry, nest, cell, kind):
    with pytest.raises(CodecError, match=f"column 'v'.* {kind}"):
        registry.put(query(f"select 1 as n, {nest.format(cell)} as v"))


@pytest.mark.parametrize(
    ("cell", "released"),
    [
        ("sum(7)", "50bbf693248f12f6"),
        ("[sum(7)]", "6ec4d1e6f55ccc94"),
        ("7::uhugeint", "50bbf693248f12f6"),
        ("timestamp_s '2020-01-01'", "0c03b9515d76cab7"),
        ("timestamp_ms '2020-01-01'", "5cc11bab891a2a80"),
        ("7::decimal(38,0)", "50bbf693248f12f6"),
        ("'a'::enum('b','a')", "2e2a5eb28bffaa98"),
    ],
)
def test_a_result_that_was_always_exact_keeps_its_released_hash(tmp_path, cell, released):
    with Registry(tmp_path) as registry:
        assert registry.put(query(f"select {cell} as v")).hash.startswith(released)


def test_a_sum_is_a_whole_number_also_after_a_step_in_arrow(registry):
    sums = query("select unnest([7, 8])::hugeint as v")
    for stored in (sums, sums.to_arrow_table()):
        rows = again(registry, stored).aggregate("min(v) // 2, median(v)")
        assert rows.fetchall() == [(3, 7.5)]
    decimals = pl.DataFrame({"v": [7]}, {"v": pl.Decimal(38, 0)})
    assert str(again(registry, decimals).types[0]) == "DECIMAL(38,0)"


def test_an_interval_is_a_duration_to_frames(registry):
    ref = registry.put(query("select unnest([interval '2 days -1 us', null]) as v"))
    span = timedelta(days=2, microseconds=-1)
    assert registry.get(ref, pd.DataFrame)["v"].sum() == span
    assert registry.get(ref, pl.DataFrame)["v"].to_list() == [span, None]
    assert registry.get(ref, pl.LazyFrame).collect()["v"].to_list() == [span, None]
    monthly = registry.put(query("select interval 1 month as v"))
    assert pd.Timestamp("2024-02-01") + registry.get(monthly, pd.DataFrame)["v"][0] == pd.Timestamp(
        "2024-03-01"
    )


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("interval 1 month", pl.DataFrame),
        ("time '24:00:00'", pl.DataFrame),
        ("time '24:00:00'", pd.DataFrame),
        ("date 'infinity'", pd.DataFrame),
    ],
)
def test_a_library_that_cannot_hold_a_value_names_its_column(registry, cell, kind):
    ref = registry.put(query(f"select 1 as a, {cell} as v, 2 as z"))
    with pytest.raises(CodecError, match="column 'v'"):
        registry.get(ref, kind)


SIZES = ["small", "médium", "large"]


def enum(labels, *cells):
    return query(f"select unnest({list(cells or labels)})::enum{tuple(labels)} as v")


def ordered(labels, cells=None):
    return pd.DataFrame({"v": pd.Categorical(cells or labels, labels, ordered=True)})


def publish(registry, *values):
    for key, value in enumerate(values):
        registry.publish("n", value, partition=str(key))


def answer(registry, text):
    return [cell for (cell,) in registry.sql(text).fetchall()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: enum(SIZES),
        lambda: enum(SIZES).to_arrow_table(),
        lambda: ordered(SIZES),
        lambda: ordered(SIZES).assign(n=1).set_index("v"),
        lambda: ordered(SIZES).assign(n=1, m=2).set_index(["n", "v"]),
        lambda: pa.table(ordered(SIZES)),
        lambda: pl.DataFrame({"v": SIZES}, {"v": pl.Enum(SIZES)}),
    ],
)
def test_ordered_categories_keep_their_order_for_every_reader_of_sql(registry, tmp_path, make):
    publish(registry, make(), make())
    ref = registry.head("n", "0").ref
    frozen = registry.freeze(["n"], export_to=tmp_path).selects["n"]
    with duckdb.connect(registry.snapshot(tmp_path / "out.duckdb", catalog=False)) as snapshot:
        for rows in (
            registry.sql("from n"),
            duckdb.sql(frozen),
            snapshot.sql("from n"),
            registry.get(ref, duckdb.DuckDBPyRelation),
            registry.get(ref, duckdb.DuckDBPyRelation, where=[("v", "!=", "x")]),
        ):
            assert rows.aggregate("min(v), max(v)").fetchall() == [("small", "large")]


def test_an_enum_has_the_hash_of_its_arrow_table_and_shares_the_file_of_its_text(registry):
    assert registry.put(enum(SIZES)) == registry.put(enum(SIZES).to_arrow_table())
    text = pa.table({"v": SIZES})
    for unordered in (text, pa.table({"v": text["v"].dictionary_encode()})):
        assert again(registry, unordered).max("v").fetchall() == [("small",)]


def test_a_nested_enum_of_another_order_is_another_value(registry):
    one, other = (enum(labels, "small").select("[v] as v") for labels in (SIZES, SIZES[::-1]))
    assert registry.put(one) != registry.put(other)


def test_a_nested_enum_of_polars_keeps_its_order(registry):
    kind = pl.Struct({"Sizes": pl.List(pl.Enum(SIZES))})
    frame = pl.DataFrame({"v": [{"Sizes": SIZES}]}, {"v": kind})
    assert again(registry, frame).select("list_max(v.sizes)").fetchall() == [("large",)]


def test_an_enum_with_no_rows_keeps_its_labels(registry):
    assert again(registry, enum(SIZES).limit(0)).types == enum(SIZES).types


def test_bins_and_numbers_keep_their_order_or_are_refused(registry):
    bins = pd.DataFrame({"v": pd.cut([3, 50, 200], [0, 9, 100, 1000])})
    assert again(registry, bins[:2]).max("v").fetchall() == [("(9, 100]",)]
    assert again(registry, bins).max("v").fetchall() == [("(100, 1000]",)]
    assert again(registry, ordered([1, 2, 10])).sum("v").fetchall() == [(13,)]
    assert again(registry, ordered([3, 2, 1])).max("v").fetchall() == [("1",)]
    days = again(registry, ordered([date(2020, 1, 2), date(2020, 1, 1)]).assign(n=1))
    assert days.sum("n").fetchall() == [(2,)]
    with pytest.raises(duckdb.Error, match="order of the categories of column 'v'"):
        days.max("v").fetchall()


@pytest.mark.parametrize(("nest", "cell"), [("v", "v"), ("{'a': [v]}", "v.a[1]")])
def test_partitions_with_other_labels_unite_in_an_order_that_fits_all(registry, nest, cell):
    more = ["tiny", "small", "large", "huge"]
    blank = query("select null::enum('large', 'small') as v")
    tables = enum(SIZES), enum(more), query("select 'small' as v"), blank
    publish(registry, *(table.select(f"{nest} as v") for table in tables))
    found = answer(registry, f"select distinct {cell} from n order by 1")
    assert found == ["tiny", *SIZES, "huge", None]


@pytest.mark.parametrize("other", [ordered(SIZES[::-1]), pd.DataFrame({"v": ["other"]})])
def test_partitions_that_fit_no_one_order_are_refused_by_name(registry, other):
    publish(registry, ordered(SIZES), other)
    assert answer(registry, "select max(v) from n where partition = '0'") == ["large"]
    with pytest.raises(duckdb.Error, match="olumn 'v'"):
        answer(registry, "select max(v) from n")
    registry.publish("n", other, partition="0")
    assert registry.diff("n", "0").types_changed.keys() == {"v"}


def test_a_relation_over_partitions_keeps_their_order_or_refuses():
    def greatest(*frames):
        tables = {str(key): store(frame) for key, frame in enumerate(frames)}
        return decode_many(tables, duckdb.DuckDBPyRelation).max("v").fetchall()

    assert greatest(ordered(SIZES[:2]), ordered(SIZES[1:])) == [("large",)]
    with pytest.raises(duckdb.Error, match="column 'v'"):
        greatest(ordered(SIZES), ordered(SIZES[::-1]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((f"uuid '{'0' * 32}'", "'x'"), ["00000000-0000-0000-0000-000000000000", "x"]),
        (("'[1]'::json", "'x'"), ["[1]", "x"]),
        (("7::hugeint", "1.5"), [7, Decimal("1.5")]),
        ((f"{10**37 + 1}::uhugeint", "-1::hugeint"), [10**37 + 1, -1]),
        (("array_value(1)", "array_value(1, 2)"), [[1], [1, 2]]),
        (
            ("(1, 2)", "{'element1': 0.5}"),
            [{"element1": 1, "element2": 2}, {"element1": 0.5, "element2": None}],
        ),
    ],
)
def test_partitions_of_duckdbs_own_types_unite_with_others(registry, cells, expected):
    publish(registry, *(query(f"select {cell} as v") for cell in cells))
    assert answer(registry, "select v from n order by partition") == expected


def test_diff_reads_categories_whose_order_sql_cannot_keep(registry):
    for cells in ([0.5], [0.5, 0.25]):
        registry.publish("n", ordered([0.5, 0.25], cells))
    assert registry.diff("n").added.fetchall() == [(0.25,)]


def test_a_snapshot_holds_a_tuple_as_a_struct(registry, tmp_path):
    registry.publish("n", query("select [(1, 'a')] as v"))
    with duckdb.connect(registry.snapshot(tmp_path / "out.duckdb", catalog=False)) as snapshot:
        assert snapshot.sql("select v[1].element2 from n").fetchall() == [("a",)]


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([2**53 + 1, 0.5], [2**53 + 1, 0.5]),
        ([2**60, 9.5], [2**60, 9.5]),
        ([Decimal("10.10"), 9.5, 1], [10.1, 9.5, 1]),
        (
            [Decimal("10.000000000000000001"), 9.1],
            [Decimal("10.000000000000000001"), Decimal("9.1")],
        ),
        ([10**30 + 1, 9], [10**30 + 1, 9]),
        ([float("inf"), Decimal("1.5")], [float("inf"), 1.5]),
    ],
)
def test_the_mixed_numbers_of_records_are_exact_and_in_order(registry, numbers, expected):
    publish(registry, *({"v": number} for number in numbers))
    assert answer(registry, "select v from n order by v desc") == expected


@pytest.mark.parametrize("other", [1e300, float("nan")])
def test_a_records_number_that_no_type_holds_with_a_float_is_refused(registry, other):
    publish(registry, {"v": 2**53 + 1, "m": 1}, {"v": other, "m": 2})
    assert answer(registry, "select sum(m) from n") == [3]
    assert answer(registry, "select v > 0 from n where partition = '1'") == [True]
    with pytest.raises(duckdb.Error, match="Column 'v' has a number that a float would round"):
        answer(registry, "select max(v) from n")
