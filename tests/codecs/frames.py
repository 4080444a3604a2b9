"""Frames that are hard to store: what everyday work produces, and every kind of column."""

import datetime as dt
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa


def trades():
    rng = np.random.default_rng(7)
    return pd.DataFrame(
        {
            "at": pd.date_range("2015-03-27", periods=12, freq="9h", tz="Europe/Zurich"),
            "desk": list("nsenwsnnsews"),
            "pair": pd.Categorical(["CHF", "USD", "JPY"] * 4, ["USD", "JPY", "CHF", "GBP"]),
            "size": rng.integers(1, 900, 12),
            "rate": np.where(np.arange(12) == 4, np.nan, rng.random(12)),
            "fee": [Decimal(n) / 8 for n in range(12)],
            "late": rng.random(12) > 0.5,
            "note": ["ok", None, "fix"] * 4,
        }
    )


def by_desk(t):
    return t.groupby(["desk", "pair"], observed=True)


def timed(t):
    return t.set_index("at")[["size", "rate"]]


WORK = {
    "pivot": lambda t: t.pivot(index="at", columns="pair", values=["rate", "size"]),
    "pivot_on_times": lambda t: t.pivot(index="desk", columns="at", values="fee"),
    "pivot_on_dates": lambda t: t.assign(d=t["at"].dt.date).pivot(columns="d", values="size"),
    "pivot_margins": lambda t: t.pivot_table("rate", "size", "late", margins=True),
    "melt": lambda t: t.melt("desk"),
    "agg": lambda t: by_desk(t).agg({"rate": ["mean", "std"], "fee": "sum", "at": "max"}),
    "agg_unobserved": lambda t: t.groupby(["desk", "pair"], observed=False)["fee"].sum(),
    "agg_collections": lambda t: t.groupby("desk")["size"].agg([list, set, tuple, "unique"]),
    "agg_unique_text": lambda t: t.groupby("desk")["note"].unique(),
    "agg_unique_category": lambda t: t.groupby("desk")["pair"].unique(),
    "group_on_nulls": lambda t: t.groupby(["note", "rate"], dropna=False).size(),
    "group_on_periods": lambda t: t.groupby(
        [t["at"].dt.tz_localize(None).dt.to_period("W"), "late"]
    ).size(),
    "group_quantiles": lambda t: t.groupby("desk")["rate"].quantile([0.1, 0.9]),
    "merge_outer": lambda t: t[:7].merge(t[5:], on="size", how="outer", indicator=True),
    "concat_keys": lambda t: pd.concat({"a": t[:2], "b": t[9:]}, axis=1),
    "resample": lambda t: timed(t).resample("D").ohlc(),
    "resample_months": lambda t: timed(t).resample("ME").sum(),
    "converted_zone": lambda t: timed(t).resample("D").sum().tz_convert("Asia/Tokyo"),
    "describe": lambda t: t.describe(include="all"),
    "describe_groups": lambda t: by_desk(t)["rate"].describe(),
    "crosstab": lambda t: pd.crosstab([t.desk, t.late], t.pair, margins=True),
    "value_counts": lambda t: t[["desk", "note"]].value_counts(dropna=False),
    "value_counts_bins": lambda t: t.rate.value_counts(bins=3),
    "cut": lambda t: t.assign(band=pd.cut(t["size"], [0, 300, np.inf]), q=pd.qcut(t.rate, 3)),
    "cut_times": lambda t: pd.cut(t["at"], 3),
    "crosstab_bins": lambda t: pd.crosstab(pd.cut(t["size"], 2), pd.qcut(t.rate, 2)),
    "group_on_bins": lambda t: t.groupby([pd.cut(t.rate, 2), "desk"], observed=False).size(),
    "rolling": lambda t: timed(t).rolling("1D").agg(["mean", "max"]),
    "rolling_corr": lambda t: timed(t).rolling(3).corr(),
    "unstack": lambda t: by_desk(t)[["size", "fee"]].sum().unstack(),
    "stack": lambda t: t[["desk", "size", "at"]].stack(future_stack=True),
    "sliced_levels": lambda t: t.set_index(["desk", "at"]).iloc[::-5],
    "transpose": lambda t: t.T,
    "one_row": lambda t: t.iloc[4],
    "dtypes": lambda t: t.dtypes,
    "dummies": lambda t: pd.get_dummies(t[["desk", "pair"]], sparse=True),
    "shifted": lambda t: t.assign(gap=t["at"].diff(), was=t.late.shift(), day=t["at"].dt.time),
    "split": lambda t: t.note.str.split("i").to_frame().assign(week=t["at"].dt.isocalendar().week),
    "converted": lambda t: t.convert_dtypes(),
    "arrow_backed": lambda t: t.drop(columns="at").convert_dtypes(dtype_backend="pyarrow"),
    "no_rows": lambda t: t[t["size"] < 0],
    "no_groups": lambda t: by_desk(t[:0])[["size"]].sum(),
    "no_columns": lambda t: t[[]],
    "nothing": lambda t: pd.DataFrame(),
    "repeated_labels": lambda t: t[["size", "size", "rate"]].rename(columns={"rate": "SIZE"}),
    "index_and_column": lambda t: t.set_index("size", drop=False),
    "named_range": lambda t: t.rename_axis("row")[2::3],
    "wide": lambda t: pd.concat([t] * 15, axis=1, keys=range(15)),
    "wide_floats": lambda t: pd.DataFrame(np.eye(120)),
}


def objects(*cells):
    return pd.Series(np.fromiter(cells, object), dtype=object)


COLUMNS = {
    "floats": pd.Series([-0.0, np.inf, np.nan], dtype="float16"),
    "complex": pd.Series([1j, np.nan], dtype="complex64"),
    "unsigned": pd.Series([2**64 - 1, None], dtype="UInt64"),
    "seconds": pd.Series(["1492-10-12", None], dtype="datetime64[s]"),
    "nanoseconds": pd.Series([1, None], dtype="datetime64[ns]").dt.tz_localize("UTC"),
    "twice_half_past_two": pd.Series(
        pd.date_range("2015-10-25 00:30Z", periods=2, freq="h").tz_convert(ZoneInfo("Europe/Oslo"))
    ),
    "spans": pd.Series([5, None], dtype="timedelta64[s]"),
    "quarters": pd.Series(["2015Q1", None], dtype="period[Q-MAR]"),
    "far_periods": pd.Series(["0900-01-01", None], dtype="period[D]"),
    "intervals": pd.Series([pd.Interval(0.5, 2, "both"), None]),
    "sparse": pd.Series([7, 7, 1], dtype=pd.SparseDtype(int, 7)),
    "python_text": pd.Series(["é", None], dtype="string[python]"),
    "arrow_nested": pd.Series(
        [{"a": [1]}, None], dtype=pd.ArrowDtype(pa.struct({"a": pa.list_(pa.int8())}))
    ),
    "ordered": pd.Series(pd.Categorical(["b", None], ["c", "b", "a"], ordered=True)),
    "mixed_categories": pd.Series(
        pd.Categorical([1, "1", (1, 2)], pd.Index(objects("1", 1, (1, 2))))
    ),
    "many_categories": pd.Series(pd.Categorical(["7"], [str(n) for n in range(3000)])),
    "kinds_of_null": objects("x", None, np.nan, pd.NA, pd.NaT),
    "only_nulls": objects(np.nan, None),
    "money": objects(Decimal("1.50"), Decimal("1E+2"), None, Decimal("-0.0"), Decimal("NaN"), 0),
    "long_decimals": objects(Decimal(1) / 3, Decimal(10) ** 30, Decimal("Infinity")),
    "huge_decimals": objects(Decimal("1E+400"), Decimal("1E-400")),
    "numbers": objects(1, 2.5, 2**70 + 1, np.int8(3), True, None),
    "huge": objects(10**400, 1.0),
    "lists": objects([1, None], [], None),
    "lists_of_two_kinds": objects([1], [1.5]),
    "records": objects({"a": 1, "b": "x"}, {"a": None, "b": "y"}),
    "reordered_records": objects({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "ragged_records": objects({"a": 1}, {2: "b"}, {}),
    "vectors": objects(np.arange(600.0), np.ones(3), None),
    "ids": objects(UUID(int=5), None),
    "datetimes": objects(dt.datetime(2015, 1, 15, 9, 30), None),
    "folded": objects(dt.datetime(2015, 1, 15, fold=1)),
    "stamps": objects(pd.Timestamp("2015-01-15 00:00:00.000000001"), pd.NaT),
    "zones": objects(pd.Timestamp(0, tz="Asia/Seoul"), pd.Timestamp(0, tz="UTC")),
    "text_like_json": objects("1", 1, '{"$":"set"}', "\udc80", b"1"),
    "frames": objects(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": ["x"]})),
}
