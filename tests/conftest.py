import itertools
import os

import pytest
from hypothesis.internal.conjecture import providers

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
)

# Hypothesis also draws constants from whichever of our modules are loaded, so without this a
# seeded test would get other examples whenever the tests before it differ.
providers._get_local_constants = lambda: providers._local_constants

# With `-m cluster`, these run on PostgreSQL and S3.
ON_EVERY_BACKEND = (
    "tests/registry/",
    "tests/runtime/",
    "tests/agents/test_batches.py",
    "tests/agents/test_cost.py",
    "tests/inbox/test_inbox.py",
    "tests/orchestration/dbt/test_build.py::test_two_first_builds",
)
_PLAIN_WILL_DO = ("test_concurrency.py", "test_crashes.py", "test_heads.py", "test_stateful.py")
_ONLY_SQLITE = "tests/runtime/test_scale.py"  # It counts SQLite's instructions.
_TOO_LONG = "tests/runtime/test_random_plans.py"


def pytest_addoption(parser):
    about = "With -m cluster, run every test that takes a registry on PostgreSQL and S3."
    parser.addoption("--all-shared", action="store_true", help=about)


def pytest_generate_tests(metafunc):
    options, test = metafunc.config.option, metafunc.definition
    if "cluster" not in options.markexpr or "backend" not in metafunc.fixturenames:
        return
    usual = test.nodeid.startswith(ON_EVERY_BACKEND) and not test.nodeid.startswith(_TOO_LONG)
    wanted = options.all_shared or usual
    chosen = any("backend" in mark.args[0] for mark in test.iter_markers("parametrize"))
    if wanted and not chosen and not test.nodeid.startswith(_ONLY_SQLITE):
        shared = pytest.param("shared", marks=pytest.mark.cluster)
        metafunc.parametrize("backend", ["folder", shared])


def pytest_collection_modifyitems(config, items):
    """Leave out the variants that ask nothing more of a back end than others do."""

    def is_repeat(item):
        given = getattr(getattr(item, "callspec", None), "params", {})
        plain_will_do = given.get("key") == "encrypted" and item.path.name in _PLAIN_WILL_DO
        return given.get("backend") == "shared" and (given.get("driver") or plain_will_do)

    if not config.option.all_shared:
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
def _servers():
    from tests.cluster.servers import started

    with started() as servers:
        yield servers


@pytest.fixture
def storage(_servers, monkeypatch):
    """PostgreSQL and S3, on loopback."""
    _servers.lead_clients_here(monkeypatch)  # Another fixture may have restored the environment.
    return _servers


@pytest.fixture
def registry(request, backend, tmp_path):
    from lazy_dagster.registry import Registry

    location = tmp_path / "registry"
    if backend == "shared":
        location = request.getfixturevalue("storage").new_location()
    with Registry(location) as opened:
        yield opened
