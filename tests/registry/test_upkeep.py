import json
from datetime import timedelta

import pyarrow as pa
import pytest

from lazy_dagster.registry import (
    CorruptArtifact,
    HeadConflict,
    MissingArtifact,
    MissingHead,
    Provenance,
    Registry,
    RegistryError,
)
from tests.registry.support import files, insert, later, table

DAY = 86_400


def stored(registry, name="n"):
    return [entry.revision for entry in registry.history(name) if entry.ref]


def test_rollback_is_a_new_revision_and_a_compare_and_swap(registry):
    for value in "abc":
        registry.publish("n", value)
    with pytest.raises(HeadConflict):
        registry.rollback("n", expected=2)
    assert (registry.rollback("n", expected=3).revision, registry.load("n")) == (4, "b")
    assert (registry.rollback("n", to=1).revision, registry.load("n")) == (5, "a")
    with pytest.raises(MissingHead, match="no revision 9"):
        registry.rollback("n", to=9)


def test_rollback_undoes_rm_until_the_value_is_collected(registry):
    registry.publish("n", table(1))
    assert (registry.rm("n"), registry.head("n")) == (1, None)
    assert registry.get(registry.rollback("n").ref) == table(1)
    registry.rm("n")
    registry.gc(keep=1, grace=0)
    with pytest.raises(MissingArtifact, match="revision 3 of n"):
        registry.rollback("n")
    assert (registry.head("n"), files(registry)) == (None, [])


def test_rm_takes_all_partitions_only_when_told_to(registry):
    for key in "abc":
        registry.publish("n", 1, partition=key)
    with pytest.raises(MissingHead):
        registry.rm("n")
    with pytest.raises(HeadConflict):
        registry.rm("n", "a", expected=2)
    assert (registry.rm("n", "a"), registry.rm("n", all_partitions=True)) == (1, 2)


def test_gc_without_a_rule_keeps_all_history(registry):
    for number in range(3):
        registry.publish("n", table(number))
    registry.put(table(99))
    assert registry.gc(grace=0)[:2] == (1, 1)
    assert stored(registry) == [1, 2, 3]


def test_gc_keeps_the_last_revisions_and_a_dry_run_tells_the_same(registry):
    for number in range(4):
        registry.publish("n", table(number))
    before = {blob.name: blob.size for blob in registry.blobs.scan()}
    foreseen = registry.gc(keep=2, grace=0, dry_run=True)
    assert (stored(registry), files(registry)) == ([1, 2, 3, 4], sorted(before))
    assert registry.gc(keep=2, grace=0) == foreseen
    assert foreseen == (2, 2, sum(before[gone] for gone in before.keys() - files(registry)))
    assert (stored(registry), registry.verify()) == ([3, 4], [])


def test_gc_keeps_whatever_was_current_within_a_time(registry, monkeypatch):
    for value in "abcd":
        registry.publish("n", value)
        later(monkeypatch, 10 * DAY)
    registry.gc(keep_for=timedelta(days=25))
    assert stored(registry) == [2, 3, 4]
    registry.gc(keep=2, keep_for=timedelta(days=5))
    assert stored(registry) == [3, 4]


def test_grace_covers_recent_puts_and_heads_just_replaced(registry, monkeypatch):
    registry.publish("n", table(1))
    later(monkeypatch, 30 * DAY)
    registry.publish("n", table(2))
    registry.put(table(3))
    assert registry.gc(keep=1).artifacts == 0
    later(monkeypatch, 2 * DAY)
    assert registry.gc(keep=1)[:2] == (2, 2)


@pytest.mark.parametrize("rule", [{"keep": 0}, {"grace": -1}, {"keep_for": float("nan")}])
def test_gc_refuses_a_rule_that_makes_no_sense(registry, rule):
    with pytest.raises(ValueError, match=next(iter(rule))):
        registry.gc(**rule)


def test_pins_keep_a_value_and_what_is_nested_in_it(registry):
    inner = registry.put(table(1))
    outer = registry.put({"middle": registry.put([inner])})
    registry.pin(outer, "audit")
    registry.pin(outer, "court")
    assert registry.unpin(outer, "court")
    assert registry.pins() == [(outer.hash, "audit")]
    assert registry.gc(grace=0).artifacts == 0
    assert registry.get(inner) == table(1)
    registry.unpin(outer, "audit")
    assert registry.gc(grace=0)[:2] == (3, 1)
    with pytest.raises(MissingArtifact):
        registry.pin(outer)


def test_a_shared_file_stays_while_any_value_needs_it(registry):
    registry.put(table(1))
    registry.publish("n", {"inside": table(1)})
    assert registry.gc(grace=0)[:2] == (1, 0)
    assert registry.load("n") == {"inside": table(1)}


def test_gc_keeps_what_runs_need_however_long_they_pause(registry, monkeypatch):
    roles = ["input", "paused", "read", "latest", "approved", "receipt", "paid", "superseded"]
    hashes = {role: registry.put(role).hash for role in roles}

    def labelled(role):
        return json.dumps({"label": hashes[role], "file": "not an artifact"})

    for number, status, value in [
        (1, "done", "superseded"),
        (2, "paused", "paused"),
        (3, "done", "latest"),
    ]:
        given = hashes["input"] if number == 2 else None
        inputs = labelled("read") if number == 2 else "{}"
        insert(registry, "passes", status=status, input=given, **{"pass": number})
        insert(registry, "checkpoints", value=hashes[value], inputs=inputs, **{"pass": number})
    insert(registry, "approvals", covers=labelled("approved"))
    insert(registry, "effects", value=hashes["receipt"], inputs=labelled("paid"))

    later(monkeypatch, 400 * DAY)
    assert registry.gc(keep=1).artifacts == 1
    assert [registry.get(hashes[role]) for role in roles[:-1]] == roles[:-1]


@pytest.mark.parametrize("already_stored", [False, True])
def test_gc_between_writing_a_blob_and_committing_it_loses_nothing(
    registry, monkeypatch, already_stored
):
    if already_stored:
        registry.put(table(1))
    staged = registry.stage(table(1))
    later(monkeypatch, 2 * DAY)
    assert registry.gc().files == 1
    with registry.catalog.write() as tx:
        registry.commit(tx, staged, "n")
    assert (registry.load("n"), registry.verify()) == (table(1), [])


def test_a_stream_outlasts_gc_or_else_its_commit_is_refused(registry, monkeypatch):
    staged = registry.stage(table(1).to_reader())
    assert registry.gc(grace=0).files == 0
    later(monkeypatch, 2 * DAY)
    registry.gc()
    with pytest.raises(MissingArtifact, match="grace"), registry.catalog.write() as tx:
        registry.commit(tx, staged, "n")
    assert registry.head("n") is None


def test_a_file_that_is_collected_as_soon_as_it_is_written_is_written_again(registry, monkeypatch):
    put = registry.blobs.put

    def put_and_lose(write):
        monkeypatch.setattr(registry.blobs, "put", put)
        registry.blobs.delete(name := put(write))
        return name

    monkeypatch.setattr(registry.blobs, "put", put_and_lose)
    assert registry.get(registry.put(table(1))) == table(1)


def test_a_stream_that_repeats_a_value_being_collected_keeps_its_file(registry, monkeypatch):
    registry.put(table(1).to_reader())
    later(monkeypatch, 2 * DAY)
    scan, staged = registry.blobs.scan, []

    def scan_then_stage():
        yield from list(scan())
        staged.append(registry.stage(table(1).to_reader()))

    monkeypatch.setattr(registry.blobs, "scan", scan_then_stage)
    assert registry.gc().artifacts == 1
    with registry.catalog.write() as tx:
        registry.commit(tx, staged[0], "n")
    assert registry.load("n", as_=pa.Table) == table(1)


def test_a_commit_in_the_middle_of_gc_keeps_its_file(registry, hook):
    registry.put(table(1))
    staged = registry.stage(table(1))

    def commit_meanwhile(point):
        if point == "gc.before_files":
            with registry.catalog.write() as tx:
                registry.commit(tx, staged, "n")

    hook(commit_meanwhile)
    assert registry.gc(grace=0).files == 0
    assert registry.load("n") == table(1)


def test_du_counts_each_value_once_per_name(registry):
    old = registry.publish("a/x", table(1), partition="1").ref
    new = [registry.publish("a/x", table(2, 3), partition=key).ref for key in "12"]
    registry.publish("b", 1)
    assert registry.du("a/") == [("a/x", 2, 3, new[0].size, new[0].size + old.size)]


def test_lineage_follows_the_revisions_that_were_read(registry):
    def step(name, value, key="d1", **inputs):
        made = Provenance("fx", name, key, inputs={n: h.hash for n, h in inputs.items()})
        return registry.publish(f"fx/{name}", value, partition=key, provenance=made)

    rates = step("rates", 1)
    step("rates", 1, key="d2")
    step("lookalike", 1)
    report = step("report", 3, moves=step("moves", 2, rates=rates), loose=registry.put("unnamed"))
    step("rates", 10)

    edges = registry.lineage("fx/report", "d1")
    assert [(e.label, e.source and e.source.name, e.depth) for e in edges] == [
        ("moves", "fx/moves", 1),
        ("loose", None, 1),
        ("rates", "fx/rates", 2),
    ]
    assert edges[2].source == rates
    assert len(registry.lineage("fx/report", "d1", depth=1)) == 2
    assert registry.lineage("fx/rates", "d1", revision=1, downstream=True)[-1].target == report
    assert registry.lineage("fx/lookalike", "d1", downstream=True) == []


def test_a_backup_is_one_state_although_writers_carry_on(registry, new_location, hook):
    for number in range(3):
        registry.publish("n", table(number))
    insert(registry, "decisions", verdict="approved")

    def publish_meanwhile(point):
        if point == "blob.after_write":
            hook(None)
            registry.publish("n", table(99))

    hook(publish_meanwhile)
    registry.backup(destination := new_location())
    with Registry(destination) as copy:
        assert (copy.load("n"), registry.load("n")) == (table(2), table(99))
        assert (copy.history("n"), copy.verify()) == (registry.history("n")[:3], [])
        assert copy.catalog.rows("SELECT verdict FROM decisions") == [("approved",)]
        assert copy.encrypted == registry.encrypted


def test_a_backup_never_overwrites_a_registry(registry, location):
    registry.publish("n", 1)
    with pytest.raises(RegistryError, match="already a registry"):
        registry.backup(location)
    assert registry.load("n") == 1


def test_a_backup_saves_what_it_can_and_reports_the_rest(registry, new_location):
    registry.publish("lost", table(1))
    [file] = files(registry)
    registry.blobs.delete(file)
    registry.publish("sound", table(2))
    with pytest.raises(CorruptArtifact, match=file):
        registry.backup(destination := new_location())
    assert Registry(destination).load("sound") == table(2)


@pytest.mark.parametrize("rule", ["keep_for", "grace"])
@pytest.mark.parametrize("given", ["30d", "30", "", -1])
def test_gc_says_what_a_duration_is(registry, rule, given):
    with pytest.raises(ValueError, match=f"{rule} is a timedelta or a number of seconds"):
        registry.gc(**{rule: given})
