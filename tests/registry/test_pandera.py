"""pandera's types stand for the plain tables that they label."""

import pandas as pd
import pandera.pandas
import pandera.polars
import polars as pl
import pytest
from pandera.typing import DataFrame, Series, polars as polars_types

from lazy_dagster import CodecError, Plan

FEES = pd.DataFrame({"cents": [5, 7]})


class Fees(pandera.pandas.DataFrameModel):
    cents: int


class PolarsFees(pandera.polars.DataFrameModel):
    cents: int


@pytest.mark.parametrize(
    ("declared", "value", "plain"),
    [
        (DataFrame[Fees], FEES, FEES),
        (DataFrame[Fees] | None, DataFrame[Fees](FEES), FEES),
        (object, DataFrame[Fees](FEES), FEES),
        (Series[int], FEES["cents"], FEES["cents"]),
        (polars_types.DataFrame[PolarsFees], pl.DataFrame(FEES), pl.DataFrame(FEES)),
        (polars_types.LazyFrame[PolarsFees], pl.LazyFrame(FEES), pl.DataFrame(FEES)),
    ],
)
def test_it_is_stored_as_the_plain_table(registry, declared, value, plain):
    assert registry.put(value, declared) == registry.put(plain)


def test_steps_may_give_and_take_one(registry):
    @pandera.pandas.check_types
    def fees() -> DataFrame[Fees]:
        return FEES

    def doubled(fees: pl.DataFrame) -> pl.DataFrame:
        return fees * 2

    @pandera.pandas.check_types
    def total(doubled: DataFrame[Fees]) -> int:
        return int(doubled["cents"].sum())

    assert Plan("p", fees, doubled, total).run("k", registry=registry).value == 24


def test_another_value_is_still_refused(registry):
    with pytest.raises(CodecError, match=r"expected pandas\.DataFrame"):
        registry.put([5, 7], DataFrame[Fees])
