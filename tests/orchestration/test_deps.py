"""`deps=`, idempotent writes, watermarks and `outputs=` in Dagster's runs."""

from dataclasses import dataclass

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import (
    Approval,
    Context,
    Idempotent,
    Map,
    Parallel,
    Plan,
    PlanError,
    Route,
    Step,
    from_last_run,
)
from lazy_dagster.runtime import approve
from tests.orchestration.support import D1, D2, D3, JANUARY, asset_key


def one() -> int:
    return 1


def report(site, version, partition=None, kind=dg.AssetMaterialization):
    tags = {"dagster/data_version": version} if version else None
    site.instance.report_runless_asset_event(kind("table", partition=partition, tags=tags))


def outcomes(ran):
    assert ran.success, ran.error
    return [ran.made["p/one", day].metadata["outcome"].value for day in ran.days("p/one")]


def test_a_step_runs_after_an_asset_that_returns_nothing(site):
    order = []

    @dg.asset
    def table() -> None:
        order.append("table")

    def after() -> int:
        order.append("after")
        return 1

    site.load(Plan("p", Step(after, deps=[table])), days=None, beside=dg.Definitions([table]))
    assert site.run().success
    assert (order, site.parents("p/after")) == (["table", "after"], {"table"})


@pytest.mark.parametrize("kind", [dg.AssetMaterialization, dg.AssetObservation])
def test_each_partitions_version_is_an_input(site, kind):
    table = dg.AssetSpec("table", partitions_def=JANUARY)
    site.load(Plan("p", Step(one, deps=[table])), beside=dg.Definitions([table]))
    report(site, "a", D1, kind), report(site, "a", D2, kind)
    assert outcomes(site.run(D1, D3)) == ["ran"] * 3
    report(site, "a", D1, kind), report(site, "b", D2, kind)
    assert outcomes(site.run(D1, D3, mode="resume")) == ["kept", "ran", "kept"]
    assert site.plan.run(D2, registry=site.registry, mode="resume").nodes["one"].state == "kept"


def test_a_day_depends_on_its_hours(one_site):
    hours = dg.HourlyPartitionsDefinition(f"{D1}-00:00", end_date=f"{D3}-00:00")
    table = dg.AssetSpec("table", partitions_def=hours)
    one_site.load(Plan("p", Step(one, deps=["table"])), beside=dg.Definitions([table])).run(D1, D2)
    report(one_site, None, f"{D2}-07:00")
    assert outcomes(one_site.run(D1, D2, mode="resume")) == ["kept", "ran"]


def test_a_resume_goes_through_although_an_external_asset_has_moved_on(site):
    def after(ok: int) -> int:
        return ok

    site.load(Plan("p", Step(one, deps=["table"]), Approval("ok"), after))
    report(site, "a")
    site.run(D1)
    approve(site.registry, site.pending()[0].id, by="a tester")
    report(site, "b")
    (ran,) = site.resume()
    assert ran.success, ran.error
    assert (ran.days("p/one"), ran.days("p/after")) == ([], [D1])


def test_dagster_sees_that_a_write_has_written_other_data(site, tmp_path):
    source = tmp_path / "rows"

    def rows() -> str:
        return source.read_text()

    def load(rows: str) -> None: ...

    @dg.asset(deps=[["p", "load"]], code_version="1")
    def mart() -> None: ...

    plan = Plan("p", rows, Step(load, effect=Idempotent()))
    site.load(plan, days=None, beside=dg.Definitions([mart]))
    source.write_text("a")
    assert site.run().success
    site.run(select=["p/rows", "p/load"])
    assert site.unsynced([]) == {}
    source.write_text("b")
    site.run(select=["p/rows", "p/load"])
    assert list(site.unsynced([])) == [("mart", None)]


def test_a_watermark_moves_through_a_range(site):
    def extract(since: int) -> list[int]:
        return [since + 1, since + 2]

    def mark(extract: list[int]) -> int:
        return max(extract)

    site.load(Plan("p", Step(extract, inputs={"since": from_last_run("mark", 0)}), mark))
    assert site.run(D1, D3).success
    assert site.registry.load("p/extract", D3) == [5, 6]
    assert site.unsynced([D1, D2, D3]) == {}


@dataclass
class Split:
    train: pd.DataFrame
    day: str


def split(ctx: Context) -> Split:
    return Split(pd.DataFrame({"x": [1, 2]}), ctx.key)


def size(record: Split, train: pd.DataFrame) -> int:
    return len(record.train) + len(train)


def test_the_fields_of_a_record_are_assets(site):
    outputs = {"train": {"checks": [has_rows], "asset": {"kinds": ["pandas"]}}, "day": {}}
    ran = site.load(Plan("p", Step(split, outputs=outputs), size)).run(D1, D2)
    assert ran.made["p/train", D2].metadata["dagster/row_count"].value == 2
    assert ran.checks["p/train", "has_rows", D1].passed
    assert (site.registry.load("p/day", D2), site.registry.load("p/size", D2)) == (D2, 4)
    assert site.parents("p/size") == {"p/split", "p/train"}
    assert site.graph.get(asset_key("p/train")).kinds == {"pandas"}
    assert site.run(D1, select=["p/train"]).days("p/train") == [D1]


def has_rows(train: pd.DataFrame) -> bool:
    return len(train) > 0


def test_a_step_with_outputs_still_gives_its_record(site):
    def yes() -> bool:
        return True

    def counts() -> dict[str, int]:
        return {"items": 3}

    both = Parallel(Step(counts, outputs=["items"]), one, name="both")
    either = Route(
        yes, {True: Step(split, outputs=["day"])}, default=Step(one, "no"), name="either"
    )
    plan = Plan("p", both, either)
    assert site.load(plan).run(D1).days("p/day") == [D1]
    result = plan.run(D2, registry=site.registry)
    assert result["both"] == {"counts": {"items": 3}, "one": 1}
    assert (result["items"], result.value.day) == (3, D2)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Step(split, outputs=["test"]), "with no field 'test'"),
        (Step(one, outputs=["part"]), "with no field 'part'"),
        (Map(Step(split, outputs=["day"]), over=[1]), "Remove outputs="),
    ],
)
def test_bad_outputs_are_refused(node, message):
    with pytest.raises(PlanError, match=message):
        Plan("p", node)
