"""Whatever a query gives comes back exactly, or is refused with its column's name."""

from datetime import timedelta

import duckdb
import pandas as pd
import polars as pl
import pytest

from lazy_dagster import CodecError
from lazy_dagster.registry.query.session import new_connection

ALL_TYPES = duckdb.sql("from test_all_types()").columns
REFUSED = {"hugeint", "uhugeint", "bignum", "time_tz", "bit", "union", "empty_struct"}
# How to spell both sides, where the type that comes back is spelt differently.
SPELLINGS = {"geometry": ("st_aswkb(v)", "v"), "tuple": ("v[2]", "v.element2")}


def query(text):
    return new_connection(encrypted=False).sql(text)


def again(registry, relation):
    return registry.sql("from t", tables={"t": registry.put(relation)})


def spelt(relation, cell="v"):
    return relation.select(f"({cell})::varchar").fetchall()


@pytest.mark.parametrize("name", ALL_TYPES)
def test_each_of_duckdbs_types_is_exact_or_refused(registry, name):
    relation = query(f'select "{name}" as v from test_all_types()')
    if name in REFUSED:
        with pytest.raises(CodecError, match="column 'v'"):
            registry.put(relation)
    else:
        given, stored = SPELLINGS.get(name, "vv")
        assert spelt(again(registry, relation), stored) == spelt(relation, given)


@pytest.mark.parametrize("nest", ["{}", "[{}, null]", "{{'a b': [{}]}}", "map {{1: {}}}"])
@pytest.mark.parametrize(
    "cell", ["interval '1 month -2 days 3 us'", "null::interval", f"{'9' * 38}::uhugeint"]
)
def test_a_value_is_exact_however_it_is_nested(registry, nest, cell):
    relation = query(f"select {nest.format(cell)} as v union all select null")
    assert spelt(again(registry, relation)) == spelt(relation)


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
