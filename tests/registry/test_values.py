import pickle
from dataclasses import replace
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import CorruptArtifact, MissingArtifact, MissingHead
from tests.registry.support import files, flip, overwrite, table


class Fixing(BaseModel):
    day: date
    rate: float


def stream(*values):
    return table(*values).to_reader()


@pytest.mark.parametrize(
    "value",
    [None, 0, "é", b"\xff" * 50_000, "long " * 20_000, {"a": [1.5]}],
    ids=lambda v: type(v).__name__,
)
def test_a_value_comes_back_by_ref_by_hash_and_in_another_registry_object(registry, value):
    ref = registry.put(value)
    other = pickle.loads(pickle.dumps(registry))
    assert registry.get(ref) == other.get(ref.hash) == other.get(other.ref(ref.hash)) == value


def test_the_reader_names_the_type(registry):
    fixing = Fixing(day=date(2015, 1, 15), rate=1.028)
    assert registry.get(registry.put(fixing, Fixing), Fixing) == fixing


def test_each_get_is_an_independent_copy(registry):
    ref = registry.put(pd.DataFrame({"x": [1, 2]}))
    first = registry.get(ref)
    first.loc[0, "x"] = 9
    assert registry.get(ref)["x"].tolist() == [1, 2]


def test_columns_and_rows_are_selected_on_read(registry):
    registry.publish("t", table(a=[1, 2, 3], b=["x", "y", "z"]))
    assert registry.load("t", columns=["b"], where=[("a", ">", 1)]).to_pydict() == {"b": ["y", "z"]}


def test_one_table_is_one_file_however_it_arrives(registry):
    whole = registry.put(table(1, 2, 3))
    assert registry.put(pa.concat_tables([table(1), table(2, 3)])) == whole
    registry.put({"inside": table(1, 2, 3)})
    assert len(files(registry)) == 1


def test_putting_a_stored_table_again_writes_nothing(registry, hook):
    registry.put(table(1))
    hook((points := []).append)
    registry.put(table(1))
    assert [point for point in points if point.startswith("blob")] == []


def test_a_stream_is_hashed_as_it_is_written(registry):
    ref = registry.put(stream(*range(100_000)))
    assert registry.get(ref, pa.Table).equals(table(*range(100_000)))


def test_a_small_value_takes_no_file_and_no_query_to_read(registry, monkeypatch):
    registry.publish("small", {"a": 1})
    ref = registry.head("small").ref
    assert files(registry) == []
    monkeypatch.setattr(registry.catalog, "rows", None)
    assert registry.get(ref) == {"a": 1}


def test_a_staged_value_can_be_read_but_is_not_recorded(registry):
    staged = registry.stage(table(1))
    assert registry.get(staged.ref).equals(table(1))
    assert registry.summary(staged.ref).rows == 1
    with pytest.raises(MissingArtifact, match=staged.ref.hash):
        registry.ref(staged.ref.hash)


def test_a_nested_reference_counts_by_its_hash_and_not_by_its_size_on_disk(registry):
    ref = registry.put(table(1))
    assert registry.put([ref]) == registry.put([replace(ref, size=ref.size + 1)])


def test_a_value_cannot_hold_a_reference_to_nothing(registry):
    with pytest.raises(MissingArtifact, match="f" * 64):
        registry.publish("dangling", [ArtifactRef("f" * 64)])
    assert registry.names() == []


DAMAGE = {
    "flipped": flip,
    "flipped in the footer": lambda data: flip(data, len(data) - 30),
    "cut short": lambda data: data[:-9],
    "emptied": lambda data: b"",
    "deleted": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("value", [table(*range(999)), "text " * 9999], ids=["table", "text"])
def test_a_damaged_blob_is_named_and_putting_the_value_again_repairs_it(registry, value, damage):
    head = registry.publish("fx/rates", value, partition="d")
    [file] = files(registry)
    if DAMAGE[damage]:
        overwrite(registry, file, DAMAGE[damage])
    else:
        registry.blobs.delete(file)

    with pytest.raises(CorruptArtifact, match=f"{head.hash}.*{file}"):
        registry.load("fx/rates", "d")
    [problem] = registry.verify()
    assert (problem.hash, problem.heads) == (head.hash, ("fx/rates [d]",))

    assert registry.put(value) == head.ref
    assert registry.load("fx/rates", "d") == value
    assert registry.verify() == []


def test_damage_is_named_when_only_some_columns_are_read(registry):
    # Values that pack badly, so that the middle of the file is data and not its footer.
    ref = registry.put(table(*(n**3 % 1_000_003 for n in range(9999))))
    overwrite(registry, files(registry)[0], flip)
    with pytest.raises(CorruptArtifact, match=ref.hash):
        registry.get(ref, columns=["x"])


def test_a_staged_repair_can_be_checked_before_it_is_committed(registry):
    registry.put(table(1))
    overwrite(registry, files(registry)[0], flip)
    staged = registry.stage(table(1))
    registry.stage(table(1))
    assert registry.get(staged.ref) == table(1)


def test_one_repair_mends_every_value_that_shares_the_file(registry):
    holder = registry.put({"inside": table(1)})
    registry.blobs.delete(files(registry)[0])
    registry.put(table(1))
    assert registry.get(holder) == {"inside": table(1)}


def test_a_damaged_catalog_entry_is_named_and_repaired(registry):
    head = registry.publish("amount", 1000)
    with registry.catalog.write() as tx:
        [(stored,)] = tx.rows("SELECT manifest FROM artifacts")
        tx.execute("UPDATE artifacts SET manifest = ?", (flip(bytes(stored)),))
    with pytest.raises(CorruptArtifact, match=head.hash):
        registry.load("amount")
    registry.put(1000)
    assert registry.load("amount") == 1000


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_window_has_the_declared_shape_whatever_its_length(registry, count):
    keys = [f"d{n}" for n in reversed(range(count))]
    numbers = {key: registry.put(int(key[1])) for key in keys}
    tables = {key: registry.put(pd.DataFrame({"x": [int(key[1])]})) for key in keys}
    values = [int(key[1]) for key in keys]

    assert registry.gather(numbers, list[int]) == values
    assert registry.gather(numbers, dict[str, int]) == dict(zip(keys, values, strict=True))
    assert registry.gather(tables, dict[str, ArtifactRef[pd.DataFrame]]) == tables
    frame = registry.gather(tables, pd.DataFrame)
    assert frame["partition"].tolist() == keys
    assert list(frame.get("x", [])) == values
    assert registry.gather(tables, pa.Table)["partition"].to_pylist() == keys


def test_a_year_long_window_has_every_day_and_names_those_missing(registry):
    days = [str(day.date()) for day in pd.date_range("2015-01-01", periods=365)]
    staged = [registry.stage(table(number % 7)) for number in range(7)]
    with registry.catalog.write() as tx:
        for number, day in enumerate(days):
            registry.commit(tx, staged[number % 7], "rates", day)

    year = registry.load_many("rates", days, as_=pa.Table)
    assert year.to_pydict() == {"partition": days, "x": [n % 7 for n in range(365)]}
    with pytest.raises(MissingHead, match="'2014-12-31', '2016-01-01'"):
        registry.load_many("rates", ["2014-12-31", *days, "2016-01-01"])
    assert list(registry.load_many("rates", ["no", days[0]], allow_missing=True)) == days[:1]


def test_a_window_refuses_a_type_that_holds_one_value(registry):
    with pytest.raises(TypeError, match=r"dict\[str, T\]"):
        registry.gather({"a": registry.put(1)}, int)
