import io
import pickle

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from lazy_dagster.registry import (
    CorruptArtifact,
    EncryptionError,
    Registry,
    RegistryError,
    generate_key,
)
from lazy_dagster.registry.schema import table_columns
from tests.registry.support import files, flip, later, overwrite, table

SECRET = "acquire-acme-corp"
VALUES = {"small": SECRET, "long": SECRET * 9999, "table": table(**{SECRET: [SECRET]})}
CHUNK = 1 << 16


@pytest.fixture
def key():
    return generate_key()


@pytest.fixture
def registry(location, key):
    with Registry(location, key=key) as opened:
        for name, value in VALUES.items():
            opened.publish(name, value)
        yield opened


def everything(registry):
    return {name: registry.load(name) for name in VALUES}


def stored_bytes(registry):
    found = [repr(registry.catalog.rows(f"SELECT * FROM {t}")).encode() for t in table_columns()]
    for name in files(registry):
        with registry.blobs.open(name) as file:
            found.append(name.encode() + file.read())
    return b"".join(found)


def test_no_content_or_guessable_hash_is_stored(registry, new_location, key):
    plain = Registry(new_location())
    hashes = [plain.put(value).hash for value in VALUES.values()]
    hashes += [name[:64] for name in files(plain)]
    assert all(text.encode() in stored_bytes(plain) for text in [SECRET, *hashes])
    assert not any(text.encode() in stored_bytes(registry) for text in [SECRET, key, *hashes])
    assert key not in repr(registry)
    assert SECRET in registry.summary(registry.head("small").ref).text()


def test_free_text_is_sealed(registry, new_location):
    assert SECRET not in registry.seal(SECRET)
    assert registry.unseal(registry.seal(SECRET)) == Registry(new_location()).seal(SECRET) == SECRET


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (None, "Set LAZY_DAGSTER_KEY"),
        ("k" * 43 + "=", "does not open"),
        ("hunter2", "32 random"),
        ("", "32 random"),
    ],
)
def test_a_wrong_or_missing_key_is_a_clear_error(registry, location, wrong, message):
    with pytest.raises(EncryptionError, match=message) as raised:
        Registry(location, key=wrong)
    assert not wrong or wrong not in str(raised.value)


def test_a_key_is_never_silently_ignored(location, key):
    Registry(location)
    with pytest.raises(EncryptionError, match="not encrypted"):
        Registry(location, key=key)


def test_one_values_bytes_are_not_accepted_as_anothers(registry):
    before = set(files(registry))
    first, second = registry.put(table(1)), registry.put(table(2))
    one, other = set(files(registry)) - before
    with registry.blobs.open(other) as file:
        overwrite(registry, one, lambda _: file.read())
    with pytest.raises(CorruptArtifact):
        registry.get(first), registry.get(second)


def test_other_programs_get_plain_files_only_on_request(registry):
    with pytest.raises(RegistryError, match="export_to="):
        registry.freeze(["table"])


def test_rotation_retires_the_old_key_and_its_ciphertext(registry, location, key, monkeypatch):
    new, note = generate_key(), registry.seal("note")
    old_only, both = Registry(location, key=key), Registry(location, key=[new, key])
    head, old_files = registry.head("table"), files(registry)

    registry.rotate_key(new)
    later(monkeypatch, 2 * 86_400)
    registry.gc()

    for reader in (
        registry,
        both,
        Registry(location, key=new),
        pickle.loads(pickle.dumps(registry)),
    ):
        assert (everything(reader), reader.unseal(note)) == (VALUES, "note")
    assert registry.publish("table", VALUES["table"]) == head
    assert not set(old_files) & set(files(registry))
    for name in VALUES:
        with pytest.raises(EncryptionError, match="rotated"):
            old_only.load(name)
    with pytest.raises(EncryptionError):
        Registry(location, key=key)


@pytest.mark.parametrize("fails_at", range(6))
def test_an_interrupted_rotation_loses_nothing(registry, location, key, hook, fails_at):
    new, commits = generate_key(), iter(range(99))

    def interrupt(point):
        if point.startswith("catalog") and next(commits) == fails_at:
            raise KeyboardInterrupt

    hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        registry.rotate_key(new)
    reopened = Registry(location, key=f"{new},{key}")
    assert everything(reopened) == VALUES
    reopened.rotate_key(new)
    assert Registry(location, key=new).verify() == []


@settings(
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(chunks=st.integers(0, 2), extra=st.integers(-2, 2), at=st.floats(0, 1, exclude_max=True))
def test_files_read_back_from_any_offset_and_no_change_goes_unnoticed(registry, chunks, extra, at):
    data = (bytes(range(251)) * 600)[: max(chunks * CHUNK + extra, 0)]

    def write(sink):
        sink.write(data[:7])
        sink.write(data[7:])
        return "owner"

    registry.cipher.write(sealed := io.BytesIO(), write)
    stored = sealed.getvalue()
    reader = registry.cipher.read(io.BytesIO(stored), "owner")
    assert reader.seek(0, io.SEEK_END) == len(data)
    offset = reader.seek(int(at * len(data)))
    assert reader.read() == data[offset:]

    position = int(at * len(stored))
    on_a_boundary = 28 + (len(stored) - 29) // (CHUNK + 16) * (CHUNK + 16)
    for changed in (
        flip(stored, position),
        stored[:position],
        stored[:on_a_boundary],
        stored + b"x",
    ):
        with pytest.raises(OSError, match="authentication"):
            registry.cipher.read(io.BytesIO(changed), "owner").read()
