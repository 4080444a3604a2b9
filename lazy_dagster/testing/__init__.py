"""For users' tests: stand-in steps, mock agents, recorded replies and codec conformance.

The `registry` fixture needs no import: see `plugin`. Eval suites are in `evals`.
"""

from typing import TYPE_CHECKING

from lazy_dagster._lazy import exports

if TYPE_CHECKING:
    from lazy_dagster.testing.agents import MockAgent, forbid_model_requests
    from lazy_dagster.testing.codecs import assert_identical, check_codec
    from lazy_dagster.testing.recording import cassette
    from lazy_dagster.testing.replies import Reply, call
    from lazy_dagster.testing.steps import replace
else:
    __getattr__ = exports(
        __name__,
        {
            "steps": "replace",
            "codecs": "assert_identical check_codec",
            "agents": "MockAgent forbid_model_requests",
            "recording": "cassette",
            "replies": "Reply call",
        },
    )

__all__ = [
    "MockAgent",
    "Reply",
    "assert_identical",
    "call",
    "cassette",
    "check_codec",
    "forbid_model_requests",
    "replace",
]
