"""Values by hash: staging their files, recording them in the catalog, and reading them back."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple
from weakref import WeakValueDictionary

from blake3 import blake3

from lazy_dagster import codecs
from lazy_dagster.codecs import ArtifactRef, Part, PartKind, Stored, Summary
from lazy_dagster.registry.catalog import Catalog, Reader, Row, Transaction, rows_in
from lazy_dagster.registry.errors import CorruptArtifact, MissingArtifact
from lazy_dagster.registry.values.parts import STREAM_COLLECTED, PartFile, Parts, PartSource

Handle = ArtifactRef[Any] | str
INLINE_LIMIT = 16_384
REF_COLUMNS = "a.codec, a.size, a.is_table, CASE WHEN a.part_count = 0 THEN a.manifest END"


@dataclass(eq=False)
class Staged:
    """A value whose files are written but which the catalog does not know yet.

    Until it is committed, it can be read through this same `ref` while this object lives, and the
    value must not be changed: a file that is collected meanwhile is written again from it.
    """

    ref: ArtifactRef[Any]
    manifest: bytes | None = field(repr=False)
    summary: bytes = field(repr=False)
    files: list[PartFile] = field(repr=False)
    rewritable: list[Part | None] = field(repr=False)
    links: Sequence[str] = field(repr=False)


class Record(NamedTuple):
    """Where a value is. With no `manifest`, the last file holds it."""

    hash: str
    manifest: bytes | None
    files: list[PartFile]


class _Manifest(NamedTuple):
    """A manifest too large for a catalog row, as a part."""

    data: bytes
    hash: str
    kind: PartKind = "raw"

    def write(self, sink: IO[bytes]) -> None:
        sink.write(self.data)


class Artifacts:
    """The part of a registry that holds values, by the hash of their content."""

    def __init__(self, catalog: Catalog, parts: Parts) -> None:
        self.catalog, self.parts, self.cipher = catalog, parts, parts.cipher
        self._staged: WeakValueDictionary[int, Staged] = WeakValueDictionary()  # By id of ref.

    def stage(self, value: Any, as_: Any) -> Staged:
        """Encode a value and write the files that are not there yet."""
        encoded = codecs.encode(value, as_)
        rewritable, files, size = [], [], 0
        for part in encoded.parts:
            rewritable.append(None if part.hash is None else part)
            files.append(self.parts.keep(self.catalog, part))
            size += files[-1].size
        like: ArtifactRef[Any] = ArtifactRef(
            "", encoded.codec, size + len(encoded.manifest), encoded.is_table
        )
        return self.stage_manifest(
            like, encoded.manifest, encoded.summary(), files, rewritable, encoded.refs
        )

    def stage_manifest(
        self,
        like: ArtifactRef[Any],
        manifest: bytes,
        summary: Summary,
        files: list[PartFile],
        rewritable: list[Part | None],
        links: Sequence[str],
    ) -> Staged:
        """Stage a value whose files are written. `like` gives its codec and size."""
        digest = self._hash(manifest, files)
        spills = len(manifest) > INLINE_LIMIT
        if spills:
            rewritable.append(spill := _Manifest(manifest, blake3(manifest).hexdigest()))
            files.append(self.parts.keep(self.catalog, spill))
        staged = Staged(
            replace(like, hash=digest, inline=None if files else manifest),
            None if spills else self.cipher.encrypt(manifest, digest),
            self.cipher.encrypt(summary.to_json().encode(), digest),
            files,
            rewritable,
            links,
        )
        self._staged[id(staged.ref)] = staged
        return staged

    def record(self, tx: Transaction, staged: Staged) -> None:
        """Enter a staged value in the catalog, or refresh and so repair its entry."""
        ref = staged.ref
        self._staged.pop(id(ref), None)
        for target in staged.links:
            self.touch(tx, target)
        if staged.files:
            # gc deletes files only inside a write transaction, so a file that is here now stays.
            self._restore(tx, staged)
            self._record_files(tx, ref.hash, staged.files)
        row = (ref.hash, ref.codec, ref.size, int(ref.is_table), len(staged.files), time.time())
        tx.execute(
            "INSERT INTO artifacts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hash) DO UPDATE "
            "SET part_count = excluded.part_count, put_at = excluded.put_at, "
            "manifest = excluded.manifest, summary = excluded.summary",
            (*row, staged.manifest, staged.summary),
        )
        if staged.links:
            tx.executemany(
                "INSERT INTO links VALUES (?, ?) ON CONFLICT DO NOTHING",
                [(ref.hash, target) for target in staged.links],
            )

    def touch(self, tx: Transaction, digest: str) -> None:
        """Count a recorded value as just put, or raise `MissingArtifact`."""
        if not tx.execute("UPDATE artifacts SET put_at = ? WHERE hash = ?", (time.time(), digest)):
            raise missing(digest)

    def require(self, db: Reader, digest: str) -> None:
        """Raise `MissingArtifact` unless the value is recorded."""
        if not db.rows("SELECT 1 FROM artifacts WHERE hash = ?", (digest,)):
            raise missing(digest)

    def ref(self, db: Reader, digest: str) -> ArtifactRef[Any]:
        """The handle on a recorded value."""
        for row in db.rows(f"SELECT {REF_COLUMNS} FROM artifacts a WHERE hash = ?", (digest,)):
            return self.ref_from(digest, row)
        raise missing(digest)

    def resolve(self, db: Reader, handle: Handle) -> ArtifactRef[Any]:
        """A full handle, given one, a hash, or an `ArtifactRef` made from a hash alone."""
        if isinstance(handle, ArtifactRef) and handle.codec:
            return handle
        return self.ref(db, hash_in(handle))

    def ref_from(self, digest: str, row: Row) -> ArtifactRef[Any]:
        """A handle from `REF_COLUMNS`. Damaged bytes are left out, for `get` to report."""
        codec, size, is_table, manifest = row
        try:
            inline = manifest and self.open(Record(digest, manifest, [])).manifest
        except CorruptArtifact:
            inline = None
        return ArtifactRef(digest, codec, size, bool(is_table), inline)

    def summary(self, handle: Handle) -> Summary:
        """The description made when the value was stored."""
        digest = hash_in(handle)
        if staged := self._staged.get(id(handle)):
            stored = staged.summary
        elif rows := self.catalog.rows("SELECT summary FROM artifacts WHERE hash = ?", (digest,)):
            stored = rows[0][0]
        else:
            raise missing(digest)
        try:
            return Summary.from_json(self.cipher.decrypt(stored, digest))
        except (OSError, ValueError) as error:
            raise corrupt(digest, "its summary is damaged") from error

    def records(self, db: Reader, handles: Iterable[Handle]) -> dict[str, Record]:
        """Where each of these values is, by hash. Raises `MissingArtifact`."""
        found: dict[str, Record] = {}
        wanted = []
        for handle in handles:
            if staged := self._staged.get(id(handle)):
                self._restore(db, staged)
                found[staged.ref.hash] = Record(staged.ref.hash, staged.manifest, staged.files)
            else:
                wanted.append(hash_in(handle))
        for digest, manifest, *file in rows_in(
            db,
            "SELECT a.hash, a.manifest, p.hash, p.file, p.size, p.shape FROM artifacts a "
            "LEFT JOIN parts p ON p.artifact = a.hash WHERE a.hash IN ({}) ORDER BY p.ordinal",
            [digest for digest in wanted if digest not in found],
        ):
            record = found.setdefault(digest, Record(digest, manifest, []))
            if file[0] is not None:
                record.files.append(PartFile(*file))
        for digest in wanted:
            if digest not in found:
                raise missing(digest)
        return found

    def open(self, record: Record, thorough: bool = True) -> Stored:
        """Check a value and hand it over for decoding. See `Parts.damage` for `thorough`."""
        for file in record.files:
            if problem := self.parts.damage(file.file, thorough):
                raise corrupt(record.hash, problem)
        sources = [PartSource(self.parts, file.file) for file in record.files]
        try:
            if record.manifest is not None:
                manifest = self.cipher.decrypt(record.manifest, record.hash)
            else:
                with sources.pop().open() as source:
                    manifest = source.read()
        except OSError as error:
            where = "its entry" if record.manifest is not None else record.files[-1].file
            raise corrupt(record.hash, f"{where} cannot be read, as {error}") from error
        if self._hash(manifest, record.files[: len(sources)]) != record.hash:
            raise corrupt(record.hash, "its entry in the catalog does not match its hash")
        return Stored(manifest, sources)

    @contextmanager
    def reading(self, handles: Mapping[str, Handle], whole: bool) -> Iterator[dict[str, Stored]]:
        """Open values for decoding. If that fails and one is damaged, say which."""
        inline = {
            label: Stored(handle.inline)
            for label, handle in handles.items()
            if isinstance(handle, ArtifactRef) and handle.inline is not None
        }
        records = self.records(self.catalog, [h for key, h in handles.items() if key not in inline])
        # Decryption authenticates whatever it reads, so a checksum would add nothing.
        thorough = whole and not self.cipher.encrypts
        opened = {digest: self.open(record, thorough) for digest, record in records.items()}
        try:
            yield {key: inline.get(key) or opened[hash_in(h)] for key, h in handles.items()}
        except Exception:
            for record in records.values():
                self.open(record)
            raise

    def _hash(self, manifest: bytes, files: list[PartFile]) -> str:
        return self.cipher.disguise(codecs.content_hash(manifest, [file.hash for file in files]))

    def _restore(self, db: Reader, staged: Staged) -> None:
        for index, part in enumerate(staged.rewritable):
            if not self.parts.is_collected(db, staged.files[index].file):
                continue
            if part is None:
                raise MissingArtifact(STREAM_COLLECTED)
            staged.files[index] = self.parts.write(part)

    def _record_files(self, tx: Transaction, digest: str, files: list[PartFile]) -> None:
        rows = [(digest, ordinal, *file) for ordinal, file in enumerate(files)]
        if tx.rows("SELECT * FROM parts WHERE artifact = ? ORDER BY ordinal", (digest,)) == rows:
            return
        tx.execute("DELETE FROM parts WHERE artifact = ?", (digest,))
        tx.executemany("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", rows)
        # Values that share a part share its newest file, so one repair fixes them all.
        tx.executemany(
            "UPDATE parts SET file = ?, size = ?, shape = ? WHERE hash = ? AND file <> ?",
            [(file.file, file.size, file.shape, file.hash, file.file) for file in set(files)],
        )


def hash_in(handle: Handle) -> str:
    """The hash of a handle, or the hash itself."""
    if isinstance(handle, ArtifactRef):
        return handle.hash
    if not isinstance(handle, str):
        raise TypeError(f"Expected an ArtifactRef or a hash, not {type(handle).__name__}.")
    return handle


def missing(digest: str) -> MissingArtifact:
    """The error for a hash that the catalog does not have."""
    return MissingArtifact(
        f"No value has the hash {digest}: it was collected, or belongs to another registry."
    )


def corrupt(digest: str, problem: str) -> CorruptArtifact:
    """The error for a value that cannot be read as it was written."""
    return CorruptArtifact(
        f"The value {digest} is damaged: {problem}. Put the value again, or restore a backup."
    )
