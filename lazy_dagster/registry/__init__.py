"""Immutable values by content hash, named heads that point at them, and SQL over both."""

from lazy_dagster.registry.backends.location import default_location
from lazy_dagster.registry.catalog import Catalog, Reader, Transaction
from lazy_dagster.registry.errors import (
    CommitUnknown,
    CorruptArtifact,
    EncryptionError,
    FormatError,
    HeadConflict,
    MissingArtifact,
    MissingHead,
    RegistryError,
    Unreachable,
)
from lazy_dagster.registry.heads.revisions import Head, Provenance, Revision
from lazy_dagster.registry.registry import Registry
from lazy_dagster.registry.values.artifacts import Staged
from lazy_dagster.registry.values.keys import generate_key

__all__ = [
    "Catalog",
    "CommitUnknown",
    "CorruptArtifact",
    "EncryptionError",
    "FormatError",
    "Head",
    "HeadConflict",
    "MissingArtifact",
    "MissingHead",
    "Provenance",
    "Reader",
    "Registry",
    "RegistryError",
    "Revision",
    "Staged",
    "Transaction",
    "Unreachable",
    "default_location",
    "generate_key",
]
