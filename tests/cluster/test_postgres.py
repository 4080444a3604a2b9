"""Connections that break, and a server that restarts."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazy_dagster import AtMostOnce, Plan, Step
from lazy_dagster.registry import CommitUnknown, Registry, RegistryError, Unreachable
from tests.cluster.wire import Wire

pytestmark = pytest.mark.cluster
COUNT = """INSERT INTO settings VALUES ('n', 'x')
    ON CONFLICT (name) DO UPDATE SET value = settings.value || 'x'"""


@pytest.fixture
def wire(storage):
    with Wire(storage.postgres.port) as wire:
        yield wire


@pytest.fixture
def remote(storage, shared, wire):
    """The same registry, by way of the wire."""
    location = shared.location.replace(f":{storage.postgres.port}/", f":{wire.port}/")
    with Registry(f"{location}&patience=3") as opened:
        yield opened


def counted(registry):
    return "".join(v for (v,) in registry.catalog.rows("SELECT value FROM settings WHERE name='n'"))


@pytest.mark.parametrize("delivered", [True, False], ids=["reply lost", "request lost"])
@pytest.mark.parametrize("marker", [b"BEGIN", b"INSERT INTO settings", b"COMMIT"])
def test_a_transaction_whose_connection_breaks_lands_once(remote, shared, wire, marker, delivered):
    wire.cut(marker, delivered=delivered)
    with remote.catalog.write() as tx:
        tx.execute(COUNT)
    assert (counted(shared), wire.faults) == ("x", [])


def test_a_commit_whose_reply_is_lost_makes_one_revision(remote, shared, wire):
    wire.cut(b"COMMIT", delivered=True, then=lambda: shared.publish("n", "a later value"))
    assert remote.publish("n", "ours", expected=0).revision == 1
    assert [shared.get(r.ref) for r in shared.history("n")] == ["ours", "a later value"]


def test_a_transaction_that_read_what_has_since_changed_fails_whole(remote, shared, wire):
    wire.cut(b"COMMIT", delivered=False, then=lambda: shared.publish("n", "theirs"))
    with pytest.raises(RegistryError, match="Nothing of it was written") as raised:
        remote.publish("n", "ours", expected=0)
    assert not isinstance(raised.value, CommitUnknown)
    assert [shared.get(r.ref) for r in shared.history("n")] == ["theirs"]
    assert remote.publish("n", "ours", expected=1).revision == 2


@pytest.mark.parametrize(
    ("marker", "error", "outcome"),
    [(b"INSERT INTO settings", Unreachable, ""), (b"COMMIT", CommitUnknown, "x")],
)
def test_only_a_commit_that_was_sent_has_an_unknown_outcome(remote, wire, marker, error, outcome):
    wire.cut(marker, delivered=True, then=lambda: setattr(wire, "is_down", True))
    with pytest.raises(error), remote.catalog.write() as tx:
        tx.execute(COUNT)
    wire.is_down = False
    assert counted(remote) == outcome


def test_a_view_stays_consistent_or_fails_when_its_connection_breaks(remote, shared, wire):
    count = "SELECT count(*) FROM heads"
    with remote.catalog.read() as view:
        assert view.rows(count) == [(0,)]
        wire.cut(b"SELECT 1", delivered=False)
        assert view.rows("SELECT 1") == [(1,)]
        shared.publish("n", 1)
        wire.cut(b"SELECT 2", delivered=False)
        with pytest.raises(RegistryError, match="could not be taken up again"):
            view.rows("SELECT 2")


def test_an_effect_is_recorded_though_the_server_crashes_under_it(storage, shared, world):
    def restart():
        with storage.postgres.down():
            world.set("down")
            time.sleep(0.5)

    def pay() -> int:
        world.did("pay")
        pool.submit(restart)
        world.wait_for("down")
        return 7

    plan = Plan("p", Step(pay, effect=AtMostOnce()), world.step("after"))
    with ThreadPoolExecutor(1) as pool:
        assert plan.run("k", registry=shared).value == 8
    assert (world.log, shared.verify()) == (["pay", "after"], [])


def test_free_text_with_a_nul_is_kept(shared):
    shared.pin(shared.put(1), "bad \0 byte")
    assert shared.pins()[0][1] == "bad \ufffd byte"


def test_names_sort_by_code_point_whatever_the_database_does(storage, shared):
    assert storage.postgres.execute("SELECT 'a' < 'B'") == [(True,)]
    for name in (names := ["B", "a", "a-c", "a/b", "ab", "é"]):
        shared.publish(name, 1)
    assert (shared.names(), shared.names("a/")) == (names, ["a/b"])


def test_a_role_that_only_owns_its_schema_can_make_a_registry(storage, location, monkeypatch):
    schema = location.partition("schema=")[2].partition("&")[0]
    storage.postgres.execute(
        f"CREATE ROLE {schema} LOGIN PASSWORD 'own'; CREATE SCHEMA AUTHORIZATION {schema}"
    )
    monkeypatch.setenv("PGPASSWORD", "own")
    with Registry(location.replace("lazy@", f"{schema}@")) as registry:
        assert Plan("p", one).run("k", registry=registry).value == 1


def one() -> int:
    return 1
