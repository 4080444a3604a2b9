"""Callers that name no registry share one, and it is always the one that `Registry()` opens."""

import gc
import os
import shutil

import pytest

from lazy_dagster.registry import (
    EncryptionError,
    FormatError,
    Registry,
    RegistryError,
    generate_key,
)
from lazy_dagster.registry.registry import default_registry


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("LAZY_DAGSTER_KEY", raising=False)
    return tmp_path / "home"


def test_it_stays_open_between_uses_and_reopens_after_a_close():
    catalog = default_registry().catalog
    gc.collect()
    default_registry().close()
    default_registry().publish("n", 1)
    assert default_registry().catalog is catalog


def test_a_relative_home_follows_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", "data")
    kept = []
    for project in "abab":
        (tmp_path / project).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / project)
        kept.append(default_registry())
        assert kept[-1].location == str((tmp_path / project / "data").resolve())
    assert kept[2:] == kept[:2]


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("encrypted", [False, True])
def test_a_folder_that_is_made_again_is_another_registry(home, monkeypatch, closed, encrypted):
    if encrypted:
        monkeypatch.setenv("LAZY_DAGSTER_KEY", generate_key())
    default_registry().publish("old", 1)
    if closed:
        default_registry().close()
    shutil.rmtree(home)
    other = Registry()
    other.publish("new", 2)
    assert (default_registry().names(), default_registry().load("new")) == (["new"], 2)
    default_registry().publish("newer", 3)
    gc.collect()  # Closing the old connection must not take the new write-ahead log with it.
    assert Registry().load("newer") == 3


def test_a_deleted_folder_is_made_again_only_if_that_is_allowed(home):
    default_registry().publish("old", 1)
    shutil.rmtree(home)
    with pytest.raises(RegistryError, match="no registry"):
        default_registry(create=False)
    assert not home.exists()
    assert default_registry().names() == []


def test_a_missing_wrong_or_replaced_key_is_refused(monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_KEY", key := generate_key())
    kept = default_registry()
    for wrong in ("", generate_key()):
        monkeypatch.setenv("LAZY_DAGSTER_KEY", wrong)
        with pytest.raises(EncryptionError):
            default_registry()
    monkeypatch.setenv("LAZY_DAGSTER_KEY", key)
    assert default_registry() is kept
    Registry().rotate_key(generate_key())
    with pytest.raises(EncryptionError):
        default_registry()


def test_a_registry_that_a_newer_version_has_migrated_is_refused():
    with default_registry().catalog.write() as tx:
        tx.execute("UPDATE settings SET value = '999' WHERE name = 'format'")
    with pytest.raises(FormatError):
        default_registry()


def test_a_forked_child_and_its_parent_both_go_on():
    kept = default_registry()
    kept.publish("before", 1)
    if not (child := os.fork()):
        try:
            default_registry().publish("child", default_registry().load("before") + 1)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert default_registry() is kept
    assert kept.load("child") == 2


def test_many_uses_of_any_back_end_share_one_registry(location, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", location)
    kept = [default_registry() for _ in range(200)]
    assert len(set(kept)) == 1
    assert kept[0].get(kept[0].put("value")) == "value"
