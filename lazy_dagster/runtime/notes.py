"""Free text from a run, such as an exception's message. It may quote the data."""

from lazy_dagster.registry import Registry

MAX_NOTE = 4000


def sealed(registry: Registry, text: str) -> str:
    """The text as the catalog holds it: bounded, valid in any database, and sealed."""
    valid = text[:MAX_NOTE].encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return registry.seal(valid)
