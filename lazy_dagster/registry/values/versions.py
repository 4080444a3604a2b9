"""A value with a data version: it loads as the plain value does, but has a hash of its own.

Its manifest is the plain one on a single line, followed by ` #`, the plain value's hash and the
version. A reader stops before that. It links to the plain value, which therefore lasts as long.
"""

import re
from collections.abc import Iterable
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry.catalog import rows_in
from lazy_dagster.registry.values.artifacts import Artifacts, Staged

_ENDING = re.compile(rb" #([0-9a-f]+) [0-9a-f]+$")
_LONGEST_ENDING = 200


def with_version(
    artifacts: Artifacts, value: Staged | ArtifactRef[Any], version: str
) -> ArtifactRef[Any]:
    """Store a value, and give the handle on it under `version`, which is hexadecimal."""
    catalog = artifacts.catalog
    if isinstance(value, Staged):
        with catalog.write(durable=False) as tx:
            artifacts.record(tx, value)
    plain = artifacts.resolve(catalog, value.ref if isinstance(value, Staged) else value)
    plain = artifacts.ref(
        catalog, plain_hashes(artifacts, [plain.hash]).get(plain.hash, plain.hash)
    )
    record = artifacts.records(catalog, [plain])[plain.hash]
    stored = artifacts.open(record, thorough=False)
    tree, _, hints = bytes(stored.manifest).partition(b"\n")
    manifest = b"%b %b #%b %b" % (tree, hints or b"[]", plain.hash.encode(), version.encode())
    files = record.files[: len(stored.parts)]
    staged = artifacts.stage_manifest(
        plain, manifest, artifacts.summary(plain), files, [None] * len(files), [plain.hash]
    )
    with catalog.write(durable=False) as tx:
        artifacts.record(tx, staged)
    return staged.ref


def plain_hashes(artifacts: Artifacts, hashes: Iterable[str]) -> dict[str, str]:
    """For those of these values that have a version, the hash that they have without it."""
    sql = "SELECT DISTINCT artifact FROM links WHERE artifact IN ({})"
    linking = [hash for (hash,) in rows_in(artifacts.catalog, sql, hashes)]
    found = {}
    for hash, record in artifacts.records(artifacts.catalog, linking).items():
        manifest = artifacts.open(record, thorough=False).manifest
        if ending := _ENDING.search(manifest[-_LONGEST_ENDING:]):
            found[hash] = ending[1].decode()
    return found
