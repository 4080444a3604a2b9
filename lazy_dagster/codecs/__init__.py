"""Values to bytes and back, exactly, with a hash of their content and a bounded summary."""

from lazy_dagster.codecs.base import (
    ArtifactRef,
    CodecError,
    Encoded,
    Part,
    PartKind,
    Source,
    Stored,
    content_hash,
)
from lazy_dagster.codecs.declared import register_codec
from lazy_dagster.codecs.dynamic import Undeclared
from lazy_dagster.codecs.summary import Summary
from lazy_dagster.codecs.values import (
    decode,
    decode_many,
    encode,
    is_table_type,
    part_hash,
    plain_data,
    plain_json,
    unsupported,
)

__all__ = [
    "ArtifactRef",
    "CodecError",
    "Encoded",
    "Part",
    "PartKind",
    "Source",
    "Stored",
    "Summary",
    "Undeclared",
    "content_hash",
    "decode",
    "decode_many",
    "encode",
    "is_table_type",
    "part_hash",
    "plain_data",
    "plain_json",
    "register_codec",
    "unsupported",
]
