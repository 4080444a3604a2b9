import pytest

from lazy_dagster.testing.agents import forbid_model_requests


@pytest.fixture(autouse=True)
def _no_real_requests():
    with forbid_model_requests():
        yield
