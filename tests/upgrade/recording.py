"""A registry and the world around it as text, and back. None of the package's code takes part."""

import base64
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

from tests.cluster.servers import BUCKET, program

KEY = base64.urlsafe_b64encode(b"a key that protects nothing real").decode()
# What differs between the machine that records and the one that restores.
_WORLD, _SCHEMA = "<world>", "<schema>"


def of_folder(folder, world):
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog:
        sql = "\n".join(catalog.iterdump())
    blobs = {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("blobs/*/*")}
    return _pack(sql, blobs, world)


def to_folder(recording, folder, world):
    sql, blobs = _unpack(recording, world)
    folder.mkdir()
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog:
        catalog.executescript(f"PRAGMA synchronous = OFF; {sql} PRAGMA journal_mode = WAL;")
    for name, content in blobs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def of_servers(storage, location, world):
    schema, prefix = _places(location)
    options = ["--inserts", "--no-owner", "--schema", schema, storage.postgres.url]
    dump = subprocess.check_output([program("pg_dump"), *options], text=True)
    # Comments and session settings name the server's version, and backslashes are for psql.
    lines = [line for line in dump.splitlines() if not line.startswith(("--", "\\", "SET "))]
    sql = "\n".join(filter(None, lines)).replace(schema, _SCHEMA)
    s3 = storage.s3.client()
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]]
    blobs = {
        k.removeprefix(prefix): s3.get_object(Bucket=BUCKET, Key=k)["Body"].read() for k in keys
    }
    return _pack(sql, blobs, world)


def to_servers(recording, storage, location, world):
    schema, prefix = _places(location)
    sql, blobs = _unpack(recording, world)
    storage.postgres.execute(sql.replace(_SCHEMA, schema))
    s3 = storage.s3.client()
    for name, content in blobs.items():
        s3.put_object(Bucket=BUCKET, Key=prefix + name, Body=content)


def save(recording, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(recording, indent=0, sort_keys=True) + "\n")


def _places(location):
    query = parse_qs(urlsplit(location).query)
    return query["schema"][0], query["blobs"][0].removeprefix(f"s3://{BUCKET}/") + "/"


def _pack(sql, blobs, world):
    return {
        "sql": sql.replace(os.path.realpath(world), _WORLD).splitlines(),
        "blobs": {name: base64.b64encode(content).decode() for name, content in blobs.items()},
        "world": {path.name: path.read_text() for path in world.iterdir()},
    }


def _unpack(recording, world):
    for name, text in recording["world"].items():
        (world / name).write_text(text)
    sql = "\n".join(recording["sql"]).replace(_WORLD, os.path.realpath(world).replace("'", "''"))
    return sql, {name: base64.b64decode(text) for name, text in recording["blobs"].items()}
