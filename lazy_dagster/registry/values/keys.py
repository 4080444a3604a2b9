"""Making an encryption key, and opening a catalog with one or without."""

import base64
import os
from collections.abc import Sequence

from lazy_dagster._extras import require_extra
from lazy_dagster.registry.catalog import Catalog
from lazy_dagster.registry.errors import EncryptionError
from lazy_dagster.registry.schema import migrate
from lazy_dagster.registry.values.cipher import Cipher

Keys = str | Sequence[str] | None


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
    require_extra("Encryption", "encryption", "cryptography", error=EncryptionError)
    from lazy_dagster.registry.values.encryption import KeyedCipher, new_keyring, parse_keys

    keys = parse_keys(key)
    if "keyring" not in migrate(catalog, {"keyring": new_keyring(keys[0])}):
        raise EncryptionError(
            f"A key was given, but the registry at {shown} is not encrypted and would store values "
            "in the clear. Use a new location, or open it without key= and LAZY_DAGSTER_KEY."
        )
    return KeyedCipher(catalog, keys, shown)
