"""A script that runs dbt so that its SQL writes only inside the folder of a private database.

Profiles, materializations, hooks and plugins all reach DuckDB through one connection, so the
statements are changed there. The script imports none of this package, which would import Dagster.
"""

import os
import re
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import duckdb

_LOG_SETTINGS = "log_query_path|profile_output|profiling_output|http_logging_output"
# These write elsewhere, and nothing that they write can change the result of a test.
_SKIPPED = re.compile(
    rf"(?i)(export|explain analyze|drop (persistent )?secret|(set|pragma) (\w+ )?({_LOG_SETTINGS})"
    r"|(call|(select \* )?from) (enable_logging|enable_profiling|postgres_execute|mysql_execute))\b"
)
_BEFORE_A_READ = re.compile(r"(?i)\b(from|join|(read|parquet)_\w+ [(\[ ]+)$")
_BEFORE_AN_ATTACHED_PATH = ("ATTACH", "OR", "REPLACE", "IF", "NOT", "EXISTS", "DATABASE")
# Options of a database that needs no copy, or that a copy of one file would not contain.
_NOT_COPIED = re.compile(r"(?i)\s*(read_?only\s*(true\s*)?$|type\s+(?!'?(duckdb|sqlite)\b)\S)")
_NOTHING = "SELECT NULL LIMIT 0"
NOT_A_FILE = re.compile(r"\w\w+:")
"""Matches the start of a path that names a service, such as `md:` or `s3://`."""


def copy_database(source: Path, target: Path) -> None:
    """Copy a DuckDB or SQLite file with its write-ahead log, if it exists."""
    for suffix in (".wal", "-wal", ""):
        if os.path.isfile(f"{source}{suffix}"):
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")


class Redirects:
    """Changes statements so that they write inside `folder`, and read back what they wrote."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._moved: dict[Path, Path] = {}

    def apply(self, statement: str) -> str:
        tokens = _tokens(statement)
        words = [token.strip().upper() for token in tokens]
        if _SKIPPED.match(" ".join(words)):
            return _NOTHING
        with self._lock:
            if words[0] == "ATTACH":
                return self._attach(tokens, words)
            if words[0] == "CREATE" and "SECRET" in words[:5] and "PERSISTENT" in words[:4]:
                tokens[words.index("PERSISTENT")] = "TEMPORARY "
            before: list[str] = []  # Without the earlier paths of a list.
            for at, token in enumerate(tokens):
                if (path := _literal(token)) and _BEFORE_A_READ.search(" ".join(before[-3:])):
                    tokens[at] = self._to_read(path) or token
                elif words[at] != ",":
                    before.append(words[at])
            if words[0] in ("COPY", "PREPARE") and (target := _copy_target(words)):
                if not (path := _literal(tokens[target])):
                    return _NOTHING
                tokens[target] = _quoted(self._move(path))
        return "".join(tokens)

    def _attach(self, tokens: list[str], words: list[str]) -> str:
        """A file that may be written is copied. Any other database is attached read-only."""
        at = next(at for at, word in enumerate(words) if word not in _BEFORE_AN_ATTACHED_PATH)
        path = _literal(tokens[at])
        if path is not None and (not path or path.startswith(":memory:")):
            return "".join(tokens)
        alias, _, rest = "".join(tokens[at + 1 :]).partition("(")
        options = rest.rpartition(")")[0].split(",") if rest else []
        if path and not NOT_A_FILE.match(path) and not any(map(_NOT_COPIED.match, options)):
            if _absolute(path) not in self._moved:
                copy_database(_absolute(path), self._move(path))
            return "".join([*tokens[:at], _quoted(self._move(path)), *tokens[at + 1 :]])
        kept = [o for o in options if not re.match(r"(?i)\s*read_?(only|write)\b", o)]
        source = self._to_read(path) if path else None
        start = "".join([*tokens[:at], source or tokens[at], alias.rstrip("; \n")])
        return f"{start} ({','.join(['READ_ONLY', *kept])})"

    def _move(self, path: str) -> Path:
        """The name is kept, since DuckDB takes a format or a database's name from it."""
        if (real := _absolute(path)) not in self._moved:
            self._moved[real] = Path(tempfile.mkdtemp(dir=self._folder), real.name)
        return self._moved[real]

    def _to_read(self, path: str) -> str | None:
        real = _absolute(path)
        moved = next((each for each in (real, *real.parents) if each in self._moved), None)
        return _quoted(self._moved[moved] / real.relative_to(moved)) if moved else None


class Connection:
    """A DuckDB connection or cursor that applies the redirects to what it executes."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, redirects: Redirects) -> None:
        self._connection, self._redirects = connection, redirects

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def cursor(self) -> "Connection":
        return Connection(self._connection.cursor(), self._redirects)

    def execute(self, query: str, parameters: object = None) -> "Connection":
        statements = self._connection.extract_statements(query)
        changed = (self._redirects.apply(statement.query) for statement in statements)
        self._connection.execute(";".join(changed), parameters)
        return self


def _tokens(statement: str) -> list[str]:
    """Without comments. Each token keeps the blanks after it."""
    source, found = statement.encode(), duckdb.tokenize(statement)
    ends = [start for start, _ in found[1:]] + [len(source)]
    tokens: list[str] = []
    for (start, kind), end in zip(found, ends, strict=True):
        if kind != duckdb.token_type.comment:
            tokens.append(source[start:end].decode())
        elif tokens:
            tokens[-1] += "\n"
    return tokens


def _copy_target(words: list[str]) -> int | None:
    """The position of the path in `COPY ... TO path`."""
    if "COPY" not in words or words[1:3] == ["FROM", "DATABASE"]:
        return None
    depth = 0
    for at, word in enumerate(words):
        if word == "TO" and not depth:
            return at + 1
        if not re.match(r"""\w?['"]|\$\w*\$""", word):
            depth += word.count("(") - word.count(")")
    return None


def _literal(token: str) -> str | None:
    return token.rstrip()[1:-1].replace("''", "'") if token.startswith("'") else None


def _quoted(path: Path) -> str:
    return "'{}' ".format(str(path).replace("'", "''"))


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def main(private: Path, arguments: list[str]) -> None:
    from unittest.mock import patch

    from dbt.adapters.duckdb.environments.local import LocalEnvironment
    from dbt.cli.main import cli

    connect, redirects = duckdb.connect, Redirects(private.parent)

    def redirected(database: Any = ":memory:", *more: Any, **options: Any) -> Any:
        if Path(database).resolve() != private.resolve():
            return connect(database, *more, **options)
        config = options.get("config", {}).items()
        options["config"] = {k: v for k, v in config if not re.fullmatch(_LOG_SETTINGS, k.lower())}
        return Connection(connect(database, *more, **options), redirects)

    # `store_relation` hands an external model to a plugin, which sends it to Glue, Excel or SQL.
    with patch("duckdb.connect", redirected), patch.object(LocalEnvironment, "store_relation"):
        cli(arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
