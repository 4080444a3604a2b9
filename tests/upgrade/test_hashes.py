"""An upgrade changes no fingerprint and no stored hash, wherever our own code has moved."""

import inspect

import pytest

from lazy_dagster.plan.fingerprint import fingerprint, names
from tests.upgrade import hashes, record


@pytest.fixture(scope="module")
def released():
    return record.load("hashes")


def test_steps_keep_their_fingerprints(released):
    assert hashes.of_steps() == released["steps"]


def test_stored_values_keep_their_hashes(released):
    assert hashes.of_values() == released["values"]


def test_every_public_name_still_imports_and_counts_as_it_did(released):
    assert {path: hashes.of_name(path) for path in released["names"]} == released["names"]


def test_regrouping_every_public_name_changes_no_fingerprint(released, monkeypatch):
    for found in map(hashes.find, released["names"]):
        if inspect.isclass(found) or inspect.isfunction(found):
            package = found.__module__.replace(".runtime", ".journal").split(".")[:2]
            if package[0] == "lazy_dagster":
                monkeypatch.setattr(found, "__module__", ".".join([*package, "moved"]))
    assert hashes.of_steps() == released["steps"]


def ours(source, module):
    """The fingerprint of a step that captures `found`, which one of our modules defines."""
    namespace = {"__name__": f"lazy_dagster.{module}"}
    exec(source, namespace)
    found = namespace["found"]
    return fingerprint(lambda: found)


@pytest.mark.parametrize(
    "source",
    [
        "class Novel: pass\nfound = Novel",
        "class Novel:\n def close(self): pass\nfound = Novel()",
        "def novel(): pass\nfound = novel",
        "def novel(n): return lambda: n\nfound = novel(1)",
    ],
)
def test_new_name_counts_without_its_module(source):
    assert ours(source, "runtime.here") == ours(source, "desk.over.there")
    assert ours(source, "runtime.here") != ours(source.replace("ovel", "ew"), "runtime.here")


def test_renamed_class_can_keep_its_spelling(tmp_path, monkeypatch):
    (tmp_path / "released_names.txt").write_text("runtime.cost Spending=Cost\n")
    before = ours("class Cost: pass\nfound = Cost", "runtime.cost")
    monkeypatch.setattr(names, "files", lambda package: tmp_path)
    monkeypatch.setattr(names, "_released", names._released.__wrapped__)
    assert ours("class Spending: pass\nfound = Spending", "journal.costs") == before
