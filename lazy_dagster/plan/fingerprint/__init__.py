"""A hash of what a step does: its code, and the code and values that it reaches."""

from lazy_dagster.plan.fingerprint.walk import Memo, fingerprint

__all__ = ["Memo", "fingerprint"]
