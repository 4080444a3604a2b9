"""Many partitions as one value, whose shape depends on the declared type alone."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

from lazy_dagster import codecs
from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.registry.values.artifacts import Artifacts, Handle


def gather(
    artifacts: Artifacts,
    refs: Mapping[str, Handle],
    as_: Any,
    columns: Sequence[Any] | None,
    where: Any,
) -> Any:
    """See `Registry.gather`."""
    whole = columns is None and where is None
    if codecs.is_table_type(as_):
        with artifacts.reading(refs, whole) as stored:
            return codecs.decode_many(stored, as_, columns=columns, where=where)

    container, arguments = get_origin(as_) or as_, get_args(as_)
    keyed = container in (dict, Mapping) and arguments[:1] in ((), (str,))
    if not keyed and container not in (list, Sequence):
        raise TypeError(f"Partitions are read as dict[str, T], list[T] or a table, not as {as_}.")
    item = arguments[-1] if arguments and arguments[-1] is not Any else None
    values: dict[str, Any] = {}
    if (get_origin(item) or item) is ArtifactRef:
        values = {key: artifacts.resolve(artifacts.catalog, ref) for key, ref in refs.items()}
    else:
        with artifacts.reading(refs, whole) as stored:
            for key, one in stored.items():
                try:
                    values[key] = codecs.decode(one, item, columns=columns, where=where)
                except CodecError as error:
                    raise error.inside(f"[{key!r}]") from None
    return values if keyed else list(values.values())
