"""Connections that break, and a server that restarts."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from lazy_dagster import AtMostOnce, Plan, Step
from lazy_dagster.registry import CommitUnknown, Registry, RegistryError, Unreachable
from lazy_dagster.registry.backends.postgres import session
from tests.cluster.servers import HOST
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


def test_a_run_waits_while_its_server_is_a_standby(storage, shared):
    with storage.postgres.replica() as replica, ThreadPoolExecutor(1) as pool:
        location = shared.location.replace(f":{storage.postgres.port}/", f":{replica.port}/")
        with Registry(location) as registry:
            assert registry.names() == []  # A standby can still be read.
            running = pool.submit(Plan("p", one).run, "k", registry=registry)
            while "read-only transaction" not in replica.log.read_text():
                assert not running.done() or running.result()
                time.sleep(0.05)
            replica.execute("SELECT pg_promote()")
            assert running.result().value == 1


def test_reads_and_writes_move_to_the_host_that_takes_writes(storage, shared):
    with storage.postgres.replica() as replica:
        hosts = f"@{HOST}:{replica.port},{HOST}:"
        with Registry(shared.location.replace(f"@{HOST}:", hosts)) as registry:
            assert counted(registry) == ""
            with registry.catalog.write() as tx:
                tx.execute(COUNT)
            assert counted(registry) == counted(shared) == "x"


def test_a_standby_that_lags_is_not_asked_whether_a_commit_landed(storage, remote, shared, wire):
    with storage.postgres.replica() as replica, ThreadPoolExecutor(1) as pool:

        def write():
            with remote.catalog.write() as tx:
                tx.execute(COUNT)

        wire.cut(b"COMMIT", delivered=True, then=lambda: setattr(wire, "target", replica.port))
        writing = pool.submit(write)
        while "ERROR" not in replica.log.read_text() and not writing.done():
            time.sleep(0.02)
        wire.target = storage.postgres.port
        writing.result()
    assert counted(shared) == "x"


def test_a_server_that_stays_read_only_is_named(storage, shared):
    with storage.postgres.replica() as replica:
        location = shared.location.replace(f":{storage.postgres.port}/", f":{replica.port}/")
        with Registry(f"{location}&patience=0.3") as registry:
            with pytest.raises(Unreachable, match="read-only"):
                registry.publish("n", 1)
            assert registry.names() == []  # A write that it refused does not end the reading.


@pytest.mark.parametrize(
    ("limit", "refusal"), [(-1, "remaining connection slots"), (1, "too many connections")]
)
def test_a_first_connection_waits_for_a_free_slot(storage, location, monkeypatch, limit, refusal):
    role = location.partition("schema=")[2].partition("&")[0]
    storage.postgres.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD 'own' CONNECTION LIMIT {limit}; "
        f"CREATE SCHEMA AUTHORIZATION {role}"
    )
    monkeypatch.setattr(session, "_FIRST_PATIENCE", 0.1)
    with storage.postgres.replica() as server, ThreadPoolExecutor(1) as pool:
        server.execute("SELECT pg_promote()")
        server.command[-1] = "8"  # max_connections
        server.kill()
        server.start()
        location = location.replace(storage.postgres.url, url := server.url.replace("lazy", role))
        monkeypatch.setenv("PGPASSWORD", "own")
        others = []
        with pytest.raises(psycopg.OperationalError, match=refusal):
            while True:
                others.append(psycopg.connect(url))

        opening = pool.submit(Registry, location)
        time.sleep(1)
        assert not opening.done()
        server.execute(f"ALTER ROLE {role} CONNECTION LIMIT -1")
        for connection in others:
            connection.close()
        with opening.result() as registry:
            assert Plan("p", one).run("k", registry=registry).value == 1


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
