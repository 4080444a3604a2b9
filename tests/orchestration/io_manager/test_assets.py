import datetime as dt
from decimal import Decimal

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.orchestration.io_manager import RegistryIOManager
from lazy_dagster.registry import generate_key
from tests.orchestration.io_manager.support import DAILY, events, fails, versions

RATES = pd.DataFrame(
    {
        "currency": pd.Categorical(["USD", "CHF", "JPY"], ["JPY", "USD", "CHF"]),
        "rate": [1.17, 1.03, 136.5],
        "on": [dt.date(2015, 1, day) for day in (14, 15, 16)],
    },
    pd.date_range("2015-01-14", periods=3, tz="Europe/Zurich", name="at"),
)


class Quote(BaseModel):
    rate: Decimal


@dg.asset(key_prefix="fx", code_version="7")
def rates() -> pd.DataFrame:
    return RATES


def reader(annotation, seen, key=("fx", "rates"), **metadata):
    def read(value) -> None:
        seen.append(value)

    if annotation:
        read.__annotations__["value"] = annotation
    return dg.asset(read, ins={"value": dg.AssetIn(list(key), metadata=metadata)})


def test_a_frame_comes_back_exactly_and_is_a_view_in_sql(run, registry):
    seen = []
    read = reader(pd.DataFrame, seen)
    run(rates, read, select=[rates, read])
    run(rates, read)
    for frame in seen:
        pd.testing.assert_frame_equal(frame, RATES)
    assert len(seen) == 2
    assert registry.sql("select max(rate) from fx.rates").fetchall() == [(136.5,)]


def test_the_annotation_chooses_what_the_reader_gets(run, registry):
    run(rates)
    for kind in (pl.DataFrame, pl.LazyFrame, pa.Table, ArtifactRef):
        seen = []
        run(rates, reader(kind, seen))
        assert type(seen[0]) is kind
    assert seen == [registry.head("fx/rates").ref]


def test_input_metadata_chooses_columns_and_rows(run):
    seen = []
    run(rates)
    where = [("rate", "<", 2), ("on", ">", "2015-01-14"), ("at", "in", ["2015-01-15T00:00+01"])]
    run(rates, reader(pd.DataFrame, seen, columns=["rate"], where=where))
    assert seen[0].to_dict("list") == {"rate": [1.03]}
    with fails("fx/rates", "no column 'rat'"):
        run(rates, reader(pd.DataFrame, seen, columns=["rat"]))


def test_a_model_comes_back_as_itself_or_not_at_all(run):
    @dg.asset
    def quote():
        return Quote(rate=Decimal("1.20"))

    seen = []
    run(quote)
    run(quote, reader(Quote, seen, ["quote"]))
    assert seen == [Quote(rate=Decimal("1.20"))]
    with fails("quote", "annotate the parameter"):
        run(quote, reader(None, seen, ["quote"]))


def test_a_value_with_no_codec_fails_and_publishes_nothing(run, registry):
    @dg.asset
    def odd() -> pd.DataFrame:
        return pd.DataFrame({"fn": [len]})

    with fails("odd", "'fn'"):
        run(odd)
    assert registry.names() == []


def test_the_data_version_is_the_content_hash(run, registry):
    first, second = run(rates), run(rates)
    head = registry.head("fx/rates")
    assert versions(first, "fx/rates") == versions(second, "fx/rates") == {None: head.hash}
    assert head.revision == 1
    assert events(first, "fx/rates")[0].metadata["dagster/row_count"].value == 3


def test_an_assets_own_version_and_metadata_win(run):
    @dg.asset
    def pinned():
        return dg.Output([1], data_version=dg.DataVersion("mine"), metadata={"preview": "mine"})

    result = run(pinned)
    assert versions(result, "pinned") == {None: "mine"}
    assert events(result, "pinned")[0].metadata["preview"].value == "mine"


def test_an_asset_that_returns_nothing_changes_version_with_each_run(run):
    @dg.asset
    def elsewhere():
        pass

    assert versions(run(elsewhere), "elsewhere") != versions(run(elsewhere), "elsewhere")


def test_provenance_leads_back_to_the_inputs(run, registry):
    @dg.asset(ins={"rates": dg.AssetIn(["fx", "rates"])}, code_version="2")
    def top(rates: pd.DataFrame) -> float:
        return float(rates.rate.max())

    result = run(rates, top, select=[rates, top])
    made = registry.head("top").provenance
    assert (made.run_id, made.step, made.code, made.plan) == (result.run_id, "top", "2", None)
    assert [edge.source.name for edge in registry.lineage("top")] == ["fx/rates"]


def test_a_missing_upstream_is_named(run):
    with fails("'fx/rates' has no current value", "Materialise it first"):
        run(rates, reader(pd.DataFrame, []))


def test_values_load_outside_a_run(run, resources):
    @dg.asset(partitions_def=DAILY)
    def counts() -> dict[str, int]:
        return {"rows": 3}

    run(rates)
    run(counts, key="2015-01-02")
    defs = dg.Definitions(assets=[rates, counts], resources=resources)
    pd.testing.assert_frame_equal(defs.load_asset_value(["fx", "rates"]), RATES)
    assert defs.load_asset_value("counts", partition_key="2015-01-02") == {"rows": 3}


def test_it_works_on_contexts_built_by_hand(registry):
    manager = RegistryIOManager(location=registry.location).create_io_manager(None)
    manager.handle_output(dg.build_output_context(asset_key="a"), {1, 2})
    assert manager.load_input(dg.build_input_context(asset_key="a")) == {1, 2}


def test_an_encrypted_registry_shows_no_content_in_the_log(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_KEY", generate_key())
    manager = RegistryIOManager(location=str(tmp_path / "sealed"))
    result = dg.materialize([rates], resources={"io_manager": manager})
    assert "CHF" not in repr(result.all_events)
