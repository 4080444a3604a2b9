"""Rows of the catalog as decoded records, and back."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from lazy_dagster.codecs.json_text import json_writer
from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import Reader, Row, rows_in
from lazy_dagster.registry.secrets import mask_secrets

Record = TypeVar("Record", bound=tuple[Any, ...])
MAX_NOTE = 4000


class Source(Protocol):
    """What the journal is read from: a registry, or a `Writer` with its open transaction."""

    @property
    def catalog(self) -> Reader: ...
    def seal(self, text: str, /) -> str: ...
    def unseal(self, text: str, /) -> str: ...


class Writer:
    """A write transaction, as a context manager. Unless it is `durable`, it is not synced."""

    def __init__(self, registry: Registry, durable: bool = True) -> None:
        self.registry, self._transaction = registry, registry.catalog.write(durable)
        self.seal, self.unseal = registry.seal, registry.unseal

    def __enter__(self) -> Self:
        self.catalog = self._transaction.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._transaction.__exit__(*error)


class Codec(NamedTuple):
    """How a field is stored. A field that equals `null` is stored as NULL."""

    encode: Callable[[Source, Any], Any]
    decode: Callable[[Source, Any], Any]
    null: Any = None


def _seal_note(db: Source, text: str) -> str:
    valid = (
        mask_secrets(text)[:MAX_NOTE]
        .encode(errors="backslashreplace")
        .decode()
        .replace("\0", "\\0")
    )
    return db.seal(valid)


to_json = json_writer(sort_keys=True)
JSON = Codec(lambda _, value: to_json(value), lambda _, text: json.loads(text))
SEALED = Codec(lambda db, text: db.seal(text), lambda db, text: text and db.unseal(text))
SEALED_JSON = Codec(
    lambda db, value: db.seal(json.dumps(value)), lambda db, text: json.loads(db.unseal(text)), {}
)
NOTE = SEALED._replace(encode=_seal_note)
"""Free text, such as an exception's message. It is masked, cut, made valid text, and sealed."""


def stored_as(kind: Callable[[Any], Any], column: Callable[[Any], Any] = str) -> Codec:
    """For an enum, which is stored as text, or a flag, whose `column` is `int`."""
    return Codec(lambda _, value: column(value), lambda _, cell: kind(cell))


class Table(Generic[Record]):
    """A table whose rows are named tuples.

    `columns` names those that differ from their field. A last field that has none is not stored.
    """

    def __init__(
        self,
        name: str,
        record: type[Record],
        columns: Mapping[str, str | None] = {},
        **codecs: Codec,
    ) -> None:
        fields: Sequence[str] = record._fields  # type: ignore[attr-defined]
        self.name, self._record, self._codecs = name, record, codecs
        self._columns = {field: column for field in fields if (column := columns.get(field, field))}
        self._coded = [(fields.index(field), codec) for field, codec in codecs.items()]
        self.columns = ", ".join(self._columns.values())
        self._select = f"SELECT {self.columns} FROM {name} WHERE "
        self._insert = f"INSERT INTO {name} ({self.columns}) VALUES ({marks(self._columns)})"

    def select(self, db: Source, where: str, *params: Any) -> list[Record]:
        return [self.decode(db, row) for row in db.catalog.rows(self._select + where, params)]

    def first(self, db: Source, where: str, *params: Any) -> Record | None:
        rows = db.catalog.rows(f"{self._select}{where} LIMIT 1", params)
        return self.decode(db, rows[0]) if rows else None

    def select_in(
        self, db: Source, where: str, values: Iterable[Any], *params: Any
    ) -> list[Record]:
        """`where` ends with an `IN ({})`, which takes any number of `values`."""
        rows = rows_in(db.catalog, self._select + where, values, *params)
        return [self.decode(db, row) for row in rows]

    def distinct(self, db: Source, field: str, plan: str, key: str) -> list[str]:
        """A column's values for one key, at one look-up in its index for each."""
        least = f"SELECT min({self._columns[field]}) FROM {self.name} WHERE plan = ? AND key = ?"
        sql = f"""WITH RECURSIVE found (value) AS ({least} UNION ALL
            SELECT ({least} AND {self._columns[field]} > found.value) FROM found
            WHERE found.value IS NOT NULL) SELECT value FROM found WHERE value IS NOT NULL"""
        return [value for (value,) in db.catalog.rows(sql, (plan, key) * 2)]

    def insert(self, tx: Writer, record: Record) -> None:
        tx.catalog.execute(self._insert, self.encode(tx, record)[: len(self._columns)])

    def update(self, tx: Writer, where: str, /, *params: Any, **fields: Any) -> None:
        changes = ", ".join(f"{self._columns[field]} = ?" for field in fields)
        for field in fields.keys() & self._codecs.keys():
            encode, _, null = self._codecs[field]
            fields[field] = None if fields[field] == null else encode(tx, fields[field])
        sql = f"UPDATE {self.name} SET {changes} WHERE {where}"
        tx.catalog.execute(sql, (*fields.values(), *params))

    def delete(self, tx: Writer, where: str, *params: Any) -> None:
        tx.catalog.execute(f"DELETE FROM {self.name} WHERE {where}", params)

    def encode(self, db: Source, record: Record) -> list[Any]:
        cells = list(record)
        for position, (encode, _, null) in self._coded:
            cells[position] = None if record[position] == null else encode(db, record[position])
        return cells

    def decode(self, db: Source, row: Row) -> Record:
        fields = list(row)
        for position, (_, decode, null) in self._coded:
            fields[position] = null if row[position] is None else decode(db, row[position])
        return self._record(*fields)


def marks(values: Sized) -> str:
    """A placeholder for each value."""
    return ", ".join("?" * len(values))
