import pytest

from lazy_dagster.testing.agents import forbid_model_requests


@pytest.fixture
def reg(registry):
    return registry


@pytest.fixture(autouse=True)
def _no_real_requests(request):
    if request.node.get_closest_marker("model"):
        yield
        return
    with forbid_model_requests():
        yield
