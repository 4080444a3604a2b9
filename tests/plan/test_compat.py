import enum
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    Protocol,
    TypedDict,
    TypeVar,
)

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.compat import accepts, type_name

T = TypeVar("T")
Iban = NewType("Iban", str)
Rates = TypeAliasType("Rates", dict[str, float])
Many = TypeAliasType("Many", list[T], type_params=(T,))


class Payment(BaseModel):
    amount: int


class Refund(Payment):
    pass


class Page(BaseModel, Generic[T]):
    items: list[T]


class Side(enum.StrEnum):
    BUY = "buy"


class Point(NamedTuple):
    x: int
    y: int


class Names(list[str]):
    pass


class Quote(TypedDict):
    bid: float


class FullQuote(TypedDict):
    bid: int
    ask: float


class MaybeQuote(TypedDict):
    bid: NotRequired[float]


class TextQuote(TypedDict):
    bid: str


class Tree(TypedDict):
    children: list["Tree"]


class Bush(TypedDict):
    children: list["Bush"]


class Dated(Protocol):
    def isoformat(self) -> str: ...


ONE_WAY = [
    (Payment, Refund),
    (date, datetime),
    (float, int),
    (object, int),
    (int | None, int),
    (Optional[int], None),  # noqa: UP045
    (int | str | None, int | str),
    (str, Literal["a", "b"]),
    (Literal["a", "b"], Literal["a"]),
    (Literal["a"] | int, Literal["a", 1]),
    (str, Side),
    (Side, Literal[Side.BUY]),
    (list[Payment], list[Refund]),
    (Sequence[float], list[int]),
    (Sequence[int], tuple[int, ...]),
    (Sequence[int | str], tuple[int, str]),
    (tuple[int, ...], tuple[int, int]),
    (tuple[int, int], Point),
    (Iterable[str], dict[str, int]),
    (Mapping[str, float], dict[str, int]),
    (Mapping[str, int], Counter[str]),
    (Sequence[str], Names),
    (dict, Quote),
    (Mapping[str, float], FullQuote),
    (Quote, FullQuote),
    (MaybeQuote, Quote),
    (Page[Payment], Page[Refund]),
    (Many[float], list[int]),
    (Dated, date),
]
BOTH_WAYS = [
    (Any, Payment),
    (T, int),
    (None, type(None)),
    (Annotated[int, "cents"], int),
    (Iban, str),
    (Rates, dict[str, float]),
    (list, list[int]),
    (Literal[True, False], bool),
    (Tree, Bush),
    (Page, Page[int]),
    (pd.DataFrame, pa.Table),
    (list[pd.DataFrame | None], list[pa.Table | None]),
    (ArtifactRef[int], ArtifactRef[pd.DataFrame]),
]
NEITHER_WAY = [
    (int, str),
    (int, None),
    (Literal[1], Literal[True]),
    (list[int], list[str]),
    (list[int], set[int]),
    (Sequence[int], str),
    (Sequence[int], Names),
    (Sequence[int], tuple[int, str]),
    (tuple[int, int], tuple[int, int, int]),
    (tuple[int, str], Point),
    (dict[str, int], Quote),
    (Quote, TextQuote),
    (Payment, dict[str, int]),
    (Page[int], Page[str]),
    (Dated, int),
    (pd.DataFrame, list[int]),
    (ArtifactRef[int], int),
]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(*pair, (True, False)) for pair in ONE_WAY]
    + [(*pair, (True, True)) for pair in BOTH_WAYS]
    + [(*pair, (False, False)) for pair in NEITHER_WAY],
    ids=type_name,
)
def test_which_way_a_value_may_flow(a, b, expected):
    assert (accepts(a, b), accepts(b, a)) == expected


TYPES = st.recursive(
    st.sampled_from([int, float, str, Payment, Refund, Quote, FullQuote, Literal["a"], Point]),
    lambda inner: (
        inner.map(lambda t: list[t])
        | inner.map(lambda t: Sequence[t])
        | inner.map(lambda t: dict[str, t])
        | st.tuples(inner, inner).map(lambda pair: pair[0] | pair[1])
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None)
@given(TYPES, TYPES)
def test_unions_and_lists_keep_the_verdict_of_their_members(a, b):
    assert accepts(a | b, a)
    assert accepts(a, a | b) == accepts(a, b) == accepts(list[a], list[b])


@pytest.mark.parametrize(
    ("annotation", "name"),
    [
        (dict[str, list[pd.DataFrame]], "dict[str, list[DataFrame]]"),
        (Optional[Payment], "Payment | None"),  # noqa: UP045
        (Literal["a", 1], "Literal['a', 1]"),
        (Annotated[tuple[int, ...], "x"], "tuple[int, ...]"),
        (ArtifactRef[Any], "ArtifactRef[Any]"),
        (Page[int], "Page[int]"),
        (Iban, "Iban"),
    ],
)
def test_types_are_named_as_written(annotation, name):
    assert type_name(annotation) == name
