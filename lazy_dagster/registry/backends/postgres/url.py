"""The URL of a registry that several hosts share. It never holds a secret."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from lazy_dagster.registry.errors import RegistryError

EXAMPLE = "postgresql://user@host/database?blobs=s3://bucket/prefix"
_BLOBS = re.compile(r"s3://[A-Za-z0-9._-]{3,255}(/[^/?#@\0]+)*")
_SCHEMA = re.compile(r"[a-z_][a-z0-9_]{0,62}")
_SECRET = re.compile(r"password\s*=|[?&][^=&]*(password|secret|scram_)|\bpwd\s*=", re.IGNORECASE)


class SharedUrl(NamedTuple):
    """`server` is the URL for libpq: all of it but the parameters that are ours."""

    server: str
    schema: str
    blobs: str | None
    patience: float


def parse(url: str) -> SharedUrl:
    """Take a URL apart. No error quotes it, since one that is wrong may hold a secret."""
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgresql", "postgres"):
        raise RegistryError(
            f"A registry cannot be kept at a {scheme[:20]}:// URL. Give a folder, or {EXAMPLE}."
        )
    address, _, query = url.partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {unquote(name): unquote(value) for name, _, value in pairs}
    if ":" in rest.rpartition("@")[0] or _SECRET.search(unquote(url)):
        raise RegistryError(
            "The registry's URL holds a password, which logs and Dagster's UI would show. Take it "
            "out, and set PGPASSWORD or PGPASSFILE, and the AWS_ variables for the bucket."
        )
    schema, blobs = options.pop("schema", "lazy_dagster"), options.pop("blobs", None)
    if not _SCHEMA.fullmatch(schema):
        raise RegistryError("schema= takes up to 63 lower-case letters, digits and underscores.")
    if blobs is not None and not _BLOBS.fullmatch(blobs := blobs.rstrip("/")):
        raise RegistryError(
            "blobs= must be s3://bucket/prefix. With a shared catalog, files in one host's folder "
            "would be missing on the others, whose gc could not see them either."
        )
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", patience := options.pop("patience", "120")):
        raise RegistryError("patience= is how many seconds to wait for a server that is away.")
    query = "&".join(f"{quote(name)}={quote(value, safe='')}" for name, value in options.items())
    return SharedUrl(f"{address}?{query}".removesuffix("?"), schema, blobs, float(patience))
