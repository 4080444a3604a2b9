"""Moving a local registry, after which only the new one can send an effect."""

import itertools

import pytest

from lazy_dagster import Approval, AtMostOnce, Plan, PlanFailed, Registry, Step
from lazy_dagster.cli import main
from lazy_dagster.registry import CorruptArtifact, RegistryError
from lazy_dagster.registry.schema import table_columns
from lazy_dagster.runtime import pending
from tests.registry.support import files, flip, overwrite, table
from tests.runtime.processes import killed_at, running

pytestmark = pytest.mark.parametrize(
    "backend", ["folder", pytest.param("shared", marks=pytest.mark.cluster)]
)


@pytest.fixture
def destinations(request, backend, tmp_path):
    if backend == "shared":
        return iter(request.getfixturevalue("storage").new_location, None)
    return (str(tmp_path / f"it's {number}") for number in itertools.count())


@pytest.fixture
def source(tmp_path):
    with Registry(tmp_path / "source") as registry:
        registry.publish("t", table(1, 2))
        yield registry


def payment(world):
    return Plan(
        "p", world.source("a"), Approval("ok"), Step(world.step("pay"), effect=AtMostOnce())
    )


def rows(registry):
    tables = table_columns().keys() - {"settings"}
    return {name: set(registry.catalog.rows(f"SELECT * FROM {name}")) for name in tables}


def test_everything_moves_and_only_the_copy_can_pay(key, source, destinations, world, capsys):
    plan, destination = payment(world), next(destinations)
    for day in ("paid", "approved"):
        plan.run(day, registry=source).pending[0].approve(by="treasury")
    plan.run("paid", registry=source)
    plan.run("waiting", registry=source)

    with pytest.raises(SystemExit, match="0"):
        main(["copy", destination, "--registry", source.location])

    assert "is now read-only" in capsys.readouterr().out
    moved = Registry(destination)
    assert rows(moved) == rows(source)
    assert (moved.encrypted, moved.load("t")) == (bool(key), source.load("t"))
    assert [item.key for item in pending(moved)] == ["waiting"]
    for old in (source, Registry(source.location)):
        with pytest.raises((PlanFailed, RegistryError), match="has moved to"):
            plan.run("approved", registry=old)
    assert world.counts["pay"] == 1
    assert plan.run("approved", registry=moved).status == "done"
    plan.run("paid", registry=moved, mode="fresh")
    assert world.counts["pay"] == 2
    with pytest.raises(RegistryError, match="already"):
        source.move(next(destinations))


def test_a_registry_with_a_runner_at_work_is_not_moved(source, destinations, world):
    def pay() -> None:
        world.did("pay")
        world.wait_for("never")

    with running(lambda: Plan("p", Step(pay, effect=AtMostOnce())).run("k", registry=source)):
        world.wait_for("pay")
        with pytest.raises(RegistryError, match="A run is using"):
            source.move(next(destinations))
    assert source.publish("n", 1).revision == 1


def test_a_move_that_fails_leaves_the_source_in_use(source, destinations, hook):
    Registry(occupied := next(destinations)).close()
    with pytest.raises(RegistryError, match="already a registry"):
        source.move(occupied)

    hook(lambda point: point == "blob.after_write" and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        source.move(next(destinations))
    hook(None)

    overwrite(source, files(source)[0], flip)
    with pytest.raises(CorruptArtifact, match="Nothing was moved"):
        source.move(next(destinations))
    source.put(table(1, 2))
    assert Registry(source.move(next(destinations))).load("t") == table(1, 2)


def takes_commits(location):
    try:
        with Registry(location, create=False) as registry:
            return bool(registry.put(1))
    except RegistryError:
        return False


def test_a_kill_at_any_commit_never_leaves_two_in_use_and_a_rerun_finishes(tmp_path, destinations):
    for step, destination in enumerate(destinations, 1):
        with Registry(tmp_path / f"source{step}") as source:
            source.publish("t", table(1))
        if not killed_at("catalog.after_commit", lambda: source.move(destination), step):  # noqa: B023
            break
        assert not (takes_commits(source.location) and takes_commits(destination))
        source.move(destination)
        assert (takes_commits(source.location), takes_commits(destination)) == (False, True)
        assert Registry(destination).load("t") == table(1)
    assert step > 2
