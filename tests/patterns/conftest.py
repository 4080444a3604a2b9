import pytest

from lazy_dagster import Plan
from tests.drivers import KEY, driver as driver


@pytest.fixture
def run(registry):
    def run(*nodes, key=KEY, input="the task", **options):
        return Plan("p", *nodes).run(key, registry=registry, input=input, **options)

    return run
