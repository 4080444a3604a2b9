"""The registry as its users see it."""

from lazy_dagster.registry.core import Core


class Registry(Core):
    """Immutable values by content hash, and named heads that point at them."""
