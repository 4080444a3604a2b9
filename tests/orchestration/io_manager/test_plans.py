import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Context, Plan, Step, build_definitions, from_asset
from lazy_dagster.orchestration import AssetOptions, RegistryIOManager
from tests.orchestration.io_manager.support import DAILY, DAYS, RANGED, fails, versions

THREE = DAYS[:3]
RANGE = {
    "dagster/asset_partition_range_start": DAYS[0],
    "dagster/asset_partition_range_end": DAYS[2],
}


@dg.asset(key_prefix="desk", metadata={"partition_expr": "day"}, **RANGED)
def trades(context: dg.AssetExecutionContext) -> pd.DataFrame:
    keys = context.partition_keys
    return pd.DataFrame({"day": keys, "n": [int(key[-1]) for key in keys]})


def sandwich(registry, broken, prefix=(), location=None, ops="plan"):
    """An ordinary asset, a plan that reads it, and an ordinary asset that reads the plan."""

    def scaled(trades: pd.DataFrame, ctx: Context) -> pd.DataFrame:
        if (broken / ctx.key).exists():
            raise RuntimeError("no rates today")
        return trades.assign(n=trades.n * 10)

    @dg.asset(ins={"scaled": dg.AssetIn([*prefix, "fx", "scaled"])}, **RANGED)
    def total(scaled: dict[str, pd.DataFrame]) -> dict[str, int]:
        return {key: int(frame.n.sum()) for key, frame in scaled.items()}

    plan = Plan("fx", Step(scaled, inputs={"trades": from_asset("desk/trades")}))
    manager = RegistryIOManager(location=location or registry.location)
    options = AssetOptions(key_prefix=list(prefix))
    return dg.Definitions.merge(
        build_definitions(plan, partitions_def=DAILY, registry=registry, options=options, ops=ops),
        dg.Definitions(assets=[trades, total], resources={"io_manager": manager}),
    )


@pytest.fixture
def instance():
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as opened:
        yield opened


def launch(defs, instance, *select, key=None):
    return defs.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance,
        asset_selection=[dg.AssetKey(name.split("/")) for name in select] or None,
        partition_key=key,
        tags=None if key else RANGE,
    )


@pytest.mark.parametrize(("prefix", "ops"), [((), "plan"), (("eu", "treasury"), "step")])
def test_assets_and_a_plan_feed_each_other_over_a_range(registry, instance, tmp_path, prefix, ops):
    result = launch(sandwich(registry, tmp_path, prefix, ops=ops), instance)
    assert registry.load_many("total") == dict(zip(THREE, [10, 20, 30], strict=True))
    assert list(versions(result, "total")) == THREE
    sources = [edge.source.name for edge in registry.lineage("total", DAYS[1])]
    assert sources == ["fx/scaled", "desk/trades"]


def test_a_value_whose_plan_has_since_failed_is_not_read(registry, instance, tmp_path):
    defs = sandwich(registry, tmp_path)
    launch(defs, instance)
    (tmp_path / DAYS[1]).touch()
    with fails():
        launch(defs, instance, "fx/scaled", key=DAYS[1])
    assert registry.head("fx/scaled", DAYS[1])
    with fails(f"'fx/scaled' has no current value for {DAYS[1]} in", "is failed"):
        launch(defs, instance, "total")
    assert launch(defs, instance, "total", key=DAYS[0]).success


def test_a_plan_reads_an_asset_that_is_kept_in_another_registry(registry, instance, tmp_path):
    registry.publish("desk/trades", pd.DataFrame({"n": [-1]}), partition=DAYS[0])
    defs = sandwich(registry, tmp_path, location=str(tmp_path / "other"))
    launch(defs, instance, key=DAYS[0])
    assert registry.load("fx/scaled", DAYS[0]).n.tolist() == [10]
