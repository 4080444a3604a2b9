"""The SELECT that reads a name: its files and small values, united by column name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from lazy_dagster.codecs.tables.sql_types import Columns, array, identifier, read_parquet, scanned
from lazy_dagster.registry.catalog import Reader
from lazy_dagster.registry.errors import MissingArtifact, address
from lazy_dagster.registry.heads.store import AsOf, current
from lazy_dagster.registry.query.references import Uses, restriction
from lazy_dagster.registry.query.small_values import as_columns
from lazy_dagster.registry.query.widening import Place, blank_in, replacing, stars, types_of
from lazy_dagster.registry.values.artifacts import Artifacts, Handle, Record, corrupt
from lazy_dagster.registry.values.parts import NO_ROWS

_SMALL = ""  # The shape of the values that are not tables.
_TABLE_FILE = """LEFT JOIN parts p ON p.artifact = r.hash AND p.ordinal = 0
    AND (SELECT is_table FROM artifacts WHERE hash = r.hash) = 1"""


class Entry(NamedTuple):
    """One partition's value. Only a table has a file and a shape."""

    partition: str
    hash: str
    file: str = ""
    shape: str = ""


class Selects:
    """Builds SELECTs from one state of the catalog. `locate` gives DuckDB a way to a file."""

    def __init__(
        self,
        db: Reader,
        artifacts: Artifacts,
        connection: DuckDBPyConnection,
        locate: Callable[[str], str],
        as_of: AsOf = None,
    ) -> None:
        self._db, self._artifacts, self._connection = db, artifacts, connection
        self._locate, self._heads = locate, current(as_of)

    def of_name(self, name: str, uses: Uses | None = None) -> str:
        """A name's columns, and at least the partitions that `uses` can want; "" with no head."""

        def entries(uses: Uses, label: str) -> list[Entry]:
            condition, values = restriction(uses, {label: "h.partition"})
            query = f"""SELECT h.partition, r.hash, coalesce(p.file, ''), coalesce(p.shape, '')
                FROM {self._heads} {_TABLE_FILE} WHERE h.name = ? AND {condition} ORDER BY 1"""
            return list(map(Entry._make, self._db.rows(query, (name, *values))))

        everything = entries([], "")
        latest = {entry.shape: entry.partition for entry in everything}
        everything.sort(key=lambda entry: latest[entry.shape])  # Old columns come before new ones.
        try:
            records = self._artifacts.records(self._db, [e.hash for e in everything if not e.file])
        except MissingArtifact as error:
            raise MissingArtifact(f"A value of {name} is gone. {error}") from None
        return self._unite(name, everything, records, partial(entries, uses) if uses else None)

    def of_values(self, name: str, values: Mapping[str, Handle]) -> str:
        """Exactly these values, by partition key. The key "" alone makes no partition column."""
        refs = {key: self._artifacts.resolve(self._db, handle) for key, handle in values.items()}
        records = self._artifacts.records(self._db, refs.values())
        entries = []
        for key, ref in refs.items():
            part = records[ref.hash].files[0] if ref.is_table else None
            entries.append(Entry(key, ref.hash, *((part.file, part.shape or "") if part else ())))
        return self._unite(name, entries, records)

    def _unite(
        self,
        name: str,
        entries: list[Entry],
        records: Mapping[str, Record],
        wanted: Callable[[str], list[Entry]] | None = None,
    ) -> str:
        """All `entries` decide the types. Given the key's column, `wanted` picks the tables."""
        shapes = _by_shape(entries)
        small = shapes.pop(_SMALL, [])  # All are read, so their types never depend on the query.
        samples = {shape: self._sound_file(name, alike) for shape, alike in shapes.items()}
        types = {shape: types_of(self._rows([file])) for shape, file in samples.items()}
        manifests = [self._artifacts.open(records[e.hash], thorough=False).manifest for e in small]
        columns = as_columns(manifests) if small else {}
        taken = {column.lower() for found in (columns, *types.values()) for column in found}
        label = _free("partition", taken) if any(entry.partition for entry in entries) else ""
        chosen = _by_shape(wanted(label)) if wanted else shapes
        selects = {
            shape: self._scan(name, chosen[shape], sample, types[shape], label)
            for shape, sample in samples.items()
        }
        if small:
            keys = {label: ("VARCHAR", [e.partition or None for e in small])} if label else {}
            cells = (
                f"unnest({array(cells, kind)}) AS {identifier(column)}"
                for column, (kind, cells) in (keys | columns).items()
            )
            selects[_SMALL] = f"SELECT {', '.join(cells)}"
            types[_SMALL] = {c: self._connection.sqltype(kind) for c, (kind, _) in columns.items()}

        def blank(shape: str, places: list[Place]) -> list[Place]:
            """The places that are empty in every undamaged file. One file often decides."""
            if shape == _SMALL:
                return blank_in(self._connection.sql(selects[shape]), places)
            if shape.endswith(NO_ROWS):
                return places
            if places := blank_in(self._rows([samples[shape]]), places):
                files = {entry.file for entry in shapes[shape]}
                sound = (file for file in files if not self._artifacts.parts.damage(file, False))
                return blank_in(self._rows(sound), places)
            return []

        starred = stars(types, blank).items()
        return " UNION ALL BY NAME ".join(f"({_select(star, selects[s])})" for s, star in starred)

    def _scan(
        self, name: str, entries: list[Entry], sample: str, types: Columns, label: str
    ) -> str:
        """The rows of tables of one shape, with each column as `scanned` gives it."""
        key = identifier(label)

        def rows(entries: list[Entry]) -> str:
            files = self._read(self._sound_file(name, [entry]) for entry in entries)
            # DuckDB skips the files for which a filter on an expression of file_index is false.
            position = "file_index::BIGINT + 1" if len(entries) > 1 else "1"
            keys = array([entry.partition or None for entry in entries], "VARCHAR")
            return (
                f"SELECT ({keys})[{position}] AS {key}, * FROM {files}"
                if label
                else f"FROM {files}"
            )

        if not entries:  # The columns are still part of the name's schema.
            scan = f"SELECT NULL::VARCHAR AS {key}, * FROM {self._read([sample])} LIMIT 0"
        elif "file_index" in map(str.lower, types):  # It hides DuckDB's own.
            scan = " UNION ALL ".join(f"({rows([entry])})" for entry in entries)
        else:
            scan = rows(entries)
        cells = {identifier(column): kind for column, kind in types.items()}
        changed = (f"{new} AS {c}" for c, kind in cells.items() if (new := scanned(c, kind)) != c)
        return _select(replacing(changed), scan)

    def _read(self, files: Iterable[str]) -> str:
        return read_parquet(map(self._locate, files))

    def _rows(self, files: Iterable[str]) -> DuckDBPyRelation:
        return self._connection.sql(f"FROM {self._read(files)}")

    def _sound_file(self, name: str, entries: list[Entry]) -> str:
        """The first of these files that is undamaged. DuckDB would not notice the damage."""
        for entry in entries:
            problem = self._artifacts.parts.damage(entry.file, thorough=False)
            if problem is None:
                return entry.file
        raise corrupt(f"{entry.hash} of {address(name, entry.partition)}", str(problem))


def _by_shape(entries: list[Entry]) -> dict[str, list[Entry]]:
    shapes = defaultdict(list)
    for entry in entries:
        shapes[entry.shape].append(entry)
    return shapes


def _select(star: str, rows: str) -> str:
    return rows if star == "*" else f"SELECT {star} FROM ({rows})"


def _free(name: str, taken: set[str]) -> str:
    """A table's own column keeps its name, and ours is renamed."""
    while name in taken:
        name = f"_{name}"
    return name
