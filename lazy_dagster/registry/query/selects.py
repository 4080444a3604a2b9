"""The SELECT that reads a name: its files and small values, united by column name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from duckdb import DuckDBPyConnection, DuckDBPyRelation, InvalidInputException

from lazy_dagster.codecs import Stored
from lazy_dagster.codecs.manifest import parse
from lazy_dagster.codecs.tables.column_types import (
    MAY_NEED_CASTS,
    MIXED,
    TOO_WIDE,
    Casts,
    Place,
    casts_of,
    huge_integers,
    restored,
)
from lazy_dagster.codecs.tables.sql_types import Columns, array, identifier, read_parquet, replaced
from lazy_dagster.codecs.tables.wide_decimals import read_as_text, wide_in_file
from lazy_dagster.registry.catalog import Reader
from lazy_dagster.registry.errors import CorruptArtifact, MissingArtifact, address
from lazy_dagster.registry.heads.store import AsOf, current
from lazy_dagster.registry.query.references import Uses, restriction
from lazy_dagster.registry.query.small_values import as_columns, as_select
from lazy_dagster.registry.query.widening import Shape, blank_in, types_of, widenings
from lazy_dagster.registry.values.artifacts import Artifacts, Handle, Record, corrupt
from lazy_dagster.registry.values.parts import NO_ROWS, PartSource

_SMALL = ""  # The shape of the values that are not tables.
_TABLE_FILE = """LEFT JOIN artifacts a ON a.hash = r.hash
    LEFT JOIN parts p ON p.artifact = r.hash AND p.ordinal = 0 AND a.is_table = 1"""


class Entry(NamedTuple):
    """One partition's value. Only a table has a file and a shape."""

    partition: str
    hash: str
    codec: str
    manifest: bytes | None
    file: str = ""
    shape: str = ""


_Entries = Callable[[str], list[Entry]]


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

    def of_name(self, name: str, uses: Uses | None = None, *, wide_as_text: bool = False) -> str:
        """A name's columns, and at least the partitions that `uses` can want; "" with no head.

        A decimal of over 38 digits fails the query that reads it, or with `wide_as_text` is text.
        """
        source = f"FROM {self._heads} {_TABLE_FILE} WHERE h.name = ?"

        def entries(condition: str, values: Iterable[str]) -> list[Entry]:
            query = f"""SELECT h.partition, r.hash, a.codec, a.manifest, coalesce(p.file, ''),
                coalesce(p.shape, '') {source} AND {condition} ORDER BY 1"""
            return list(map(Entry._make, self._db.rows(query, (name, *values))))

        # Old columns come before new ones.
        latest = f"SELECT max(h.partition) {source} GROUP BY p.shape ORDER BY 1"
        keys = [key for (key,) in self._db.rows(latest, (name,))]
        return self._unite(
            name,
            [entry for key in keys for entry in entries("h.partition = ?", [key])],
            lambda shape: entries("coalesce(p.shape, '') = ?", [shape]),
            lambda label: entries(*restriction(uses or [], {label: "h.partition"})),
            {},
            wide_as_text=wide_as_text,
        )

    def of_values(self, name: str, values: Mapping[str, Handle], *, plain: bool = False) -> str:
        """Exactly these values, by partition key. The key "" alone makes no partition column.

        With `plain`, ordered categories that are not text are read as their values, in no order,
        and decimals of over 38 digits as text.
        """
        refs = {key: self._artifacts.resolve(self._db, handle) for key, handle in values.items()}
        records = self._artifacts.records(self._db, refs.values())
        entries = []
        for key, ref in refs.items():
            _, manifest, files = records[ref.hash]
            table = (files[0].file, files[0].shape or "") if ref.is_table else ()
            entries.append(Entry(key, ref.hash, ref.codec, manifest, *table))
        shapes = _by_shape(entries)
        latest = [max(alike, key=lambda entry: entry.partition) for alike in shapes.values()]
        return self._unite(
            name, latest, shapes.__getitem__, lambda _: entries, records, plain, wide_as_text=plain
        )

    def _unite(
        self,
        name: str,
        latest: list[Entry],
        of_shape: _Entries,
        wanted: _Entries,
        known: Mapping[str, Record],
        plain: bool = False,
        *,
        wide_as_text: bool,
    ) -> str:
        """Every shape, given by its `latest` value, has a say in the types.

        Given the key's column, `wanted` picks the tables to read. All small values are read, so
        that their types never depend on the query.
        """
        samples = {e.shape: self._sound(name, e, of_shape) for e in latest if e.shape != _SMALL}
        small = of_shape(_SMALL) if len(samples) < len(latest) else []
        in_file = {shape: types_of(self._rows([entry.file])) for shape, entry in samples.items()}
        columns = as_columns([stored.manifest for stored in self._open(name, small, known)])
        taken = {column.lower() for found in (columns, *in_file.values()) for column in found}
        label = _free("partition", taken) if any(entry.partition for entry in latest) else ""
        chosen = _by_shape(wanted(label) if samples else [])
        selects, types, groups = {}, {}, {}
        for shape, sample in samples.items():
            tables = chosen[shape] or [sample]
            has_doubles = any("DOUBLE" in str(kind) for kind in in_file[shape].values())
            wide = wide_in_file(self._source(sample)) if has_doubles else {}
            texts = {column for column, _ in wide if wide_as_text}
            for own, alike in self._by_casts(name, tables, in_file[shape], known):
                casts = {at: cast for at, cast in own.items() if cast != MIXED or not wide_as_text}
                casts |= dict.fromkeys(wide, "VARCHAR" if texts else TOO_WIDE)
                scan = self._scan(alike, in_file[shape], label, texts)
                if not chosen[shape]:  # Its columns are still part of the name's schema.
                    scan += " LIMIT 0"
                cells = {c: restored(c, kind, casts, plain) for c, kind in in_file[shape].items()}
                key = shape, alike[0].partition
                selects[key], types[key], groups[key] = replaced(scan, cells), in_file[shape], alike
                if casts:
                    one = replaced(f"FROM {self._read([sample.file])}", cells)
                    types[key] = types_of(self._connection.sql(one))
        if small:
            keys = {label: [entry.partition or None for entry in small]} if label else {}
            selects[_SMALL, ""] = as_select(keys | columns, wide_as_text=wide_as_text)
            types[_SMALL, ""] = types_of(self._connection.sql(selects[_SMALL, ""]))

        def blank(key: tuple[str, str], places: list[Place]) -> list[Place]:
            """The places that are empty in every undamaged file. One file often decides."""
            if key[0] == _SMALL:
                return blank_in(self._connection.sql(selects[key]), places)
            if key[0].endswith(NO_ROWS):
                return places
            if places := blank_in(self._rows([groups[key][0].file]), places):
                # Tables that the query does not want count too, as their casts are not known.
                unwanted = set(of_shape(key[0])) - set(chosen[key[0]])
                files = {entry.file for entry in (*groups[key], *unwanted)}
                sound = (file for file in files if not self._artifacts.parts.damage(file, False))
                return blank_in(self._rows(sound), places)
            return []

        widened = widenings(types, blank)
        if wide_as_text and (unfit := set(self._refusing(selects, widened))):
            widened = widenings(types, blank, unfit)
        return " UNION ALL BY NAME ".join(
            f"({replaced(selects[k], cells)})" for k, cells in widened.items()
        )

    def _refusing(
        self, selects: Mapping[Shape, str], widened: Mapping[Shape, Mapping[str, str]]
    ) -> Iterator[str]:
        """The columns, in lower case, that have a value which their united type cannot hold."""
        for shape, cells in widened.items():
            for column, cell in cells.items():
                try:
                    self._connection.sql(selects[shape]).aggregate(f"max(hash({cell}))").fetchall()
                except InvalidInputException:
                    yield column.lower()

    def _by_casts(
        self, name: str, tables: list[Entry], types: Columns, known: Mapping[str, Record]
    ) -> Iterable[tuple[Casts, list[Entry]]]:
        opened = [entry for entry in tables if not self._needs_no_casts(entry)]
        stored = zip(opened, self._open(name, opened, known), strict=True)
        own = {entry.hash: casts_of(*parse(value)) for entry, value in stored}
        huge, groups = huge_integers(types), dict[object, tuple[Casts, list[Entry]]]()
        for entry in tables:
            casts = {**(huge if entry.codec == "arrow" else {}), **own.get(entry.hash, {})}
            groups.setdefault(tuple(casts.items()), (casts, []))[1].append(entry)
        return groups.values()

    def _needs_no_casts(self, entry: Entry) -> bool:
        """Whether a table's file is undamaged, and a glance at its manifest shows no casts."""
        if entry.manifest and not self._artifacts.parts.damage(entry.file, thorough=False):
            with suppress(OSError):  # Opening it says what is wrong.
                manifest = self._artifacts.cipher.decrypt(entry.manifest, entry.hash)
                return not MAY_NEED_CASTS.search(manifest)
        return False

    def _open(
        self, name: str, entries: list[Entry], known: Mapping[str, Record]
    ) -> Iterator[Stored]:
        """Raises if a value is gone or damaged. DuckDB would not notice the damage."""
        try:
            records = known or self._artifacts.records(self._db, {entry.hash for entry in entries})
        except MissingArtifact as error:
            raise MissingArtifact(f"A value of {name} is gone. {error}") from None
        for entry in entries:
            try:
                yield self._artifacts.open(records[entry.hash], thorough=False)
            except CorruptArtifact as error:
                where = address(name, entry.partition)
                raise CorruptArtifact(f"{where} cannot be read. {error}") from None

    def _scan(self, entries: list[Entry], types: Columns, label: str, texts: set[str]) -> str:
        """The rows in the files of tables of one shape, with their keys as `label`.

        The columns in `texts` are read into memory, with their wide decimals as text.
        """
        # A column named file_index hides DuckDB's own.
        if len(entries) > 1 and (texts or "file_index" in map(str.lower, types)):
            return " UNION ALL ".join(f"({self._scan([e], types, label, texts)})" for e in entries)
        files = self._read(entry.file for entry in entries)
        if texts:
            view = f"digits of {entries[0].hash}"
            self._connection.register(view, read_as_text(self._source(entries[0]), texts))
            cells = (identifier("texts" if c in texts else "file", c) for c in types)
            both = f"{files} file POSITIONAL JOIN {identifier(view)} texts"
            files = f"(SELECT {', '.join(cells)} FROM {both})"
        if not label:
            return f"FROM {files}"
        # DuckDB skips the files for which a filter on an expression of file_index is false.
        position = "file_index::BIGINT + 1" if len(entries) > 1 else "1"
        keys = array([entry.partition or None for entry in entries], "VARCHAR")
        return f"SELECT ({keys})[{position}] AS {identifier(label)}, * FROM {files}"

    def _source(self, table: Entry) -> PartSource:
        return PartSource(self._artifacts.parts, table.file)

    def _read(self, files: Iterable[str]) -> str:
        return read_parquet(map(self._locate, files))

    def _rows(self, files: Iterable[str]) -> DuckDBPyRelation:
        return self._connection.sql(f"FROM {self._read(files)}")

    def _sound(self, name: str, table: Entry, of_shape: _Entries) -> Entry:
        """This table, or if its file is damaged, an undamaged one of its shape."""
        damage = self._artifacts.parts.damage
        if not (problem := damage(table.file, thorough=False)):
            return table
        for entry in of_shape(table.shape):
            if not damage(entry.file, thorough=False):
                return entry
        raise corrupt(f"{table.hash} of {address(name, table.partition)}", problem)


def _by_shape(entries: list[Entry]) -> dict[str, list[Entry]]:
    shapes = defaultdict(list)
    for entry in entries:
        shapes[entry.shape].append(entry)
    return shapes


def _free(name: str, taken: set[str]) -> str:
    """A table's own column keeps its name, and ours is renamed."""
    while name in taken:
        name = f"_{name}"
    return name
