"""The content of the files that steps have read, and whether it is still the same."""

from blake3 import blake3

from lazy_dagster.journal.checkpoints import Files
from lazy_dagster.registry import Registry


def content_hash(path: str, registry: Registry) -> str | None:
    """Keyed like a value's hash, so that an encrypted catalog confirms no guess at the content."""
    digest = blake3()
    try:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return registry.cipher.disguise(digest.hexdigest())


def changed(files: Files, registry: Registry) -> dict[str, str]:
    """The new hash of each file that differs. One that was archived or deleted has not changed."""
    now = {path: content_hash(path, registry) for path in files}
    return {path: found for path, found in now.items() if found and found != files[path][0]}


def with_first_stamps(files: Files, earlier: Files) -> Files:
    """Content that was read before keeps that stamp, so a file that was only copied is not new."""
    stamps = {file[0]: file[1] for file in earlier.values()}
    return {path: [hash, stamps.get(hash, stamp)] for path, (hash, stamp) in files.items()}


def differing(recorded: Files, now: Files, recorded_at: float) -> list[str]:
    """The files of `now` whose content a record was not made from. This reads no file.

    A file that the record does not name differs if its content is new and it was written later.
    """
    known = {hash for hash, _ in recorded.values()}

    def differs(path: str, hash: str, stamp: str) -> bool:
        if path in recorded:
            return recorded[path][0] != hash
        return hash not in known and int(stamp.rpartition(":")[2] or 0) > recorded_at * 1e9

    return [path for path, file in now.items() if differs(path, *file)]
