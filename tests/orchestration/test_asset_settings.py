"""What a step says about its asset and its op, and what it can ask of its run."""

import json
import sys
from datetime import timedelta

import dagster as dg
import pytest

from lazy_dagster import (
    AssetOptions,
    AtMostOnce,
    Context,
    Map,
    Plan,
    PlanError,
    PlanPaused,
    Registry,
    Route,
    Step,
    build_definitions,
    from_artifact,
    from_asset,
)
from lazy_dagster.registry import generate_key
from tests.orchestration.support import D1, D2, D3, JANUARY, asset_key

K8S = "dagster-k8s/config"
BIG = {"container_config": {"resources": {"limits": {"memory": "16Gi"}}}}


def one() -> int:
    return 1


def use(value: int) -> int:
    return value


def tags_by_op(site):
    node = site.graph.get(asset_key("p/one")).assets_def.node_def
    return {op.name: dict(op.tags) for op in node.iterate_op_defs()}


@pytest.mark.parametrize("setting", ["tags", "op_tags"])
@pytest.mark.parametrize("value", [BIG, json.dumps(BIG)])
def test_a_tag_that_no_asset_can_carry_goes_to_the_op(site, setting, value):
    site.load(Plan("p", Step(one, **{setting: {K8S: value, "team": "fx"}})))
    (tags,) = tags_by_op(site).values()
    assert json.loads(tags[K8S]) == BIG
    on_asset = site.graph.get(asset_key("p/one")).tags
    assert K8S not in on_asset
    assert ("team" in on_asset) is (setting == "tags")


def test_steps_of_one_op_cannot_disagree_about_a_tag(one_site):
    inner = Map(Step(use, op_tags={"size": "large"}), over=[1])
    plan = Plan("p", Step(one, op_tags={"size": "small"}), inner)
    with pytest.raises(ValueError, match=r"p/use: .* the tag 'size'"):
        one_site.load(plan)
    one_site.ops = "step"
    assert [tags["size"] for tags in tags_by_op(one_site.load(plan)).values()] == ["small", "large"]


def test_asset_keywords_reach_the_spec(site):
    policy = dg.FreshnessPolicy.time_window(timedelta(hours=2))
    lineage = dg.TableColumnLineage({"a": [dg.TableColumnDep(asset_key("raw"), "b")]})
    own = {
        "kinds": ["postgres"],
        "freshness_policy": policy,
        "automation_condition": dg.AutomationCondition.on_cron("@daily"),
        "metadata": {"dagster/column_lineage": lineage},
    }
    options = AssetOptions(automation_condition=dg.AutomationCondition.eager())
    site.load(Plan("p", Step(one, asset=own), use), options=options)
    first, second = (site.graph.get(asset_key(name)) for name in ("p/one", "p/use"))
    assert (first.kinds, first.freshness_policy) == ({"postgres"}, policy)
    assert first.metadata["dagster/column_lineage"] == lineage
    assert first.automation_condition.get_label().startswith("on_cron")
    assert second.automation_condition.get_label() == "eager"
    assert site.run(D1).success


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Step(one, asset={"kind": ["a"]}), "cannot set 'kind'. Did you mean 'kinds'"),
        (Step(one, asset={"kinds": "dbt"}), "takes a list"),
        (Step(one, op_tags=["a"]), "op_tags takes a dict"),
        (Map(Step(use, asset={"kinds": ["a"]}), over=[1]), "is no asset"),
    ],
)
def test_bad_settings_are_refused(node, message):
    with pytest.raises(PlanError, match=message):
        Plan("p", node)


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
@pytest.mark.parametrize(("theirs", "ours"), [("RAW", "MKT"), ("", "MKT"), ("RAW", "")])
def test_a_read_finds_the_real_key_whatever_the_prefixes(site, theirs, ours):
    raw = build_definitions(
        Plan("raw", one),
        partitions_def=JANUARY,
        registry=site.registry,
        options=AssetOptions(key_prefix=theirs),
    )
    read = Step(use, inputs={"value": from_artifact("raw/one")})
    mart = Plan("mart", Route(always, {True: read, False: one}, name="either"))
    site.load(mart, beside=dg.Definitions(assets=raw.assets), options=AssetOptions(key_prefix=ours))
    source = f"{theirs}/raw/one".lstrip("/")
    assert source in site.parents(f"{ours}/mart/use".lstrip("/"))
    assert source in site.parents(f"{ours}/mart/either".lstrip("/"))
    assert site.run(D1, D2).success
    assert site.unsynced([D1, D2]) == {}


def always() -> bool:
    return True


def test_reading_an_asset_that_returns_nothing_names_the_cause(one_site):
    @dg.asset
    def table() -> None: ...

    def after(value: None) -> int:
        return 1

    plan = Plan("p", Step(after, inputs={"value": from_asset(table)}))
    one_site.load(plan, days=None, beside=dg.Definitions(assets=[table]))
    assert "name it in deps= instead" in one_site.run().error


def test_reading_every_partition_names_the_cause(one_site):
    @dg.asset(partitions_def=JANUARY, io_manager_key="registry_io_manager")
    def daily() -> int:
        return 1

    def count(days: list[int]) -> int:
        return len(days)

    plan = Plan("p", Step(count, inputs={"days": from_asset(daily)}))
    one_site.load(plan, days=None, beside=dg.Definitions(assets=[daily]))
    assert one_site.run(D1, select=["daily"]).success
    assert "An unpartitioned plan reads every partition" in one_site.run(select=["p/count"]).error


def measured(ctx: Context) -> int:
    ctx.metadata(day=ctx.window.start.day, score=0.5, report=dg.MetadataValue.md("# Fine"))
    return 1


def test_metadata_reaches_each_date_also_when_the_step_is_kept(site):
    site.load(Plan("p", measured, use))
    for ran in (site.run(D1, D3), site.run(D1, D3, mode="resume")):
        metadata = ran.made["p/measured", D2].metadata
        assert metadata["day"] == dg.MetadataValue.int(2)
        assert metadata["score"] == dg.MetadataValue.float(0.5)
        assert metadata["report"] == dg.MetadataValue.md("# Fine")
        assert "day" not in ran.made["p/use", D2].metadata
    assert metadata["outcome"].value == "kept"


def test_metadata_outlives_the_pass_of_an_effect(one_site):
    one_site.load(Plan("p", Step(measured, effect=AtMostOnce()))).run(D2)
    assert one_site.run(D2, mode="fresh").made["p/measured", D2].metadata["day"].value == 2


def test_an_encrypted_registry_shows_dagster_only_the_numbers(one_site, tmp_path):
    one_site.registry = Registry(tmp_path / "sealed", key=generate_key())
    metadata = one_site.load(Plan("p", measured)).run(D2).made["p/measured", D2].metadata
    assert metadata["day"].value == 2
    assert "report" not in metadata
    ((stored,),) = one_site.registry.catalog.rows("SELECT metadata FROM checkpoints")
    assert "Fine" not in stored


def test_the_window_and_the_dimensions_are_those_of_the_definition(site):
    def where(ctx: Context) -> str:
        return f"{ctx.dimensions['region']} {ctx.window.start:%d %H%z} {ctx.window.end:%d}"

    days = dg.DailyPartitionsDefinition(D1, end_date=D3, timezone="Asia/Tokyo")
    both = dg.MultiPartitionsDefinition(
        {"day": days, "region": dg.StaticPartitionsDefinition(["eu"])}
    )
    plan = Plan("p", where)
    assert site.load(plan, days=both).run(f"{D1}|eu").success
    assert site.registry.load("p/where", f"{D1}|eu") == "eu 01 00+0900 02"
    # A run from Python goes by the definition that the plan last had.
    assert plan.run(f"{D2}|eu", registry=site.registry).value == "eu 02 00+0900 03"


SCRIPT = """
from dagster_pipes import open_dagster_pipes
with open_dagster_pipes() as pipes:
    pipes.report_custom_message({"day": pipes.get_extra("day")})
"""


@pytest.mark.slow
def test_pipes_runs_through_the_context_and_the_plan_may_still_wait(site):
    def piped(ctx: Context, pipes: dg.ResourceParam[dg.PipesSubprocessClient]) -> str:
        command = [sys.executable, "-c", SCRIPT]
        done = pipes.run(context=ctx.dagster, command=command, extras={"day": ctx.key})
        if ctx.key == D2:
            raise PlanPaused("later")
        return done.get_custom_messages()[0]["day"]

    site.load(Plan("p", piped, one), resources={"pipes": dg.PipesSubprocessClient()})
    ran = site.run(D1, D2)
    assert ran.success, ran.error
    assert ran.days("p/one") == [D1]
    assert site.registry.load("p/piped", D1) == D1
