"""What encryption changes about storage, and the default of changing nothing."""

from collections.abc import Callable
from typing import IO

SEALED = "sealed:"


class Cipher:
    """Leaves everything as it is. `encryption.KeyedCipher` overrides each method."""

    encrypts = False

    def disguise(self, content_hash: str) -> str:
        """The hash under which content is known in this registry."""
        return content_hash

    def encrypt(self, data: bytes, owner: str) -> bytes:
        """Protect a small value, binding it to the hash that it belongs to."""
        return data

    def decrypt(self, data: bytes, owner: str) -> bytes:
        """Undo `encrypt`, or raise `OSError` if the bytes or their owner have changed."""
        return data

    def seal(self, text: str) -> str:
        """Protect text for a text column."""
        return text

    def unseal(self, text: str) -> str:
        """Undo `seal`."""
        return text

    def write(self, sink: IO[bytes], write: Callable[[IO[bytes]], str]) -> str:
        """Protect what `write` writes, binding it to the hash that `write` returns."""
        return write(sink)

    def read(self, file: IO[bytes], owner: str) -> IO[bytes]:
        """Undo `write`, seekably. Reading raises `OSError` where the bytes have changed."""
        return file
