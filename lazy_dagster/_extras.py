"""Say which extra is missing where its feature is declared, and not halfway through a run."""

from importlib.util import find_spec


def require_extra(
    feature: str, extra: str, *modules: str, error: type[Exception] = ImportError
) -> None:
    """Raise `error` unless each of `modules` is installed. They are not imported."""
    for module in modules:
        try:
            if find_spec(module):
                continue
        except ModuleNotFoundError:  # The package around it is missing too.
            pass
        raise error(
            f"{feature} needs the `{extra}` extra, but {module} is not installed. "
            f'In your clone of lazy-dagster, run: pip install ".[{extra}]"'
        )
