"""Immutable values by content hash, named heads that point at them, and SQL over both."""

from lazy_dagster._exports import public_names
from lazy_dagster.registry.backends.location import default_location as default_location
from lazy_dagster.registry.catalog import (
    Catalog as Catalog,
    Reader as Reader,
    Transaction as Transaction,
)
from lazy_dagster.registry.errors import (
    CommitUnknown as CommitUnknown,
    CorruptArtifact as CorruptArtifact,
    EncryptionError as EncryptionError,
    FormatError as FormatError,
    HeadConflict as HeadConflict,
    MissingArtifact as MissingArtifact,
    MissingHead as MissingHead,
    RegistryError as RegistryError,
    Unreachable as Unreachable,
)
from lazy_dagster.registry.heads.revisions import (
    Head as Head,
    Provenance as Provenance,
    Revision as Revision,
)
from lazy_dagster.registry.registry import Registry as Registry
from lazy_dagster.registry.values.artifacts import Staged as Staged
from lazy_dagster.registry.values.keys import generate_key as generate_key

__all__ = public_names(globals())
