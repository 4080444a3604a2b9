"""Encryption at rest with AES-256-GCM.

The user's key wraps a keyring in the catalog. The ring holds one key for hashes, which never
changes because hashes are identities, and the data keys, of which the newest encrypts.
"""

import base64
import io
import os
from collections.abc import Callable, Sequence
from typing import IO, Any, cast

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lazy_dagster.registry.backends.base import Seekable
from lazy_dagster.registry.catalog import Catalog, Reader
from lazy_dagster.registry.errors import EncryptionError
from lazy_dagster.registry.schema import SET, settings
from lazy_dagster.registry.values.cipher import SEALED, Cipher

_KEY, _SALT, _TAG, _ID = 32, 24, 16, 4
_HEADER = _ID + _SALT
_CHUNK = 1 << 16
_NOT_AUTHENTIC = "its bytes failed authentication"


def parse_keys(given: str | Sequence[str]) -> list[bytes]:
    """Keys from a list, or from text with commas between them."""
    try:
        texts = given.split(",") if isinstance(given, str) else given
        keys = [base64.b64decode(text.strip(), b"-_", validate=True) for text in texts]
    except (ValueError, TypeError):
        keys = []
    if not keys or any(len(key) != _KEY for key in keys):
        raise EncryptionError(
            "An encryption key is 32 random bytes in base64, not a passphrase. "
            "Make one with lazy_dagster.registry.generate_key()."
        )
    return keys


def new_keyring(key: bytes) -> str:
    """A ring with a new hash key and a first data key, wrapped by `key`."""
    return _wrap(key, [os.urandom(_KEY), os.urandom(_KEY)])


class KeyedCipher(Cipher):
    """Every value and file gets its own key, from a data key and a salt, so no nonce repeats."""

    encrypts = True

    def __init__(self, catalog: Catalog, keys: list[bytes], shown: str) -> None:
        self._catalog, self._keys, self._shown = catalog, keys, shown
        self._ring = self._unwrap(catalog)

    def disguise(self, content_hash: str) -> str:
        return blake3(content_hash.encode(), key=self._ring[0]).hexdigest()

    def encrypt(self, data: bytes, owner: str) -> bytes:
        header = self._new_header()
        return header + self._aead(header).encrypt(_nonce(0), data, owner.encode())

    def decrypt(self, data: bytes, owner: str) -> bytes:
        return _open(self._aead(data[:_HEADER]), 0, data[_HEADER:], owner.encode())

    def seal(self, text: str) -> str:
        sealed = self.encrypt(text.encode(errors="surrogatepass"), SEALED)
        return SEALED + base64.b64encode(sealed).decode()

    def unseal(self, text: str) -> str:
        try:
            plain = self.decrypt(base64.b64decode(text.removeprefix(SEALED)), SEALED)
        except (OSError, ValueError) as error:
            raise EncryptionError(f"A sealed text in {self._shown} is damaged.") from error
        return plain.decode(errors="surrogatepass")

    def write(self, sink: IO[bytes], write: Callable[[IO[bytes]], str]) -> str:
        sink.write(header := self._new_header())
        chunks = _ChunkWriter(sink, self._aead(header))
        owner = write(cast(IO[bytes], chunks))
        chunks.emit(owner.encode())
        return owner

    def read(self, file: IO[bytes], owner: str) -> IO[bytes]:
        try:
            chunks = _ChunkReader(file, self._aead(file.read(_HEADER)), owner.encode())
        except BaseException:
            file.close()
            raise
        return io.BufferedReader(chunks, _CHUNK)

    def rewrap(self, key: bytes) -> None:
        """Store the ring with one more data key under `key`, and encrypt with that from now on."""
        with self._catalog.write() as tx:
            ring = [*self._unwrap(tx), os.urandom(_KEY)]
            tx.execute(SET, ("keyring", _wrap(key, ring)))
            self._keys = [key, *self._keys]
        self._ring = ring

    def _new_header(self) -> bytes:
        return (len(self._ring) - 1).to_bytes(_ID) + os.urandom(_SALT)

    def _aead(self, header: bytes) -> AESGCM:
        number = int.from_bytes(header[:_ID])
        if number >= len(self._ring):  # Another process has rotated the key.
            self._ring = self._unwrap(self._catalog)
        if not 0 < number < len(self._ring):
            raise OSError(_NOT_AUTHENTIC)
        return AESGCM(blake3(header, key=self._ring[number]).digest())

    def _unwrap(self, db: Reader) -> list[bytes]:
        wrapped = base64.b64decode(settings(db)["keyring"])
        for key in self._keys:
            try:
                ring = AESGCM(key).decrypt(wrapped[:12], wrapped[12:], b"keyring")
            except InvalidTag:
                continue
            return [ring[start : start + _KEY] for start in range(0, len(ring), _KEY)]
        raise EncryptionError(
            f"That key does not open the registry at {self._shown}. "
            "If the key has been rotated, give the new one."
        )


class _ChunkWriter(io.RawIOBase):
    """Encrypts numbered chunks. The last is short and names the owner, so none can be cut off."""

    def __init__(self, sink: IO[bytes], aead: AESGCM) -> None:
        self._sink, self._aead = sink, aead
        self._pending = bytearray()
        self._count = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._count * _CHUNK + len(self._pending)

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        rest = memoryview(data).cast("B") if size else memoryview(b"")
        while rest:
            room = _CHUNK - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == _CHUNK:
                self.emit(b"")
        return size

    def emit(self, owner: bytes) -> None:
        self._sink.write(self._aead.encrypt(_nonce(self._count), self._pending, owner))
        self._pending = bytearray()
        self._count += 1


class _ChunkReader(Seekable):
    def __init__(self, file: IO[bytes], aead: AESGCM, owner: bytes) -> None:
        self._file, self._aead, self._owner = file, aead, owner
        self._last = max(file.seek(0, os.SEEK_END) - _HEADER, 0) // (_CHUNK + _TAG)
        self.size = self._last * _CHUNK + len(self._chunk(self._last))

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        number, start = divmod(self.position, _CHUNK)
        piece = memoryview(self._chunk(number))[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self.position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _chunk(self, number: int) -> bytes:
        self._file.seek(_HEADER + number * (_CHUNK + _TAG))
        owner = self._owner if number == self._last else b""
        return _open(self._aead, number, self._file.read(_CHUNK + _TAG), owner)


def _wrap(key: bytes, ring: list[bytes]) -> str:
    nonce = os.urandom(12)
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, b"".join(ring), b"keyring")).decode()


def _nonce(number: int) -> bytes:
    return number.to_bytes(12)


def _open(aead: AESGCM, number: int, data: bytes, owner: bytes) -> bytes:
    try:
        return aead.decrypt(_nonce(number), data, owner)
    except InvalidTag:
        raise OSError(_NOT_AUTHENTIC) from None
