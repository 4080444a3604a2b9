import os

import pytest

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
)


@pytest.fixture(autouse=True)
def _isolated_home(tmp_path, monkeypatch):
    """No test can reach a developer's own registry or key."""
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("LAZY_DAGSTER_KEY", raising=False)


@pytest.fixture
def registry(tmp_path):
    from lazy_dagster.registry import Registry

    with Registry(tmp_path / "registry") as opened:
        yield opened
