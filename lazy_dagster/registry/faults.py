"""Named points at which tests inject crashes and errors."""

from collections.abc import Callable

hook: Callable[[str], None] | None = None


def crash_point(name: str) -> None:
    """Call `hook` with the point's name, if a test has set one."""
    if hook is not None:
        hook(name)
