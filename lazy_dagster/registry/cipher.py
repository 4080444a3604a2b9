"""What encryption changes about storage, and the default of changing nothing."""

import base64
import os
from collections.abc import Callable, Sequence
from typing import IO

from lazy_dagster.registry.catalog import Catalog
from lazy_dagster.registry.errors import EncryptionError
from lazy_dagster.registry.schema import migrate

Keys = str | Sequence[str] | None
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


def generate_key() -> str:
    """A new encryption key: 32 random bytes, as URL-safe base64."""
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


def unlock(catalog: Catalog, key: Keys, shown: str) -> Cipher:
    """Migrate the catalog and return its cipher. A new catalog is encrypted if there is a key."""
    if key is None:
        key = os.environ.get("LAZY_DAGSTER_KEY") or None
    if key is None:
        if "keyring" in migrate(catalog, {}):
            raise EncryptionError(
                f"The registry at {shown} is encrypted. Set LAZY_DAGSTER_KEY or pass key=."
            )
        return Cipher()
    try:
        from lazy_dagster.registry.encryption import KeyedCipher, new_keyring, parse_keys
    except ModuleNotFoundError as error:
        raise EncryptionError("Encryption needs: pip install 'lazy-dagster[encryption]'") from error
    keys = parse_keys(key)
    if "keyring" not in migrate(catalog, {"keyring": new_keyring(keys[0])}):
        raise EncryptionError(
            f"A key was given, but the registry at {shown} is not encrypted and would store values "
            "in the clear. Use a new location, or open it without key= and LAZY_DAGSTER_KEY."
        )
    return KeyedCipher(catalog, keys, shown)
