import pytest

from tests.drivers import driver as driver
from tests.runtime.bank import Bank
from tests.runtime.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def bank():
    return Bank()
