"""Storage that fails, answers late, or is not the registry's."""

import os
import re
import time

import pyarrow as pa
import pytest

from lazy_dagster.registry import Registry, RegistryError, Unreachable
from tests.cluster.servers import BUCKET, HOST
from tests.cluster.wire import Wire
from tests.registry.support import files, later, table

pytestmark = pytest.mark.cluster
SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@pytest.fixture
def wire(storage, monkeypatch):
    with Wire(storage.s3.port) as wire:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{wire.port}")
        yield wire


def test_requests_that_fail_in_passing_are_repeated(shared, wire):
    value = os.urandom(300_000)
    wire.cut(b"PUT ", delivered=False, answer=lambda _: SLOW_DOWN)
    wire.cut(b"PUT ", delivered=False)
    shared.publish("n", value)
    wire.cut(b"GET ", delivered=True, answer=lambda start: start)  # The body is cut short.
    assert (shared.load("n"), wire.faults, len(files(shared))) == (value, [], 1)


def parts_sent(wire):
    return sorted(map(int, re.findall(rb"PUT \S+partNumber=(\d+)", b"\n".join(wire.first_lines))))


def test_a_part_that_fails_is_sent_again_alone(shared, wire):
    value = os.urandom(35 << 20)
    wire.cut(b"partNumber=3", delivered=False, answer=lambda _: SLOW_DOWN)
    wire.cut(b"partNumber=3", delivered=False)
    shared.publish("n", value)
    assert (parts_sent(wire), wire.faults) == ([1, 2, 3, 3, 3, 4, 5], [])
    assert shared.load("n") == value


@pytest.mark.parametrize("forgets", [False, True], ids=["completed again", "upload is gone"])
def test_an_upload_whose_last_answer_is_lost_is_not_repeated(shared, wire, forgets):
    value, body = os.urandom(33 << 20), b"<Error><Code>NoSuchUpload</Code></Error>"
    gone = b"HTTP/1.1 404 Not Found\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    wire.cut(b"<CompleteMultipartUpload", delivered=True)
    if forgets:
        wire.cut(b"<CompleteMultipartUpload", delivered=False, answer=lambda _: gone)
    shared.publish("n", value)
    assert (parts_sent(wire), wire.faults) == ([1, 2, 3, 4, 5], [])
    assert shared.load("n") == value


def test_an_upload_with_a_refused_part_leaves_nothing(storage, shared, wire):
    denied = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    wire.cut(b"partNumber=2", delivered=False, answer=lambda _: denied)
    with pytest.raises(RegistryError, match=r"refused a request \(403\)"):
        shared.publish("n", os.urandom(33 << 20))
    prefix = shared.location.partition(f"{BUCKET}/")[2]
    uploads = storage.s3.client().list_multipart_uploads(Bucket=BUCKET, Prefix=prefix)
    assert (uploads.get("Uploads", []), list(files(shared))) == ([], [])


def test_patience_counts_from_the_first_failure(location, wire):
    value = os.urandom(300_000)
    with Registry(f"{location}&patience=1") as registry:
        wire.cut(b"PUT ", delivered=False, then=lambda: time.sleep(1.5))
        registry.publish("n", value)
        assert (registry.load("n"), wire.faults) == (value, [])


def test_an_outage_is_not_taken_for_damage(location, key, wire):
    registry = Registry(f"{location}&patience=0.3")
    registry.publish("n", table(1))
    wire.is_down = True
    for use in (registry.verify, lambda: registry.load("n"), lambda: registry.put(table(2))):
        with pytest.raises(Unreachable, match="cannot be reached"):
            use()
    wire.is_down = False
    assert (registry.load("n"), registry.verify()) == (table(1), [])


@pytest.mark.parametrize("staged_first", [True, False])
def test_a_delete_that_lands_late_takes_nothing_that_was_committed(
    shared, monkeypatch, staged_first
):
    shared.put(table(1))
    staged = shared.stage(table(1)) if staged_first else None
    collector, under_way = Registry(shared.location), []
    monkeypatch.setattr(collector.blobs, "delete", under_way.append)
    assert collector.gc(grace=0).files == 1

    staged = staged or shared.stage(table(1))
    with shared.catalog.write() as tx:
        shared.commit(tx, staged, "n")
    shared.blobs.delete(*under_way)
    assert (shared.load("n"), shared.verify()) == (table(1), [])


def test_a_large_table_goes_in_pieces_and_one_column_is_read_alone(shared, monkeypatch):
    def noise():
        return pa.Array.from_buffers(pa.int64(), 10**6, [None, pa.py_buffer(os.urandom(8 * 10**6))])

    value = pa.table({name: noise() for name in "abcde"})
    size = shared.publish("t", value).ref.size
    assert shared.load("t") == value

    fetch, lengths = shared.blobs._fetch, []
    monkeypatch.setattr(shared.blobs, "_fetch", lambda *at: lengths.append(at[2]) or fetch(*at))
    assert shared.load("t", columns=["c"]) == value.select(["c"])
    assert sum(lengths) < size / 2


def test_gc_ends_uploads_that_were_abandoned(storage, shared, monkeypatch):
    s3, prefix = storage.s3.client(), shared.location.partition(f"{BUCKET}/")[2]
    at = {"Bucket": BUCKET, "Key": f"{prefix}/blobs/x"}
    upload = s3.create_multipart_upload(**at)["UploadId"]
    s3.upload_part(**at, UploadId=upload, PartNumber=1, Body=b"piece")

    def left_by_gc():
        shared.gc(grace=0)
        return len(s3.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix).get("Uploads", ()))

    assert left_by_gc() == 1
    later(monkeypatch, 7200)
    assert left_by_gc() == 0


def test_a_listing_goes_past_its_first_page(shared, monkeypatch):
    for number in range(5):
        shared.put(table(number))
    call = shared.blobs._call
    monkeypatch.setattr(shared.blobs, "_call", lambda name, **given: call(name, **given, MaxKeys=2))
    assert len(set(files(shared))) == 5


def test_a_host_whose_storage_is_not_the_registrys_writes_nothing(storage, shared):
    prefix = shared.location.partition(f"{BUCKET}/")[2]
    storage.s3.client().delete_object(Bucket=BUCKET, Key=f"{prefix}/owner")
    with pytest.raises(RegistryError, match="is not the storage of this registry"):
        Registry(shared.location).publish("n", table(1))
    assert shared.names() == []
