import itertools
import os

import pytest

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
)

# With `-m cluster`, these run on PostgreSQL and S3.
ON_EVERY_BACKEND = (
    "tests/registry/",
    "tests/runtime/",
    "tests/agents/test_batches.py",
    "tests/agents/test_cost.py",
    "tests/orchestration/dbt/test_build.py",
)


def pytest_addoption(parser):
    about = "With -m cluster, run every test that takes a registry on PostgreSQL and S3."
    parser.addoption("--all-shared", action="store_true", help=about)


def pytest_generate_tests(metafunc):
    options = metafunc.config.option
    wanted = options.all_shared or metafunc.definition.nodeid.startswith(ON_EVERY_BACKEND)
    chosen = any("backend" in m.args[0] for m in metafunc.definition.iter_markers("parametrize"))
    if (
        "backend" in metafunc.fixturenames
        and "cluster" in options.markexpr
        and wanted
        and not chosen
    ):
        shared = pytest.param("shared", marks=pytest.mark.cluster)
        metafunc.parametrize("backend", ["folder", shared])


def pytest_collection_modifyitems(config, items):
    """Dagster's drivers ask nothing more of a back end than `plan.run` does."""

    def is_repeat(item):
        given = getattr(getattr(item, "callspec", None), "params", {})
        return given.get("backend") == "shared" and given.get("driver")

    if not config.getoption("all_shared"):
        items[:] = itertools.filterfalse(is_repeat, items)


@pytest.fixture(autouse=True)
def _isolated_home(tmp_path, monkeypatch):
    """No test can reach a developer's own registry or key."""
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("LAZY_DAGSTER_KEY", raising=False)


@pytest.fixture
def backend():
    return "folder"


@pytest.fixture(scope="session")
def storage():
    """PostgreSQL and S3, on loopback."""
    from tests.cluster.servers import storage

    with storage() as started:
        yield started


@pytest.fixture
def registry(request, backend, tmp_path):
    from lazy_dagster.registry import Registry

    location = tmp_path / "registry"
    if backend == "shared":
        location = request.getfixturevalue("storage").new_location()
    with Registry(location) as opened:
        yield opened
