"""Say which extra is missing where its feature is declared, and not halfway through a run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_deferred = False


@contextmanager
def extras_deferred() -> Iterator[None]:
    """Let a model be declared without its extra, where plans are read or tested on stand-ins."""
    global _deferred
    before, _deferred = _deferred, True
    try:
        yield
    finally:
        _deferred = before


def declare_extra(feature: str, extra: str, *modules: str) -> None:
    """`require_extra` for a declaration. Its feature must require the extra again when used."""
    if not _deferred:
        require_extra(feature, extra, *modules)


def require_extra(
    feature: str, extra: str, *modules: str, error: type[Exception] = ImportError
) -> None:
    """Raise `error` unless each of `modules` is installed. They are not imported."""
    for module in modules:
        try:
            if sys.modules.get(module) or find_spec(module):
                continue
        except ModuleNotFoundError:  # The package around it is missing too.
            pass
        raise error(
            f"{feature} needs the `{extra}` extra, but {module} is not installed. "
            f'In your clone of lazy-dagster, run: pip install ".[{extra}]"'
        )
