import datetime as dt
import enum
import io
import json
import os
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NewType
from zoneinfo import ZoneInfo

import numpy as np
import numpy.typing as npt
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings, strategies as st
from typing_extensions import TypeAliasType

from lazy_dagster.codecs import (
    ArtifactRef,
    CodecError,
    Summary,
    decode,
    encode,
    is_table_type,
    plain_json,
    unsupported,
)
from tests.codecs.support import hash_of, round_trip, store


class Side(enum.StrEnum):
    BUY = "buy"


Tree = TypeAliasType("Tree", "int | list[Tree]")

hashable = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(), max_size=4)
    | st.just("$")
    | st.binary(max_size=4)
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.sampled_from([None, dt.UTC, ZoneInfo("Europe/Zurich")]))
    | st.dates()
    | st.times()
    | st.timedeltas()
    | st.uuids()
)
values = st.recursive(
    hashable | st.floats() | st.sets(hashable, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashable, inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(values)
def test_any_plain_value_comes_back_exactly(value):
    round_trip(value)
    json.loads(plain_json(encode(value).manifest), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("value", "as_"),
    [
        (None, None),
        (1, float),
        pytest.param(10**5000, int, id="huge"),
        ("\ud83d\ude00\n", str),
        (b"\0" * 5000, bytes),
        (Decimal("1.10"), Decimal),
        ({"$": "set", "v": [1]}, dict),
        ({(1, 2): {3}}, dict[tuple[int, int], set[int]]),
        ((1, 2), Sequence[int]),
        ((), tuple[()]),
        (deque([1], 5), deque[int]),
        (defaultdict(list, a=[1]), dict[str, list[int]]),
        (Counter("aab"), Counter[str]),
        (OrderedDict(b=1, a=2), Mapping[str, int]),
        ("2015-01-15", dt.date | str),
        (dt.date(2015, 1, 15), str | dt.date),
        (Side.BUY, str | Side),
        (Side.BUY, Literal[Side.BUY, "sell"]),
        ({Side.BUY: 1}, dict[Side, int]),
        ([1, [2, [3]]], Tree),
        (5, NewType("Id", int)),
        (5, Annotated[int, pydantic.Field(gt=0), {"unhashable": 1}]),
        ({"a": [1]}, pydantic.JsonValue),
        (IPv4Address("192.0.2.1"), IPv4Address),
        (pydantic.HttpUrl("https://example.com/a"), pydantic.HttpUrl),
        (dt.datetime(2015, 1, 15, tzinfo=ZoneInfo("Asia/Tokyo")), pydantic.AwareDatetime),
        (pd.Timestamp(1, tz="UTC"), dt.datetime),
        (PurePath("a/b"), PurePath),
        (np.arange(6).reshape(2, 3).T, npt.NDArray[np.int64]),
        (np.random.default_rng(0).random(999), np.ndarray),
        (np.array([(1, "é")], [("n", ">i2"), ("s", "U2")]), Any),
        (np.ma.array([1, 2], "i1", mask=[True, False]), np.ndarray),
        (np.array([[None, (1,)]], object), Any),
        (np.array(["2015", "NaT"], "M8[Y]"), Any),
        ([np.zeros((0, 3)), np.array(1), np.uint64(2**64 - 1), np.datetime64(1, "ns")], Any),
        ({"rates": [pd.DataFrame({"a": [1]}), np.ones(2)]}, Any),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_its_declared_type(value, as_):
    assert unsupported(as_) is None
    round_trip(value, as_)


def test_a_numpy_result_declared_as_a_python_number_is_one():
    for value, as_ in [(np.int64(3), int), (np.float64(0.1), float), (np.True_, bool)]:
        assert hash_of(value, as_) == hash_of(value.item())


@pytest.mark.parametrize(
    ("value", "as_", "message"),
    [
        ("1", int, "expected int, got str"),
        (None, str, "expected str, got None"),
        (1.0, Decimal, "expected Decimal, got float"),
        (dt.datetime(2015, 1, 15), dt.date, "expected date, got datetime"),
        ((1,), list[int], "got tuple"),
        ("ab", Sequence[str], "got str"),
        ((1,), tuple[int, int], "expected 2 items"),
        ({"a": [1, "2"]}, dict[str, list[int]] | None, r"\['a'\]\[1\]: expected int"),
        ("other", Literal["a"], "expected Literal"),
        (True, Literal[1], "expected Literal"),
        ("buy", Side, "expected Side"),
        (Side.BUY, str, "would come back as a plain str"),
        ({"side": Side.BUY}, dict, r"\['side'\]: a Side would come back as plain data"),
        (-1, pydantic.PositiveInt, "greater than 0"),
        ([object()], Any, r"\[0\]: a bare object has no codec"),
        (defaultdict(lambda: 1), Any, "factory"),
        (iter([]), Any, "one-shot"),
        (np.ones(1).view(np.recarray), np.ndarray, "recarray would come back as a plain"),
        ({"a": 1}, pd.DataFrame, r"expected pandas\.DataFrame, got dict"),
        (Path("no/such/file"), Path, "is not a file"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused(value, as_, message):
    with pytest.raises(CodecError, match=message):
        encode(value, as_)


def test_nesting_has_a_limit_that_reading_also_meets():
    deep = []
    for _ in range(99):
        deep = [deep]
    round_trip(deep)
    deep.append(deep)
    with pytest.raises(CodecError, match="nested more than 100 deep"):
        encode(deep)


@pytest.mark.parametrize("as_", [Callable[[], int], type[int], Iterator[int], io.StringIO, "Later"])
def test_a_type_with_no_codec_is_known_before_any_value(as_):
    assert unsupported(dict[str, list[as_]]).startswith("[*][*]: ")


def test_only_tables_are_table_types():
    assert is_table_type(pd.DataFrame)
    assert not any(map(is_table_type, [int, Any, list[pd.DataFrame], ArtifactRef[pd.DataFrame]]))


def test_values_that_python_calls_equal_have_their_own_hashes():
    alike = [1, 1.0, True, "1", Decimal(1), Decimal("1.0"), [1], (1,), {1}, {1: 1}, {"1": 1}]
    assert len(set(map(hash_of, alike))) == len(alike)


def test_small_values_hash_alike_in_every_process_and_import_nothing_heavy():
    script = (
        "import sys, pydantic; from lazy_dagster.codecs import Stored, decode, encode\n"
        "M = pydantic.create_model('M', tags=set[str | bytes])\n"
        "e = encode(M(tags={*'abcdefgh', b'x' * 3000, b'y' * 3000}), M); e.summary()\n"
        "decode(Stored(encode({1: (2,)}).manifest))\n"
        "print(e.hash, *sys.modules.keys() & {'pandas', 'pyarrow', 'numpy', 'duckdb'})"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert [len(output.split()) for output in outputs] == [1]


def test_nested_handles_are_listed_and_count_by_hash_alone():
    ref = ArtifactRef("a" * 64, "pandas", 10, True)
    assert encode({"x": [ref]}).refs == [ref.hash]
    assert decode(store([ref], list[ArtifactRef[int]]))[0].is_table
    assert hash_of(ref) == hash_of(ArtifactRef(ref.hash, size=99))


def test_an_array_is_writable_and_independent():
    stored = store(np.zeros(1000))
    decode(stored)[:] = 1
    assert not decode(stored).any()


def test_a_file_comes_back_as_a_copy_under_its_name(tmp_path):
    (report := tmp_path / "report.html").write_text("first")
    stored = store(report, Path)
    report.write_text("second")
    decode(stored, Path).write_text("scribble")
    copy = decode(stored, Path)
    assert (copy.name, copy.read_text()) == ("report.html", "first")


def test_a_file_that_changes_while_it_is_stored_is_refused(tmp_path):
    (file := tmp_path / "a").write_text("half")
    (part,) = encode(file).parts
    file.write_text("half and the rest")
    with pytest.raises(CodecError, match="changed while"):
        part.write(io.BytesIO())


def test_damaged_bytes_are_never_returned():
    stored = store(b"x" * 5000)
    stored.parts[0].data = b"y" + b"x" * 4999
    with pytest.raises(OSError, match="do not match"):
        decode(stored)


@pytest.mark.parametrize(
    "value",
    [
        "é" * 10**6,
        [list(range(300))] * 300,
        pd.DataFrame("x" * 999, range(20), [f"{n}" * 99 for n in range(300)]),
    ],
    ids=["text", "lists", "frame"],
)
def test_a_summary_is_bounded_and_survives_json(value):
    summary = encode(value).summary()
    assert max(len(summary.text()), len(summary.markdown())) < 16_000
    assert Summary.from_json(summary.to_json()) == summary


def test_a_preview_is_never_markup():
    frame = pd.DataFrame({"a|b": ["[x](y)\n<b>"]})
    assert encode(frame).summary().markdown().splitlines() == [
        r"| a\|b |",
        "| --- |",
        r"| \[x\]\(y\) \<b\> |",
    ]
    assert encode("```\n# x").summary().markdown() == "````\n```\n# x\n````"
