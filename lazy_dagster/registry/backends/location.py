"""From a location to the catalog and the blob store that it names."""

import os
import re
import sqlite3
from pathlib import Path

from lazy_dagster.registry.backends.base import Backend
from lazy_dagster.registry.backends.local.blobs import LocalBlobs
from lazy_dagster.registry.backends.local.catalog import FILE, SqliteCatalog
from lazy_dagster.registry.backends.postgres.url import EXAMPLE
from lazy_dagster.registry.catalog import Catalog
from lazy_dagster.registry.errors import RegistryError, Unreachable
from lazy_dagster.registry.schema import settings

Location = str | os.PathLike[str]
_FOLDER = ".lazy_dagster"
_URL = re.compile(r"[\w+.-]+://")
_CONNECTION = re.compile(
    r"""
    # Settings, as libpq, ODBC and .NET spell them.
    (^|[\s;?&'"])(host(addr)?|port|dbname|user(name|\ id)?|uid|service|ssl(mode)?|passfile|blobs
        |server|database|data\ source|driver|dsn|connect_timeout|application_name)\s*=
    | (password|\bpwd|accountkey)\s*=
    # A URL that has a prefix or has lost a slash, or a driver's name and a colon.
    | :// | \b(postgres(ql)?(\+\w+)?|s3):/ | ^[a-z][\w+]+:/
    | ^(postgres(ql)?|pgsql|jdbc|odbc|sqlite|mysql):
    # A URL with no scheme: user:password@host, or host:port.
    | ^[\w.@-]+:.*@ | ^([\w.-]+@)?([a-z][\w.-]*|\d+(\.\d+){3}|\[[\da-f:]+\]):\d{4,5}(/|$)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def default_location() -> str:
    """`$LAZY_DAGSTER_HOME`, else `.lazy_dagster` in the project around the working directory."""
    if home := os.environ.get("LAZY_DAGSTER_HOME"):
        return home
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / _FOLDER).is_dir() or (folder / "pyproject.toml").is_file():
            return str(folder / _FOLDER)
    return str(here / _FOLDER)


def absolute(location: Location) -> str:
    """A spelling of the location that does not depend on the working directory.

    Every location passes through here, so that a connection string never becomes a folder.
    """
    text = os.fspath(location)
    if _URL.match(text):
        return text
    if _CONNECTION.search(text):
        raise RegistryError(
            "The registry's location looks like a connection string, and is not shown in case it "
            f"holds a password. Write a URL such as {EXAMPLE} as a str, not a Path, and set "
            "PGPASSWORD. If it is a folder, give it another name."
        )
    return os.path.realpath(os.path.expanduser(text))


def stored_state(location: str, catalog: Catalog) -> object:
    """A value that changes when the registry is deleted, replaced, migrated or given a new key."""
    try:
        if "://" in location:
            return set(catalog.rows("SELECT * FROM pairing UNION ALL SELECT * FROM settings"))
        return os.stat(os.path.join(location, FILE)).st_ino, settings(catalog)
    except Unreachable:
        raise
    except (OSError, RegistryError, sqlite3.Error):  # Opening it again gives the right error.
        return None


def open_backend(location: Location, lease: float, create: bool = True) -> Backend:
    """Open a location. Without `create`, one that holds no registry is left alone and refused."""
    location = absolute(location)
    if "://" in location:
        from lazy_dagster.registry.backends.shared import open_shared

        return open_shared(location, lease, create)
    folder = Path(location)
    is_new = not (folder / FILE).exists()
    if is_new and not create:
        raise RegistryError(f"There is no registry at {folder}.")
    try:
        blobs = LocalBlobs(folder)
        if is_new and folder.name == _FOLDER:  # Keep the data out of the project's commits.
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise RegistryError(f"Could not keep a registry in {folder}: {error}.") from error
    return Backend(SqliteCatalog(folder, lease), blobs, location, location)
