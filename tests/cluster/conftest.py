import pytest

from lazy_dagster.registry import Registry
from tests.registry.conftest import hook as hook, key as key
from tests.runtime.conftest import world as world


@pytest.fixture
def location(storage):
    return storage.new_location()


@pytest.fixture
def shared(location):
    with Registry(location) as opened:
        yield opened
