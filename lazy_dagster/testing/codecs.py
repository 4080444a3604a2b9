"""The conformance test for a codec that a user registers."""

import dataclasses
import io
from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import combinations
from pathlib import Path, PurePath
from typing import IO, Any

from lazy_dagster.codecs import Stored, decode, encode

_COMPARED_BY_REPR = (float, complex, Decimal, PurePath)


@dataclasses.dataclass
class _Blob:
    data: bytes
    path: None = None

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.data)


def _store(value: Any, as_: Any) -> tuple[Stored, str]:
    encoded = encode(value, as_)
    blobs = []
    for part in encoded.parts:
        part.write(sink := io.BytesIO())
        blobs.append(_Blob(sink.getvalue()))
    return Stored(encoded.manifest, blobs), encoded.hash


def check_codec(*samples: Any, same: Callable[[Any, Any], bool] | None = None) -> None:
    """Raise `AssertionError` unless the codec of these values can be trusted with them.

    Each sample must come back identical, alone and inside a container, as a new object and with
    the hash it had; and samples that differ must have different hashes. Values are compared
    attribute by attribute, or by `same` if given. Pass the awkward ones: empty, NaN, non-ASCII.
    """
    if not samples:
        raise AssertionError("check_codec needs at least one sample value")

    def differ(left: Any, right: Any) -> str | None:
        if same is not None and type(left) is type(right):
            return None if same(left, right) else "same() is false"
        try:
            assert_identical(left, right)
        except AssertionError as error:
            return str(error)
        return None

    hashes = []
    for at, sample in enumerate(samples):
        cls = type(sample)
        stored, first = _store(sample, cls)
        back = decode(stored, cls)
        nested = decode(_store([sample], list[cls])[0], list[cls])[0]  # type: ignore[valid-type]
        if difference := differ(back, sample) or differ(nested, sample):
            raise AssertionError(f"sample {at} does not come back as it went in: {difference}")
        if {_store(sample, cls)[1], _store(back, cls)[1]} != {first}:
            raise AssertionError(f"sample {at} has no steady hash: dump must be deterministic")
        if back is sample and getattr(cls, "__hash__", None) in (None, object.__hash__):
            raise AssertionError(f"sample {at} is shared: load must build a new object")
        hashes.append(first)
    for (i, left), (j, right) in combinations(enumerate(samples), 2):
        if hashes[i] == hashes[j] and differ(left, right):
            raise AssertionError(f"samples {i} and {j} differ but have one hash")


def assert_identical(left: Any, right: Any, at: str = "value") -> None:
    """Raise `AssertionError` unless two values agree in type and content, all the way down.

    Stricter than `==`: 1 is not 1.0, `Decimal("1.0")` is not `Decimal("1")`, and NaN is NaN.
    """
    if type(left) is not type(right):
        raise AssertionError(f"{at} is a {type(left).__name__}, not a {type(right).__name__}")
    library = type(left).__module__.partition(".")[0]
    if type(left).__name__.lower().endswith("dtype"):
        _require(left == right, at, left, right)
    elif library == "pandas" and hasattr(left, "ndim"):
        _assert_pandas(left, right, at)
    elif library == "numpy":
        assert_identical([str(left.dtype), left.shape], [str(right.dtype), right.shape], at)
        assert_identical(left.tolist(), right.tolist(), at)
    elif library == "pyarrow":
        same_schema = left.schema.equals(right.schema, check_metadata=True)
        _require(same_schema, at, left.schema, right.schema)
        same_rows = left.equals(right) or repr(left.to_pydict()) == repr(right.to_pydict())
        _require(same_rows, at, left, right)
    elif library == "polars":
        kinds = [
            getattr(side, "schema", None) or (side.name, side.dtype) if side.shape[-1] else ()
            for side in (left, right)
        ]
        _require(kinds[0] == kinds[1] and left.equals(right), at, left, right)
    elif isinstance(left, Mapping):
        assert_identical(list(left), list(right), f"the keys of {at}")
        for key, ours, theirs in zip(left, left.values(), right.values(), strict=True):
            assert_identical(ours, theirs, f"{at}[{key!r}]")
    elif isinstance(left, list | tuple | deque):
        _require(len(left) == len(right), f"the length of {at}", len(left), len(right))
        for place, (ours, theirs) in enumerate(zip(left, right, strict=True)):
            assert_identical(ours, theirs, f"{at}[{place}]")
    elif isinstance(left, set | frozenset):
        assert_identical(sorted(left, key=repr), sorted(right, key=repr), at)
    elif isinstance(left, Path):
        assert_identical((left.name, left.read_bytes()), (right.name, right.read_bytes()), at)
    elif isinstance(left, _COMPARED_BY_REPR) or library in ("datetime", "pandas"):
        _require(repr(left) == repr(right), at, left, right)
    elif left is not right and (state := _state(left)):
        assert_identical(state, _state(right), at)
    else:
        _require(bool(left == right), at, left, right)


def _require(holds: bool, at: str, left: Any, right: Any) -> None:
    if not holds:
        raise AssertionError(f"{at} is {left!r:.300}, not {right!r:.300}")


def _state(value: Any) -> dict[str, Any]:
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    names = {*getattr(value, "__dict__", ()), *slots} - {"__dict__", "__weakref__", "_hash"}
    return {name: getattr(value, name, None) for name in sorted(names)}


def _assert_pandas(left: Any, right: Any, at: str) -> None:
    import pandas as pd

    if isinstance(left, pd.DataFrame | pd.Series):
        assert_identical(left.index, right.index, f"{at}.index")
        assert_identical(left.attrs, right.attrs, f"{at}.attrs")
        _require(left.flags == right.flags, f"{at}.flags", left.flags, right.flags)
    if isinstance(left, pd.DataFrame):
        assert_identical(left.columns, right.columns, f"{at}.columns")
        for (label, ours), (_, theirs) in zip(left.items(), right.items(), strict=True):
            _assert_values(ours, theirs, f"{at}[{label!r}]")
    elif isinstance(left, pd.MultiIndex):
        sides = [(list(side.levels), [c.tolist() for c in side.codes]) for side in (left, right)]
        assert_identical(*sides, at=at)  # type: ignore[misc, arg-type]
    else:
        names = ["name"] if isinstance(left, pd.Series) else ["name", "freq"]
        traits = [[getattr(side, name, None) for name in names] for side in (left, right)]
        assert_identical(traits[0], traits[1], f"the name or frequency of {at}")
        _assert_values(left, right, at)


def _assert_values(left: Any, right: Any, at: str) -> None:
    _require(left.dtype == right.dtype, f"{at}.dtype", left.dtype, right.dtype)
    if left.dtype.name == "category":
        assert_identical(left.dtype.categories, right.dtype.categories, f"the categories of {at}")
    assert_identical(left.tolist(), right.tolist(), at)
