"""What is particular to a registry in a local folder."""

import errno
import fcntl
import os
import resource
import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from lazy_dagster.registry import CorruptArtifact, Registry, RegistryError, generate_key
from lazy_dagster.registry.backends.local import catalog as sqlite
from lazy_dagster.registry.registry import default_registry
from tests.registry.support import files, flip, later, table, together


@pytest.fixture
def location(tmp_path):
    return tmp_path / "registry"


def test_the_default_location_is_the_home_variable_else_the_project(tmp_path, monkeypatch):
    inner = tmp_path / "project" / "src" / "deep"
    inner.mkdir(parents=True)
    (tmp_path / "project" / "pyproject.toml").touch()
    monkeypatch.chdir(inner)
    assert Registry().location == os.environ["LAZY_DAGSTER_HOME"]
    monkeypatch.delenv("LAZY_DAGSTER_HOME")
    assert Registry().location == str(tmp_path / "project" / ".lazy_dagster")
    (inner.parent / ".lazy_dagster").mkdir()
    assert Registry().location == str(inner.parent / ".lazy_dagster")


def test_a_relative_location_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registry = Registry("here")
    monkeypatch.chdir("here/tmp")
    registry.publish("t", table(1))
    assert Registry(tmp_path / "here").load("t") == table(1)


def test_a_location_that_cannot_be_a_registry_is_refused(location):
    with pytest.raises(RegistryError, match="ftp://") as raised:
        Registry("ftp://user:password@127.0.0.1/x")
    assert "password" not in str(raised.value)
    location.mkdir()
    (location / "catalog.sqlite").write_text("not a database, but somebody's notes")
    for place in (location, location / "catalog.sqlite"):
        with pytest.raises(RegistryError, match=r"catalog\.sqlite"):
            Registry(place)
    assert (location / "catalog.sqlite").read_text().endswith("notes")


@pytest.mark.parametrize(
    "text",
    [
        "host=127.0.0.1 port=1 password=hunter2",
        "dbname=plans",
        " password = 'hunter2' user = lazy",
        "password=hunter2 blobs=s3://bucket/prefix",
        "Server=127.0.0.1;User Id=lazy;Pwd=hunter2",
        "lazy:hunter2/x@127.0.0.1/plans",
        "lazy:hunter2@127.0.0.1/plans?blobs=s3://bucket",
        "127.0.0.1:5432/plans",
        "jdbc:postgresql://127.0.0.1:1/plans",
        '"postgresql://lazy:hunter2@127.0.0.1:1/plans"',
        "postgresql+psycopg:/lazy:hunter2@127.0.0.1/plans",
        "/srv/app/postgres:/127.0.0.1/plans",
    ],
)
def test_a_connection_string_is_never_a_folder(text, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = text.replace("/srv/app", str(tmp_path))
    source = Registry(location)
    monkeypatch.setenv("LAZY_DAGSTER_HOME", text)
    named = [partial(use, text) for use in (Registry, source.backup, source.move)]
    for use in (*named, partial(Registry, Path(text)), Registry, default_registry):
        with pytest.raises(RegistryError, match="looks like a connection string") as raised:
            use()
        assert "hunter2" not in repr(raised.value)
    assert list(tmp_path.iterdir()) == [location]


@pytest.mark.parametrize(
    "name", ["env=prod/a b", "data/user=ann", "2015-01-15T10:30", "me@work", "a;b", "passwords"]
)
def test_a_folder_may_have_an_odd_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Registry(name).location == str(tmp_path / name)


def test_keys_never_become_paths(location, tmp_path):
    Registry(location).publish("../name", table(1), partition="../../escape")
    assert list(tmp_path.iterdir()) == [location]
    assert not [path for path in location.rglob("*") if path.name in ("name", "escape")]


def test_sql_notices_a_file_that_was_edited_but_accepts_one_that_was_copied(location):
    registry = Registry(location)
    registry.publish("t", table(*range(999)))
    path = Path(registry.blobs.path(files(registry)[0]))
    path.chmod(0o644)
    path.write_bytes(original := path.read_bytes())
    assert registry.sql("select count(*) from t").fetchall() == [(999,)]
    path.write_bytes(flip(original))
    with pytest.raises(CorruptArtifact, match=path.name):
        registry.sql("select sum(x) from t")


def test_nothing_on_an_encrypted_disk_is_in_the_clear(location):
    registry = Registry(location, key=generate_key())
    for value in ("top-secret", "top-secret" * 9999, table(**{"top-secret": ["top-secret"]})):
        registry.publish("n", value)
        registry.sql("from n").fetchall()
    assert not [p for p in location.rglob("*") if p.is_file() and b"top-secret" in p.read_bytes()]


def test_gc_removes_abandoned_uploads_and_no_strangers_file(location, monkeypatch):
    registry = Registry(location)
    (location / "blobs" / "ab").mkdir()
    upload, stranger = location / "tmp" / "upload", location / "blobs" / "ab" / "about.txt"
    upload.touch()
    stranger.touch()
    registry.gc(grace=0)
    assert upload.exists()
    later(monkeypatch, 2 * 86_400)
    registry.gc()
    assert (upload.exists(), stranger.exists()) == (False, True)


def test_a_durable_commit_syncs_the_log_before_it_returns(location, monkeypatch):
    registry, synced = Registry(location), []
    monkeypatch.setattr(sqlite, "flush", lambda file, **_: synced.append(os.fstat(file)))
    staged = registry.stage(1)
    with registry.catalog.write(durable=False) as tx:
        registry.commit(tx, staged, "n")
    assert synced == []
    registry.publish("n", 2)
    log = (location / "catalog.sqlite-wal").stat()
    assert [(file.st_ino, file.st_size) for file in synced] == [(log.st_ino, log.st_size)]


@pytest.fixture
def macos(monkeypatch):
    """Stands in for F_FULLFSYNC. It lists the inodes that were synced, or fails with `error`."""
    disk = SimpleNamespace(synced=[], error=None)

    def full_sync(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        if disk.error:
            raise OSError(disk.error, os.strerror(disk.error))
        disk.synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    return disk


def test_on_macos_everything_is_flushed_through_the_drives_cache(location, tmp_path, macos):
    registry = Registry(location, key=generate_key())
    registry.publish("t", table(1))
    [blob] = location.glob("blobs/*/*")
    log = location / "catalog.sqlite-wal"
    written = (tmp_path, location, location / "blobs", blob.parent, blob, log)
    assert {path.stat().st_ino for path in written} <= set(macos.synced)
    assert registry.catalog.rows("PRAGMA fullfsync") == [(1,)]

    macos.synced.clear()
    registry.rotate_key(generate_key(), reencrypt=False)
    assert macos.synced == [log.stat().st_ino]
    [copy] = Path(registry.backup(tmp_path / "backup")).glob("blobs/*/*")
    assert {copy.stat().st_ino, copy.parent.stat().st_ino} <= set(macos.synced)


def test_on_macos_only_a_disk_without_a_full_sync_gets_a_plain_one(location, macos, monkeypatch):
    registry, plain = Registry(location), []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, plain.append, raising=False)
    macos.error = errno.EIO
    with pytest.raises(RegistryError, match="did not confirm"):
        registry.publish("n", 1)
    macos.error = errno.ENOTSUP
    registry.publish("n", 2)
    assert len(plain) == 1


def fill_the_disk(_, location, size):
    registry = Registry(location)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, most))
    with pytest.raises((OSError, RegistryError), match=r"too large|Could not write"):
        for number in range(1000):
            registry.publish("n", os.urandom(size), partition=str(number))
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    registry.publish("after", 1)
    return number


@pytest.mark.parametrize("size", [10, 300_000], ids=["catalog", "blob"])
def test_a_write_that_the_disk_refuses_loses_nothing(location, size):
    [landed] = together(1, fill_the_disk, location, size)
    registry = Registry(location)
    assert (len(registry.heads("n")), registry.load("after"), registry.verify()) == (landed, 1, [])
    assert list((location / "tmp").iterdir()) == []
