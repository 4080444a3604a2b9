"""Values to bytes and back, exactly, with a hash of their content and a bounded summary."""

from lazy_dagster._exports import public_names
from lazy_dagster.codecs.base import (
    ArtifactRef as ArtifactRef,
    CodecError as CodecError,
    Encoded as Encoded,
    Part as Part,
    PartKind as PartKind,
    Source as Source,
    Stored as Stored,
    content_hash as content_hash,
)
from lazy_dagster.codecs.declared import register_codec as register_codec
from lazy_dagster.codecs.dynamic import Undeclared as Undeclared
from lazy_dagster.codecs.summary import Summary as Summary
from lazy_dagster.codecs.values import (
    decode as decode,
    decode_many as decode_many,
    encode as encode,
    is_table_type as is_table_type,
    part_hash as part_hash,
    plain_data as plain_data,
    plain_json as plain_json,
    unsupported as unsupported,
)

__all__ = public_names(globals())
