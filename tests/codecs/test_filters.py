from datetime import date

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from lazy_dagster import Registry
from lazy_dagster.codecs import CodecError


@pytest.fixture
def kept(tmp_path):
    with Registry(tmp_path) as registry:
        yield lambda table, where: registry.get(registry.put(table), where=where)


@pytest.mark.parametrize(
    "where", [[("v", "!=", 1.0)], [("v", "not in", [1.0])], ~(pc.field("v") < 5)]
)
def test_a_negation_finds_nan_among_equal_numbers(kept, where):
    assert kept(pa.table({"v": [1.0, float("nan")], "n": [0, 1]}), where)["n"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("cells", "unwanted"), [([1, 2], 1), ([date(2015, 1, 15), date(2015, 1, 16)], "2015-01-15")]
)
def test_not_in_is_not_true_of_a_null(kept, cells, unwanted):
    found = kept(pa.table({"v": [*cells, None]}), [("v", "not in", [unwanted])])
    assert found["v"].to_pylist() == cells[1:]


@pytest.mark.parametrize("where", [None, [("n", ">", 0)]])
def test_a_polars_column_with_an_empty_name_keeps_it(kept, where):
    frame = pl.DataFrame({"": [7], "n": [1]})
    assert kept(frame, where).equals(frame)


@pytest.mark.parametrize("where", ["v>3", ("v", ">", 3), ["v>3"], {"v": 3}, [], pl.col("v") > 3])
def test_a_filter_of_another_form_is_refused_with_an_example(kept, where):
    with pytest.raises(CodecError, match="where is a list of tests, such as"):
        kept(pa.table({"v": [1]}), where)
