"""What the registry raises."""

from lazy_dagster.registry.secrets import mask_secrets

NESTED_WRITE = (
    "This thread is already in a write transaction. Inside one, use commit(tx, ...) instead of "
    "put() or publish()."
)


class RegistryError(Exception):
    """The registry could not do what was asked."""

    def __str__(self) -> str:
        return mask_secrets(super().__str__())  # It may quote a server, a driver or a location.


class HeadConflict(RegistryError):
    """A compare-and-swap lost: the head is at `actual` (0 if there is none), not `expected`."""

    def __init__(self, name: str, partition: str | None, expected: int, actual: int) -> None:
        super().__init__(name, partition, expected, actual)
        self.name, self.partition, self.expected, self.actual = name, partition, expected, actual

    def __str__(self) -> str:
        return (
            f"{address(self.name, self.partition)}: expected revision {self.expected} but found "
            f"{self.actual or 'no head'}. Read the head again and decide from its value."
        )


class MissingHead(RegistryError, LookupError):
    """Nothing is published under that name, partition or revision."""


class MissingArtifact(RegistryError, LookupError):
    """No value has that hash: it was never stored here, or it has been collected."""


class CorruptArtifact(RegistryError):
    """A stored value is damaged or its file is gone. Putting the value again repairs it."""


class Unreachable(RegistryError):
    """A server was unreachable for the URL's `patience`. No commit was made."""


class CommitUnknown(RegistryError):
    """A commit was sent and no answer came, so it may or may not have been applied."""


class FormatError(RegistryError):
    """The location holds something that this version cannot safely use."""


class EncryptionError(RegistryError):
    """The key is missing, malformed or wrong."""


def address(name: str, partition: str | None) -> str:
    """A head's name and partition, as messages show them."""
    return f"{name} [{partition}]" if partition else name
