import dagster as dg
import pytest

from lazy_dagster.orchestration.io_manager import RegistryIOManager


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as opened:
        yield opened


@pytest.fixture
def resources(registry):
    return {"io_manager": RegistryIOManager(location=registry.location)}


@pytest.fixture
def run(instance, resources):
    """Materialise the last of the assets, or those selected, for one key or a range of them."""

    def materialize(*assets, key=None, keys=None, select=None):
        ends = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
        return dg.materialize(
            assets,
            selection=select or [assets[-1]],
            instance=instance,
            resources=resources,
            partition_key=key,
            tags=keys and dict(zip(ends, (keys[0], keys[-1]), strict=True)),
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
        )

    return materialize
