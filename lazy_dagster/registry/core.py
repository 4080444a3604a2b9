"""The part of a registry that runs need: storing, publishing and reading values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar, get_args, get_origin, overload

from lazy_dagster import codecs
from lazy_dagster.codecs import ArtifactRef, CodecError, Stored, Summary
from lazy_dagster.registry.backends.location import Location, default_location, open_backend
from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.registry.errors import CommitUnknown, MissingHead
from lazy_dagster.registry.heads.revisions import Head, Provenance, Revision, check_address
from lazy_dagster.registry.heads.store import Heads, Listing, listing, names
from lazy_dagster.registry.provenance.sources import Source
from lazy_dagster.registry.values.artifacts import Artifacts, Handle, Staged
from lazy_dagster.registry.values.keys import Keys, unlock
from lazy_dagster.registry.values.parts import Parts

_MISSING_KEYS_SHOWN = 20
T = TypeVar("T")
# Without `as_`, a model comes back as plain data, and a table as the kind that was stored.
Plain = TypeVar("Plain", bool, int, float, str, bytes)
Columns = Sequence[Any] | None


class Core:
    """Values and heads. `Registry` adds SQL and maintenance, and is the class to use."""

    def __init__(
        self,
        location: Location | None = None,
        *,
        key: Keys = None,
        lease: float = 60.0,
        create: bool = True,
    ) -> None:
        if not lease > 0:
            raise ValueError(f"lease is a positive number of seconds, not {lease}.")
        backend = open_backend(default_location() if location is None else location, lease, create)
        self.arguments: dict[str, Any] = {"location": backend.location, "key": key, "lease": lease}
        self.location, self.catalog, self.blobs = backend.location, backend.catalog, backend.blobs
        self.identity, self.shared = backend.identity, backend.blobs.shared
        self.cipher = unlock(self.catalog, key, self.location)
        self.encrypted = self.cipher.encrypts
        self.artifacts = Artifacts(self.catalog, Parts(self.blobs, self.cipher))
        self.revisions = Heads(self.artifacts)

    @overload
    def put(self, value: Any, as_: type[T]) -> ArtifactRef[T]: ...
    @overload
    def put(self, value: Any, as_: object = ...) -> ArtifactRef[Any]: ...
    def put(self, value: Any, as_: Any = Any) -> ArtifactRef[Any]:
        """Store a value under its hash. With no head or pin, it lasts for gc's grace period."""
        staged = self.stage(value, as_)
        with self.catalog.write() as tx:
            return self._record(tx, staged)

    @overload
    def get(self, ref: ArtifactRef[Plain]) -> Plain: ...
    @overload
    def get(self, ref: Handle, as_: type[T], columns: Columns = None, where: Any = None) -> T: ...
    @overload
    def get(
        self, ref: Handle, as_: object = None, columns: Columns = None, where: Any = None
    ) -> Any: ...
    def get(
        self, ref: Handle, as_: Any = None, columns: Sequence[Any] | None = None, where: Any = None
    ) -> Any:
        """A fresh, writable copy of a value, as the type `as_`.

        `columns` and `where` (`[("rate", ">", 1)]`, or a pyarrow expression) are pushed down to a
        table's file. Raises `MissingArtifact` or `CorruptArtifact`.
        """
        if isinstance(ref, ArtifactRef) and ref.inline is not None:
            return codecs.decode(Stored(ref.inline), as_, columns=columns, where=where)
        with self.artifacts.reading({"": ref}, columns is None and where is None) as stored:
            return codecs.decode(stored[""], as_, columns=columns, where=where)

    def ref(self, hash: str) -> ArtifactRef[Any]:
        """The handle on a stored value. Raises `MissingArtifact`."""
        return self.artifacts.ref(self.catalog, hash)

    def summary(self, ref: Handle) -> Summary:
        """A bounded description of a value, without reading it."""
        return self.artifacts.summary(ref)

    def publish(
        self,
        name: str,
        value: Any,
        *,
        partition: str | None = None,
        expected: int | None = None,
        as_: Any = Any,
        provenance: Provenance | None = None,
        token: str | None = None,
    ) -> Head:
        """Make `value`, or the value behind an `ArtifactRef`, the head of a name.

        Raises `HeadConflict` unless the head is at revision `expected`: 0 means that there must be
        none, and None accepts any. Publishing the current value again makes no revision. A call
        that repeats an earlier one's `token` returns the revision that it made and changes nothing.
        """
        check_address(name, partition)
        staged = value if isinstance(value, ArtifactRef) else self.stage(value, as_)
        attempt = token or os.urandom(8).hex()

        def try_once(repeated: bool) -> Head:
            with self.catalog.write() as tx:
                if repeated and (made := self.revisions.find(tx, name, partition, token=attempt)):
                    return made
                ref = self._record(tx, staged)
                head = self.revisions.move(tx, name, partition, ref, provenance, expected, attempt)
                return head or self.revisions.require(tx, name, partition, None)

        with suppress(CommitUnknown):
            return try_once(repeated=token is not None)
        return try_once(repeated=True)

    def head(self, name: str, partition: str | None = None) -> Head | None:
        """The current head of a name and partition, or None."""
        return self.revisions.one(self.catalog, name, partition)

    def heads(self, name: str, partitions: Iterable[str] | None = None) -> dict[str, Head]:
        """The heads of all of a name's partitions, or of those asked for that have one.

        An unpartitioned head has the key `""`.
        """
        return self.revisions.many(self.catalog, name, partitions)

    @overload
    def load(
        self,
        name: str,
        partition: str | None = None,
        *,
        as_: type[T],
        columns: Columns = None,
        where: Any = None,
        revision: int | None = None,
    ) -> T: ...
    @overload
    def load(
        self,
        name: str,
        partition: str | None = None,
        *,
        as_: object = None,
        columns: Columns = None,
        where: Any = None,
        revision: int | None = None,
    ) -> Any: ...
    def load(
        self,
        name: str,
        partition: str | None = None,
        *,
        as_: Any = None,
        columns: Sequence[Any] | None = None,
        where: Any = None,
        revision: int | None = None,
    ) -> Any:
        """`get` the value of a head, or of an earlier `revision`. Raises `MissingHead`."""
        head = self.revisions.require(self.catalog, name, partition, revision)
        return self.get(head.ref, as_, columns, where)

    @overload
    def gather(
        self, refs: Mapping[str, Handle], as_: type[T], columns: Columns = None, where: Any = None
    ) -> T: ...
    @overload
    def gather(
        self, refs: Mapping[str, Handle], as_: object, columns: Columns = None, where: Any = None
    ) -> Any: ...
    def gather(
        self,
        refs: Mapping[str, Handle],
        as_: Any,
        columns: Sequence[Any] | None = None,
        where: Any = None,
    ) -> Any:
        """Read values by partition key in one shape, whether there are none, one or many.

        `as_` is `dict[str, T]`, `list[T]`, or a table type, for which the tables are joined end to
        end with a `partition` column. `T` may be `ArtifactRef[X]`, which loads nothing.
        """
        whole = columns is None and where is None
        if codecs.is_table_type(as_):
            with self.artifacts.reading(refs, whole) as stored:
                return codecs.decode_many(stored, as_, columns=columns, where=where)

        container, arguments = get_origin(as_) or as_, get_args(as_)
        keyed = container in (dict, Mapping) and arguments[:1] in ((), (str,))
        if not keyed and container not in (list, Sequence):
            raise TypeError(
                f"Partitions are read as dict[str, T], list[T] or a table, not as {as_}."
            )
        item = arguments[-1] if arguments and arguments[-1] is not Any else None
        values: dict[str, Any] = {}
        if (get_origin(item) or item) is ArtifactRef:
            values = {key: self.artifacts.resolve(self.catalog, ref) for key, ref in refs.items()}
        else:
            with self.artifacts.reading(refs, whole) as stored:
                for key, one in stored.items():
                    try:
                        values[key] = codecs.decode(one, item, columns=columns, where=where)
                    except CodecError as error:
                        raise error.inside(f"[{key!r}]") from None
        return values if keyed else list(values.values())

    @overload
    def load_many(
        self,
        name: str,
        partitions: Sequence[str] | None = None,
        *,
        as_: type[T],
        columns: Columns = None,
        where: Any = None,
        allow_missing: bool = False,
    ) -> T: ...
    @overload
    def load_many(
        self,
        name: str,
        partitions: Sequence[str] | None = None,
        *,
        as_: object = ...,
        columns: Columns = None,
        where: Any = None,
        allow_missing: bool = False,
    ) -> Any: ...
    def load_many(
        self,
        name: str,
        partitions: Sequence[str] | None = None,
        *,
        as_: Any = dict,
        columns: Sequence[Any] | None = None,
        where: Any = None,
        allow_missing: bool = False,
    ) -> Any:
        """`gather` a name's partitions, by default all. `MissingHead` names any that are absent."""
        heads = self.heads(name, partitions)
        absent = [key for key in partitions or () if key not in heads]
        if absent and not allow_missing:
            more = len(absent) - _MISSING_KEYS_SHOWN
            raise MissingHead(
                f"{name} has no value for {', '.join(map(repr, absent[:_MISSING_KEYS_SHOWN]))}"
                f"{f' and {more} more' if more > 0 else ''}. "
                "Publish them, or pass allow_missing=True."
            )
        return self.gather({key: head.ref for key, head in heads.items()}, as_, columns, where)

    def history(self, name: str, partition: str | None = None) -> list[Revision]:
        """Every revision of a head, oldest first, including removals and collected values."""
        return self.revisions.history(self.catalog, name, partition)

    def names(self, prefix: str = "") -> list[str]:
        """The names that have a head and start with `prefix`, in order."""
        return names(self.catalog, prefix)

    def ls(self, prefix: str = "") -> list[Listing]:
        """`names`, each with its number of partitions, its last key and when it last changed."""
        return listing(self.catalog, prefix)

    def stage(self, value: Any, as_: Any = Any) -> Staged:
        """Encode a value and write its files, ready for `commit`. The catalog is not changed."""
        return self.artifacts.stage(value, as_)

    def commit(
        self,
        tx: Transaction,
        value: Staged | ArtifactRef[Any],
        name: str | None = None,
        partition: str | None = None,
        provenance: Provenance | None = None,
        expected: int | None = None,
        sources: Sequence[Source] | None = (),
    ) -> Head | None:
        """Inside `catalog.write()`: record a value and, given a name, publish it.

        Returns the head as it then is. The same value makes no revision but takes the new
        provenance, and a head with a greater `provenance.order` is left alone. `sources` are the
        heads that the value was made from, or `None` to leave those as they are.
        """
        if name is None or isinstance(value, Staged):
            ref = self._record(tx, value)
        else:  # A head keeps its value from gc, so one that is stored already need not be touched.
            self.artifacts.require(tx, value.hash)
            ref = self.artifacts.resolve(tx, value)
        if name is None:
            return None
        return self.revisions.move(tx, name, partition, ref, provenance, expected, None, sources)

    def retract(self, tx: Transaction, name: str, partition: str | None, key: str) -> bool:
        """Inside `catalog.write()`: remove a head if the run `key` wrote it. History stays."""
        head = self.revisions.one(tx, name, partition)
        if head is None or head.provenance.key != key:
            return False
        self.revisions.remove(tx, name, partition, head.provenance)
        return True

    def seal(self, text: str) -> str:
        """Free text as the catalog should hold it: encrypted, if the registry is."""
        return self.cipher.seal(text)

    def unseal(self, text: str) -> str:
        """Undo `seal`."""
        return self.cipher.unseal(text)

    def close(self) -> None:
        """Close the catalog's connections. Using the registry again reopens them."""
        self.catalog.close()

    def _record(self, tx: Transaction, value: Staged | ArtifactRef[Any]) -> ArtifactRef[Any]:
        if isinstance(value, Staged):
            self.artifacts.record(tx, value)
            return value.ref
        self.artifacts.touch(tx, value.hash)
        return self.artifacts.resolve(tx, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Core.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"
