"""For users' tests: stand-in steps, mock agents, recorded replies and codec conformance.

The `registry` fixture needs no import: see `plugin`. Eval suites are in `evals`.
"""

from typing import TYPE_CHECKING

from lazy_dagster._exports import exports

if TYPE_CHECKING:
    from lazy_dagster.testing.agents import (
        MockAgent as MockAgent,
        forbid_model_requests as forbid_model_requests,
    )
    from lazy_dagster.testing.codecs import (
        assert_identical as assert_identical,
        check_codec as check_codec,
    )
    from lazy_dagster.testing.recording import cassette as cassette
    from lazy_dagster.testing.replies import Reply as Reply, call as call
    from lazy_dagster.testing.steps import replace as replace
else:
    __getattr__, __dir__ = exports(__name__)
