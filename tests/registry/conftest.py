"""One suite for every back end: tests get a registry, or a place for one, from here alone."""

import itertools

import pytest

from lazy_dagster.registry import Registry, faults, generate_key


@pytest.fixture
def new_location(request, backend, tmp_path):
    """Makes empty locations that any process can open."""
    if backend == "shared":
        return request.getfixturevalue("storage").new_location
    numbers = itertools.count()
    # Quotes, glob characters and a=b in a path must mean nothing to SQL or DuckDB.
    return lambda: str(tmp_path / "it's [a]" / "x=1" / f"registry{next(numbers)}")


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture(params=["plain", "encrypted"])
def key(request, monkeypatch):
    """Runs a test with and without encryption, in its child processes too."""
    if request.param == "plain":
        return None
    monkeypatch.setenv("LAZY_DAGSTER_KEY", key := generate_key())
    return key


@pytest.fixture
def registry(location, key):
    with Registry(location) as opened:
        yield opened


@pytest.fixture
def hook(monkeypatch):
    """Sets the function that every crash point calls."""
    return lambda function: monkeypatch.setattr(faults, "hook", function)
