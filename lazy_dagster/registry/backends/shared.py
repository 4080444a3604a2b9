"""A registry for several hosts: a PostgreSQL catalog and the S3 prefix that belongs to it.

The catalog records where its files are, and the prefix holds the catalog's id. So no worker can
pair either with another, and no registry's gc meets another's files.
"""

import os

from lazy_dagster._extras import require_extra
from lazy_dagster.registry.backends.base import Backend
from lazy_dagster.registry.backends.postgres.url import EXAMPLE, parse
from lazy_dagster.registry.catalog import Catalog
from lazy_dagster.registry.errors import RegistryError


def open_shared(location: str, lease: float, create: bool) -> Backend:
    """See `open_backend`."""
    url = parse(location)
    require_extra("A shared registry", "postgres,s3", "psycopg", "boto3", error=RegistryError)
    from lazy_dagster.registry.backends.postgres.catalog import PostgresCatalog
    from lazy_dagster.registry.backends.s3.blobs import S3Blobs

    catalog = PostgresCatalog(url, lease)
    tables = catalog.tables()
    pairing = _pairing(catalog) if "pairing" in tables else {}
    absent = f"There is no registry at {location}."
    if not create and not ("settings" in tables and "blobs" in pairing):
        raise RegistryError(absent)
    if "blobs" not in pairing:
        if tables and "pairing" not in tables:
            raise RegistryError(
                f"The schema {url.schema} holds other tables, such as {tables[0]}. "
                "Name a new schema=."
            )
        if (blobs := url.blobs) is None:
            raise RegistryError(f"{absent} To make one, say where its files go: {EXAMPLE}.")
        catalog.install()
        # The id is stored first and the URL last, so a crash or a wrong bucket binds nothing.
        S3Blobs(blobs, _record(catalog, "id", os.urandom(16).hex())["id"], url.patience).claim()
        pairing = _record(catalog, "blobs", blobs)
    if url.blobs not in (None, pairing["blobs"]):
        raise RegistryError(
            f"This catalog keeps its files at {pairing['blobs']}, not {url.blobs}. "
            "Leave blobs= out of the URL, or name another schema= for a new registry."
        )
    store = S3Blobs(pairing["blobs"], pairing["id"], url.patience)
    return Backend(catalog, store, location, pairing["id"])


def _pairing(catalog: Catalog) -> dict[str, str]:
    return dict(catalog.rows("SELECT name, value FROM pairing"))


def _record(catalog: Catalog, name: str, value: str) -> dict[str, str]:
    """Set a value unless another process has, and return the stored values."""
    with catalog.write() as tx:
        tx.execute("INSERT INTO pairing VALUES (?, ?) ON CONFLICT DO NOTHING", (name, value))
    return _pairing(catalog)
