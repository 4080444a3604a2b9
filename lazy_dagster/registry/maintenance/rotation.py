"""Changing the key of an encrypted registry while it is in use."""

import shutil
from typing import IO

from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import CorruptArtifact, EncryptionError
from lazy_dagster.registry.maintenance.retention import UPKEEP, let_writers_in
from lazy_dagster.registry.values.encryption import KeyedCipher, parse_keys
from lazy_dagster.registry.values.parts import PartSource, hash_of

_BATCH = 500


def rotate_key(registry: Core, key: str, reencrypt: bool) -> None:
    """See `Registry.rotate_key`. Each step leaves every value readable with the new key."""
    cipher = registry.cipher
    if not isinstance(cipher, KeyedCipher):
        raise EncryptionError(f"The registry at {registry.location} has no key to rotate.")
    wrapping = parse_keys([key])[0]
    with registry.catalog.lock(UPKEEP):
        cipher.rewrap(wrapping)
        registry.arguments["key"] = key
        damaged = [*_reencrypt_rows(registry), *_reencrypt_files(registry)] if reencrypt else []
    if damaged:
        raise CorruptArtifact(
            f"The key was rotated, but {len(damaged)} damaged values or files, such as "
            f"{damaged[0]}, could not be encrypted again. See verify()."
        )


def _reencrypt_rows(registry: Core) -> list[str]:
    cipher, after, damaged = registry.cipher, "", []
    while True:
        with registry.catalog.write() as tx:
            rows = tx.rows(
                "SELECT hash, manifest, summary FROM artifacts "
                "WHERE hash > ? ORDER BY hash LIMIT ?",
                (after, _BATCH),
            )
            for digest, *stored in rows:
                try:
                    fresh = [
                        s and cipher.encrypt(cipher.decrypt(s, digest), digest) for s in stored
                    ]
                except OSError:
                    damaged.append(digest)
                    continue
                tx.execute(
                    "UPDATE artifacts SET manifest = ?, summary = ? WHERE hash = ?",
                    (*fresh, digest),
                )
        if not rows:
            return damaged
        after = rows[-1][0]
        let_writers_in()


def _reencrypt_files(registry: Core) -> list[str]:
    parts, damaged = registry.artifacts.parts, []
    for (old,) in registry.catalog.rows("SELECT DISTINCT file FROM parts"):
        if parts.damage(old):
            damaged.append(old)
            continue

        def copy(sink: IO[bytes], old: str = old) -> str:
            with PartSource(parts, old).open() as source:
                shutil.copyfileobj(source, sink)
            return hash_of(old)

        new, _ = parts.write_bytes(old.split(".")[2], copy)
        # The old file is left for gc, as a reader may be about to read it.
        with registry.catalog.write() as tx:
            tx.execute(
                "UPDATE parts SET file = ? WHERE hash = ? AND file = ?", (new, hash_of(old), old)
            )
    return damaged
