"""One consistent state of the registry for programs outside it: a DuckDB file, or SELECTs."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from lazy_dagster.codecs.tables.sql_types import identifier, replaced, rewritten
from lazy_dagster.registry.backends.local.blobs import sync
from lazy_dagster.registry.backends.location import Location, absolute
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import MissingHead, RegistryError
from lazy_dagster.registry.heads.revisions import Head
from lazy_dagster.registry.heads.store import AsOf, names
from lazy_dagster.registry.query import catalog_tables
from lazy_dagster.registry.query.selects import Selects
from lazy_dagster.registry.query.session import Session, new_connection
from lazy_dagster.registry.query.widening import types_of
from lazy_dagster.registry.values.parts import PartSource, hash_of


class Frozen(NamedTuple):
    """The heads of some names as of one commit, and for each a SELECT that any DuckDB can run."""

    heads: dict[str, dict[str, Head]]
    selects: dict[str, str]


def freeze(
    registry: Core,
    wanted: Iterable[str] | None,
    partitions: Iterable[str] | None,
    as_of: AsOf,
    export_to: Location | None,
    allow_missing: bool,
) -> Frozen:
    """See `Registry.freeze`."""
    keys = None if partitions is None else [*partitions, ""]
    folder = None if export_to is None else _local(export_to)
    with registry.catalog.read() as view, closing(new_connection(registry.encrypted)) as connection:
        chosen = names(view, "", as_of) if wanted is None else wanted
        chosen = [chosen] if isinstance(chosen, str) else chosen
        heads = {name: registry.revisions.many(view, name, keys, as_of) for name in chosen}
        absent = [name for name, found in heads.items() if not found]
        if absent and wanted is not None and not allow_missing:
            raise MissingHead(f"Nothing that was asked for is published as {', '.join(absent)}.")
        selects = Selects(
            view, registry.artifacts, connection, lambda file: _plain(registry, file, folder)
        )
        texts = {
            name: selects.of_values(name, {key: head.ref for key, head in found.items()})
            for name, found in heads.items()
            if found
        }
    return Frozen(heads, texts)


def snapshot(
    registry: Core, target: Location, wanted: Iterable[str] | None, as_of: AsOf, catalog: bool
) -> Path:
    """See `Registry.snapshot`."""
    path = _local(target)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        draft = Path(scratch, "draft.duckdb")
        with registry.catalog.read() as view:
            session = Session(registry, view, as_of, str(draft))
            paths = session.paths(wanted).items()
            tables = {at: session.selects.of_name(name, wide_as_text=True) for name, at in paths}
            for table in catalog_tables.TABLES if catalog else ():
                tables[catalog_tables.SCHEMA, table] = session.catalog_table(table, [])
        with closing(session.connection) as connection:
            for at, select in tables.items():
                session.define(at, _without_tuples(connection, select), "TABLE")
            connection.execute("CHECKPOINT")
        sync(draft)
        Path(f"{path}.wal").unlink(missing_ok=True)  # It would be replayed onto the new file.
        draft.replace(path)
    return path


def _local(location: Location) -> Path:
    if "://" in (path := absolute(location)):
        raise RegistryError("A snapshot or an export is written to a local path, not to a URL.")
    return Path(path)


def _without_tuples(connection: DuckDBPyConnection, select: str) -> str:
    """The oldest storage format has no tuples, so they become structs."""
    cells = {
        column: rewritten(identifier(column), kind, lambda *_: None, loosen=True)
        for column, kind in types_of(connection.sql(select)).items()
        if "TUPLE(" in str(kind)
    }
    return replaced(select, cells)


def _plain(registry: Core, file: str, export_to: Path | None) -> str:
    source = PartSource(registry.artifacts.parts, file)
    if source.path:
        return source.path
    if export_to is None:
        raise RegistryError(
            f"Other programs cannot read the files of {registry.location}, which are encrypted or "
            "remote. Pass export_to=, a folder for plain copies, and delete it afterwards."
        )
    copy = export_to / f"{hash_of(file)}.parquet"
    if not copy.exists():
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=copy.parent)
        with open(descriptor, "wb") as sink, source.open() as plain:
            shutil.copyfileobj(plain, sink, 1 << 20)
        os.replace(draft, copy)
    return str(copy)
