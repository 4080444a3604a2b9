"""The pytest plugin. Installing the package registers it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from lazy_dagster._extras import extras_deferred

if TYPE_CHECKING:
    from lazy_dagster.registry import Registry


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A test may import a plan of real models, and run it on stand-ins that need no extra."""
    session = ExitStack()
    session.enter_context(extras_deferred())
    early_config.add_cleanup(session.close)


@pytest.fixture
def registry(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator["Registry"]:
    """An empty registry. During the test, `Registry()` opens it too, and never the project's."""
    from lazy_dagster.registry import Registry

    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "registry"))
    monkeypatch.delenv("LAZY_DAGSTER_KEY", raising=False)
    with Registry() as opened:
        yield opened


@pytest.fixture
def no_model_requests() -> Iterator[None]:
    """Any request to a real model fails the test."""
    from lazy_dagster.testing.agents import forbid_model_requests

    with forbid_model_requests():
        yield
