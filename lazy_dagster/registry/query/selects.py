"""The SELECT that reads a name: its files and small values, united by column name."""

import glob
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from lazy_dagster.codecs.tables.sql_types import scanned
from lazy_dagster.registry.catalog import Reader
from lazy_dagster.registry.errors import MissingArtifact, address
from lazy_dagster.registry.heads.store import AsOf, current
from lazy_dagster.registry.query.references import Uses, restriction
from lazy_dagster.registry.query.small_values import as_columns
from lazy_dagster.registry.query.text import array, identifier
from lazy_dagster.registry.query.widening import (
    Columns,
    Place,
    blank_in,
    replacing,
    stars,
    types_of,
)
from lazy_dagster.registry.values.artifacts import Artifacts, Handle, Record, corrupt
from lazy_dagster.registry.values.parts import NO_ROWS

_SMALL = "small values"
_TABLE_FILE = """LEFT JOIN parts p ON p.artifact = r.hash AND p.ordinal = 0
    AND (SELECT is_table FROM artifacts WHERE hash = r.hash) = 1"""


class Entry(NamedTuple):
    """One partition's value. Only a table has a file and a shape."""

    partition: str
    hash: str
    file: str | None
    shape: str | None


class _Shape(NamedTuple):
    sample: str
    columns: set[str]
    types: Columns
    entries: Callable[[], list[Entry]]
    """All of the name's tables that have this shape, whatever the query."""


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

    def has(self, name: str) -> bool:
        """Whether a name has any head."""
        return bool(self._db.rows(f"SELECT 1 FROM {self._heads} WHERE h.name = ? LIMIT 1", (name,)))

    def of_name(self, name: str, uses: Uses | None = None) -> str:
        """All of a name's columns, and at least the partitions that `uses` can want."""
        source = f"FROM {self._heads} {_TABLE_FILE} WHERE h.name = ?"
        groups = self._db.rows(
            f"SELECT p.shape, min(p.file), max(h.partition) {source} GROUP BY p.shape ORDER BY 3",
            (name,),
        )

        def entries(condition: str, values: Sequence[str] = ()) -> list[Entry]:
            query = f"SELECT h.partition, r.hash, p.file, p.shape {source} AND {condition}"
            return [Entry(*row) for row in self._db.rows(f"{query} ORDER BY 1", (name, *values))]

        def tables(label: str) -> list[Entry]:
            condition, values = restriction(uses or [], {label: "h.partition"})
            return entries(f"p.file IS NOT NULL AND {condition}", values)

        shapes = {}
        for shape, file, _ in groups:
            if shape is not None:
                alike = partial(entries, "p.shape = ?", [shape])
                if self._artifacts.parts.damage(file, thorough=False):
                    file = self._sound_file(name, alike())
                shapes[shape] = self._describe(file, alike)
        # Small values are all read, so that their columns' types never depend on the query.
        others = entries("p.file IS NULL") if len(shapes) < len(groups) else []
        try:
            records = self._artifacts.records(self._db, [entry.hash for entry in others])
        except MissingArtifact as error:
            raise MissingArtifact(f"A value of {name} is gone. {error}") from None
        small = {entry.partition: records[entry.hash] for entry in others}
        return self._unite(name, shapes, tables, small, any(key for _, _, key in groups))

    def of_values(self, name: str, values: Mapping[str, Handle]) -> str:
        """Exactly these values, by partition key. The key "" alone makes no partition column."""
        refs = {key: self._artifacts.resolve(self._db, handle) for key, handle in values.items()}
        records = self._artifacts.records(self._db, refs.values())
        tables, by_shape, small = [], defaultdict(list), {}
        for key, ref in refs.items():
            if ref.is_table:
                part = records[ref.hash].files[0]
                tables.append(Entry(key, ref.hash, part.file, part.shape))
                by_shape[part.shape or ""].append(tables[-1])
            else:
                small[key] = records[ref.hash]
        shapes = {
            shape: self._describe(self._sound_file(name, alike), alike.copy)
            for shape, alike in by_shape.items()
        }
        return self._unite(name, shapes, lambda _: tables, small, any(refs))

    def _unite(
        self,
        name: str,
        shapes: dict[str, _Shape],
        tables: Callable[[str], list[Entry]],
        small: dict[str, Record],
        partitioned: bool,
    ) -> str:
        manifests = [self._artifacts.open(r, thorough=False).manifest for r in small.values()]
        columns = as_columns(manifests) if small else {}
        taken = {c.lower() for c in columns}.union(*(shape.columns for shape in shapes.values()))
        label = _free("partition", taken) if partitioned else ""
        by_shape = defaultdict(list)
        for entry in tables(label):
            self._sound_file(name, [entry])
            by_shape[entry.shape].append(entry)
        selects = {key: self._scan(shape, by_shape[key], label) for key, shape in shapes.items()}
        selects = {key: _from_rows(scan, shapes[key]) for key, scan in selects.items()}
        types = {key: shape.types for key, shape in shapes.items()}
        if small:
            keys = {label: ("VARCHAR", [key or None for key in small])} if label else {}
            cells = (
                f"unnest({array(cells, kind)}) AS {identifier(column)}"
                for column, (kind, cells) in (keys | columns).items()
            )
            selects[_SMALL] = f"SELECT {', '.join(cells)}"
            types[_SMALL] = {c: self._connection.sqltype(kind) for c, (kind, _) in columns.items()}

        def blank(key: str, places: list[Place]) -> list[Place]:
            if key == _SMALL:
                return blank_in(self._connection.sql(selects[key]), places)
            return places if key.endswith(NO_ROWS) else self._blank(shapes[key], places)

        return " UNION ALL BY NAME ".join(
            f"({selects[key]})" if star == "*" else f"(SELECT {star} FROM ({selects[key]}))"
            for key, star in stars(types, blank).items()
        )

    def _blank(self, shape: _Shape, places: list[Place]) -> list[Place]:
        """The places that are empty in every undamaged file of a shape. One file often decides."""
        if places := blank_in(self._connection.sql(f"FROM {self._read([shape.sample])}"), places):
            files = {entry.file for entry in shape.entries() if entry.file}
            sound = [file for file in files if not self._artifacts.parts.damage(file, False)]
            return blank_in(self._connection.sql(f"FROM {self._read(sound)}"), places)
        return []

    def _scan(self, shape: _Shape, entries: list[Entry], label: str) -> str:
        key = identifier(label)
        if not entries:  # The columns are still part of the name's schema.
            return f"SELECT NULL::VARCHAR AS {key}, * FROM {self._read([shape.sample])} LIMIT 0"
        files = [entry.file for entry in entries if entry.file]
        if not label:
            return f"SELECT * FROM {self._read(files)}"
        if "file_index" in shape.columns and len(entries) > 1:  # It hides DuckDB's own.
            return " UNION ALL ".join(f"({self._scan(shape, [e], label)})" for e in entries)
        # DuckDB skips the files for which a filter on an expression of file_index is false.
        position = "file_index::BIGINT + 1" if len(entries) > 1 else "1"
        keys = array([entry.partition or None for entry in entries], "VARCHAR")
        return f"SELECT ({keys})[{position}] AS {key}, * FROM {self._read(files)}"

    def _read(self, files: list[str]) -> str:
        paths = array([glob.escape(self._locate(file)) for file in files], "VARCHAR")
        # Statistics leave NaN out, so DuckDB would skip rows that a filter wants.
        return f"read_parquet({paths}, hive_partitioning = false, can_have_nan = true)"

    def _describe(self, file: str, entries: Callable[[], list[Entry]]) -> _Shape:
        types = types_of(self._connection.sql(f"SELECT * FROM {self._read([file])}"))
        return _Shape(file, {column.lower() for column in types}, types, entries)

    def _sound_file(self, name: str, entries: list[Entry]) -> str:
        """The first of these files that is undamaged. DuckDB would not notice the damage."""
        for entry in entries:
            problem = self._artifacts.parts.damage(entry.file or "", thorough=False)
            if problem is None:
                return entry.file or ""
        raise corrupt(f"{entry.hash} of {address(name, entry.partition)}", str(problem))


def _from_rows(scan: str, shape: _Shape) -> str:
    """The same scan, with each column as `scanned` gives it."""
    cells = {identifier(name): kind for name, kind in shape.types.items()}
    changed = (f"{new} AS {c}" for c, kind in cells.items() if (new := scanned(c, kind)) != c)
    return scan if (star := replacing(changed)) == "*" else f"SELECT {star} FROM ({scan})"


def _free(name: str, taken: set[str]) -> str:
    """A table's own column keeps its name, and ours is renamed."""
    while name in taken:
        name = f"_{name}"
    return name
