"""Where the demo's outside world lives: the inbox, the ledger and the outbox."""

import os
from pathlib import Path


def home() -> Path:
    """`$FX_DEMO_HOME`, else `.demo` in the checkout."""
    return Path(os.environ.get("FX_DEMO_HOME") or Path(__file__).parents[1] / ".demo")
