import dataclasses
import datetime as dt
import enum
import threading
from decimal import Decimal
from typing import Annotated, Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import numpy as np
import pandas as pd
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, SecretStr

from lazy_dagster.codecs import ArtifactRef, CodecError, decode, encode, plain_json, unsupported
from lazy_dagster.testing.codecs import assert_identical
from tests.codecs.support import round_trip, store

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda francs: francs * 100)]


class Urgency(enum.Enum):
    HIGH = 1


class Payment(BaseModel):
    amount: Cents = Field(alias="Amount")
    fee: Decimal = Decimal("0.10")
    rate: float = float("nan")


class Refund(Payment):
    reason: str = "late"


class Batch(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="allow", frozen=True)
    payments: list[Payment | Refund] = []
    rates: pd.DataFrame | None = None
    source: ArtifactRef[pd.DataFrame] | None = None
    earlier: "Batch | None" = None
    notes: Any = None
    account: str = Field("", repr=False)
    _seen: set[int] = PrivateAttr(default_factory=set)


class Box(BaseModel, Generic[T]):
    item: T


class Flat(BaseModel, use_enum_values=True):
    urgency: Urgency


@dataclasses.dataclass(frozen=True, slots=True)
class Pair(Generic[T]):
    left: T
    right: list[T]


@dataclasses.dataclass
class Scaled:
    size: int

    def __post_init__(self):
        self.size *= 2
        self.original = self.size // 2


class Point(NamedTuple):
    urgency: Urgency
    weights: np.ndarray


class Result(TypedDict):
    payment: Payment
    rates: NotRequired[pd.DataFrame]


def payment():
    return Payment(Amount=2)


def batch():
    value = Batch(
        payments=[payment(), Refund(Amount=1)],
        rates=pd.DataFrame({"chf": [1.2]}),
        source=ArtifactRef("0" * 64),
        earlier=Batch(),
        notes={1: (2, {3})},
        account="CH93-0076",
        undeclared=dt.date(2015, 1, 15),
    )
    value._seen.add(4711)
    return value


@pytest.mark.parametrize(
    ("value", "as_"),
    [
        (payment(), Payment),
        (batch(), Batch),
        (Box[Payment](item=payment()), Box[Payment]),
        (Flat(urgency=Urgency.HIGH), Flat),
        (pydantic.RootModel[list[Cents]]([1]), pydantic.RootModel[list[Cents]]),
        (Pair(payment(), [payment()]), Pair[Payment]),
        (Scaled(2), Scaled),
        (Point(Urgency.HIGH, np.ones(2)), Point),
        ({"payment": payment(), "rates": pd.DataFrame({"a": [1]})}, Result),
        ({"a": Refund(Amount=1)}, dict[str, Payment | Refund | None]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_record_comes_back_as_itself_with_no_validator_run_again(value, as_):
    assert unsupported(as_) is None
    round_trip(value, as_)


def test_a_time_parsed_by_pydantic_keeps_its_offset():
    box = Box[dt.datetime](item="2015-01-15T10:30:00+01:00")
    assert decode(store(box), type(box)).item.isoformat() == "2015-01-15T10:30:00+01:00"


def test_with_no_declared_type_a_model_is_plain_data():
    stored = store([Refund(Amount=1, rate=1)])
    assert decode(stored) == [{"amount": 100, "fee": Decimal("0.10"), "rate": 1, "reason": "late"}]
    assert decode(stored, list[Refund]) == [Refund(Amount=1, rate=1)]
    assert '"fee":"0.10"' in plain_json(stored.manifest)


def test_a_reader_of_the_base_class_gets_the_subclass():
    assert_identical(decode(store(Refund(Amount=1), Refund), Payment), Refund(Amount=1))


def test_plain_data_read_as_a_model_is_validated():
    assert decode(store({"amount": 2}), Payment).amount == 200
    with pytest.raises(CodecError, match=r"amount: .* cannot be read as Payment"):
        decode(store({"amount": "two"}), Payment)


def test_a_model_that_gained_a_field_reads_old_values_unchanged():
    stored = store(payment())
    grown = pydantic.create_model("Payment", amount=Cents, memo=(str, "none"))
    assert decode(stored, grown | None).model_dump() == {"amount": 200, "memo": "none"}
    with pytest.raises(CodecError, match="memo: the stored Payment has no such field"):
        decode(stored, pydantic.create_model("Payment", memo=str))


def test_another_model_may_read_a_value_but_not_convert_it_twice():
    stored = store(payment())
    assert decode(stored, pydantic.create_model("Total", amount=float)).amount == 200
    with pytest.raises(CodecError, match=r"amount: .* a validator would change it again"):
        decode(stored, pydantic.create_model("Renamed", amount=Cents))


def changed(value, **fields):
    for name, item in fields.items():
        setattr(value, name, item)
    return value


@pytest.mark.parametrize(
    ("value", "as_", "message"),
    [
        ({"amount": 1}, Payment, "expected Payment, got dict"),
        (changed(payment(), fee=0.1), Payment, "fee: expected Decimal, got float"),
        (Payment.model_construct(), Payment, "amount: is not set"),
        (Box[Payment](item=Refund(Amount=1)), Any, r"item: .* declare Payment \| Refund"),
        (Batch(notes=[payment()]), Batch, r"notes\[0\]: a Payment would come back as plain data"),
        (changed(Batch(), _seen=threading.Lock()), Batch, "_seen: expected set"),
        (Batch(rates=pd.DataFrame({"x": [print]})), Batch, "rates column 'x'"),
        ({}, Result, r"\['payment'\]: Result requires this key"),
        (payment(), pydantic.create_model("Payment") | Payment, "two classes"),
    ],
)
def test_a_record_that_would_change_is_refused_by_field(value, as_, message):
    with pytest.raises(CodecError, match=message):
        encode(value, as_)


@pytest.mark.parametrize(
    "value",
    [
        SecretStr("hunter2"),
        {"login": [pydantic.SecretBytes(b"hunter2")]},
        Box[SecretStr](item="hunter2"),
        Box[pydantic.Secret[str] | None](item="hunter2"),
        Batch(token=SecretStr("hunter2")),
        pd.DataFrame({"token": [SecretStr("hunter2")]}),
    ],
)
def test_a_secret_is_never_stored(value):
    with pytest.raises(CodecError, match="never stored") as refusal:
        encode(value)
    assert "hunter2" not in str(refusal.value)


def test_fields_with_no_codec_are_named_before_any_value():
    assert unsupported(list[Box[SecretStr]]).startswith("[*].item: SecretStr is a secret")
    assert unsupported(Pair[threading.Thread]).startswith("left: Thread has no codec")


def test_stored_text_never_chooses_an_import():
    with pytest.raises(CodecError, match="ImportString"):
        decode(store({"item": "this"}), Box[pydantic.ImportString])


def test_private_and_unprinted_fields_are_not_previewed():
    encoded = encode(batch())
    shown = encoded.summary().text() + plain_json(encoded.manifest)
    assert "<table of 1 rows>" in shown
    assert "CH93" not in shown
    assert "4711" not in shown


def test_a_model_that_gained_a_private_attribute_gets_its_default():
    old = pydantic.create_model("Batch")
    assert decode(store(old()), Batch)._seen == set()


def test_state_that_a_model_does_not_declare_is_refused():
    value = payment()
    value.__dict__["approved"] = True
    with pytest.raises(CodecError, match="approved: is not a field"):
        encode(value)
