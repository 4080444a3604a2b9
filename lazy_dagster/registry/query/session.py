"""A private in-memory DuckDB database in which the registry's names are views."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import duckdb
from blake3 import blake3
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from lazy_dagster.codecs.tables.sql_types import identifier, literal
from lazy_dagster.registry.catalog import View
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import MissingHead, RegistryError
from lazy_dagster.registry.heads.store import AsOf, names
from lazy_dagster.registry.query import catalog_tables
from lazy_dagster.registry.query.references import Params, TablePath, Uses, references
from lazy_dagster.registry.query.repeatable import Repeatable, repeatable
from lazy_dagster.registry.query.selects import Selects
from lazy_dagster.registry.values.artifacts import Handle
from lazy_dagster.registry.values.parts import PartSource

_DATABASE = "lazy dagster"  # Not "memory", which would shadow the names under memory/.
_LISTS_TABLES = re.compile(r"^\s*show\s+(all|tables)\b|\bfrom\s+information_schema\.", re.I)
_RESERVED = {"system", "temp", "main", "information_schema", "pg_catalog", _DATABASE}


class Session:
    """Defines views from one state of the catalog. They keep that state after `view` closes."""

    def __init__(self, registry: Core, view: View, as_of: AsOf, file: str = "") -> None:
        self._registry, self._view, self._as_of = registry, view, as_of
        self.connection = new_connection(registry.encrypted, file)
        self.selects = Selects(view, registry.artifacts, self.connection, self._locate, as_of)

    def define(self, path: TablePath, select: str, kind: str = "VIEW") -> None:
        """Create a view or a table, and the schemas around it."""
        for end in range(1, len(path)):
            self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(*path[:end])}")
        self.connection.execute(f"CREATE {kind} {identifier(*path)} AS {select}")

    def catalog_table(self, table: str, uses: Uses) -> str:
        """The SELECT of one of the catalog's tables."""
        cipher = self._registry.cipher
        return catalog_tables.load(self.connection, self._view, cipher, table, uses, self._as_of)

    def paths(self, wanted: Iterable[str] | None) -> dict[str, TablePath]:
        """Where each wanted name, by default each name, goes. No two differ only by case."""
        known = names(self._view, "", self._as_of)
        usual = {name: _usual_path(name) for name in known}
        spellings = Counter(_folded(path) for path in usual.values())
        paths = {}
        for name in known if wanted is None else [wanted] if isinstance(wanted, str) else wanted:
            if name not in usual:
                raise _unknown(name, known)
            *schema, table = usual[name]
            if spellings[_folded(usual[name])] > 1:
                table += f"~{blake3(name.encode()).hexdigest(4)}"
            paths[name] = (*schema, table)
        return paths

    def _locate(self, file: str) -> str:
        parts = self._registry.artifacts.parts
        if path := PartSource(parts, file).path:
            return path
        from lazy_dagster.registry.query.file_system import PartFileSystem

        if not self.connection.filesystem_is_registered(PartFileSystem.protocol):
            self.connection.register_filesystem(PartFileSystem(parts))
        return f"{PartFileSystem.protocol}://{file}"


def new_connection(encrypted: bool, file: str = "") -> DuckDBPyConnection:
    """A database, in memory or in `file`, that downloads nothing and spills no decrypted rows."""
    spill = os.path.join(tempfile.gettempdir(), f"lazy-dagster-{os.urandom(8).hex()}")
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "" if encrypted else spill,
    }
    connection = duckdb.connect(config=config)
    # The oldest storage format is the one that every client can open.
    place, options = (file, "(STORAGE_VERSION 'v1.0.0')") if file else (":memory:", "")
    connection.execute(
        f'ATTACH {literal(place)} AS "{_DATABASE}" {options}; USE "{_DATABASE}"; '
        "DETACH memory; SET python_enable_replacements = false; SET GLOBAL TimeZone = 'UTC'"
    )
    return connection


def sql(
    registry: Core, query: str, params: Params, tables: Mapping[str, Handle], as_of: AsOf
) -> DuckDBPyRelation:
    """See `Registry.sql`."""
    if not tables and _LISTS_TABLES.search(query):
        return connect(registry, None, as_of, catalog=True).sql(query, params=params)
    with registry.catalog.read() as view:
        session = Session(registry, view, as_of)
        for alias, handle in tables.items():
            session.define((alias,), session.selects.of_values(alias, {"": handle}))
        found = references(session.connection, query, params)
        aliases = {_folded((alias,)) for alias in tables}
        unknown = []
        for path, uses in found.items():
            if _folded(path) in aliases:
                continue
            if _is_catalog_table(path):
                select = session.catalog_table(path[1].lower(), uses)
            elif not (select := session.selects.of_name("/".join(path), uses)):
                unknown.append(path)
                continue
            _check_spelling(path, found)
            session.define(path, select)
    try:
        if isinstance(query, Repeatable):
            return repeatable(session.connection, query, params)
        return session.connection.sql(query, params=params)
    except duckdb.CatalogException as error:
        for path in unknown:
            message = str(error).replace(f'"{".".join(path)}"', path[-1])
            if f"Table with name {path[-1]} " in message:
                raise _unknown("/".join(path), registry.names()) from error
        raise


def plain_rows(registry: Core, handle: Handle) -> DuckDBPyRelation:
    """One value, for a reader of every column, which odd orders and wide decimals must not stop."""
    with registry.catalog.read() as view:
        session = Session(registry, view, None)
        return session.connection.sql(session.selects.of_values("value", {"": handle}, plain=True))


def connect(
    registry: Core, wanted: Iterable[str] | None, as_of: AsOf, catalog: bool
) -> DuckDBPyConnection:
    """See `Registry.connect`."""
    with registry.catalog.read() as view:
        session = Session(registry, view, as_of)
        for name, path in session.paths(wanted).items():
            try:
                session.define(path, session.selects.of_name(name))
            except (RegistryError, duckdb.Error) as error:  # One bad name must not hide the rest.
                session.define(path, f"SELECT 1 WHERE error({literal(str(error))})")
        for table in catalog_tables.TABLES if catalog else ():
            # Tables, because a cursor of this connection would not see the rows behind a view.
            select = session.catalog_table(table, [])
            session.define((catalog_tables.SCHEMA, table), select, "TABLE")
            session.connection.unregister(catalog_tables.rows_of(table))
    return session.connection


def _usual_path(name: str) -> TablePath:
    schema, _, table = name.partition("/")
    free = schema.lower() not in _RESERVED and not _is_catalog_table((schema, table))
    return (schema, table) if schema and table and free else (name,)


def _is_catalog_table(path: TablePath) -> bool:
    return _folded(path) in {(catalog_tables.SCHEMA, table) for table in catalog_tables.TABLES}


def _folded(path: TablePath) -> TablePath:
    return tuple(part.lower() for part in path)


def _check_spelling(path: TablePath, found: Iterable[TablePath]) -> None:
    for other in found:
        if other != path and _folded(other) == _folded(path):
            raise RegistryError(
                f"The query has both {'.'.join(path)} and {'.'.join(other)}, which DuckDB cannot "
                f"tell apart. If they are two names, write one as {identifier('/'.join(path))} "
                "or bind it with tables=."
            )
    if len(path) > 1 and path[0].lower() in _RESERVED:
        raise RegistryError(f"DuckDB reserves {path[0]}. Write {identifier('/'.join(path))}.")


def _unknown(name: str, known: list[str]) -> MissingHead:
    close = [other for other in known if other.lower() == name.lower()]
    close = close or get_close_matches(name, known, 1)
    advice = f"Did you mean {close[0]!r}? Case matters." if close else "See names()."
    return MissingHead(f"Nothing is published as {name!r}. {advice}")
