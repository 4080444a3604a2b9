"""A file is an input by its content, also for the later steps that are only given its path."""

import os
import re
from collections.abc import Collection
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import contents
from lazy_dagster.journal.checkpoints import Files
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.conditions import FileReady
from lazy_dagster.runtime.engine.frame import Value
from lazy_dagster.runtime.engine.task import Task
from lazy_dagster.runtime.errors import PlanPaused


def with_files(value: Value, task: Task) -> Value:
    """A task's value, with the files that it was made from and those that it names."""
    read = value.checkpoint.files if value.checkpoint else {}
    if not (read or any(given.files for given in task.values.values())):
        return value
    files = {**merged("", task.values.values()).files, **read}
    names = merged("", [v for v in task.values.values() if v.hash == value.hash]).names
    if read and value.hash and not names:
        registry = task.frame.settings.registry
        waited_for = [path for path in read if path not in task.files]
        names = mentioned(registry, value.handle(registry), read, waited_for)
    return value._replace(files=files, names=names)


def merged(hash: str, values: Collection[Value]) -> Value:
    """One value that stands for several."""
    files = {path: file for value in values for path, file in value.files.items()}
    names = {path: file for value in values for path, file in value.names.items()}
    return Value(hash, files=files, names=names)


def mentioned(
    registry: Registry, ref: ArtifactRef[Any], files: Files, waited_for: Collection[str] = ()
) -> Files:
    """The files whose name or folder is in a value.

    A step that has `waited_for` a file and gives only text or a flag has not parsed it into data,
    so whoever reads that value is likely to open the file.
    """
    if not files:
        return {}
    with registry.artifacts.reading({"": ref}, whole=False) as stored:
        text = bytes(stored[""].manifest).decode(errors="replace")
    is_signal = text.startswith(('"', "true", "false", "null"))
    if ref.is_table:
        text = _cells_with(registry, ref, frozenset(files))
    return {
        path: file
        for path, file in files.items()
        if (is_signal and path in waited_for)
        or os.path.basename(path) in text
        or f'{os.path.dirname(path)}"' in text
    }


def _cells_with(registry: Registry, ref: ArtifactRef[Any], paths: frozenset[str]) -> str:
    """A table's preview, and those of its other texts that hold the name of one of these files."""
    import pyarrow as pa
    import pyarrow.compute as pc

    pattern = "|".join(re.escape(os.path.basename(path)) for path in paths)
    found = [registry.summary(ref).text()]
    for column in registry.get(ref, as_=pa.Table).columns:
        if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
            column = pc.list_flatten(column, recursive=True)
        if "string" in str(column.type) and not pa.types.is_nested(column.type):
            texts = column.cast(pa.large_string())
            found += texts.filter(pc.match_substring_regex(texts, pattern)).unique().to_pylist()
    return "\n".join(found)


def require_unchanged(registry: Registry, files: Files) -> None:
    for path in contents.changed(files, registry):
        raise PlanPaused(f"{path} changed while it was being read", FileReady(path))


def require_all_or_none(files: Files) -> None:
    """If all have gone they were archived. With some gone, an effect would send only a part."""
    gone = [path for path in files if not os.path.exists(path)]
    if 0 < len(gone) < len(files):
        raise PlanPaused(f"{gone[0]} has gone since it was read", FileReady(gone[0]))
