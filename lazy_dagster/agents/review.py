"""Guards and verifiers: the application's checks of a prompt or an answer."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel

from lazy_dagster.agents.errors import Guarded
from lazy_dagster.agents.run import Run
from lazy_dagster.agents.transcript import ToolCall
from lazy_dagster.plan import CheckResult
from lazy_dagster.registry.secrets import mask_secrets

Test = Callable[[Any], Any]
"""Returns True or None to pass; False, a reason or a failed `CheckResult` to object."""


class Verdict(BaseModel):
    """Whether the answer does what the task asks, and if not, what to mend."""

    feedback: str
    passed: bool


def objection(said: Any) -> str | None:
    """The reason why a test or a judge rejected a value, or None if it passed."""
    if isinstance(said, Verdict):
        said = CheckResult(said.passed, said.feedback)
    if isinstance(said, CheckResult):
        return None if said.passed else mask_secrets(said.message) or objection(False)
    if isinstance(said, str):
        return mask_secrets(said).strip() or objection(False)
    if said is None:
        return None
    # Anything else, such as a match or a coroutine, is true by accident.
    if type(said).__name__ != "bool":
        raise TypeError(f"A guard or verifier returns a bool, None or a reason, not {said!r}.")
    return None if said else "It did not pass."


def guard(name: str, test: Test | None, value: Any) -> None:
    """Raise `Guarded` if `test` objects to `value`."""
    if test is not None and (reason := objection(test(value))):
        raise Guarded(f"its {name} objected: {reason}")


def verify(test: Any, value: Any, prompt: str, log: Sequence[ToolCall], run: Run) -> str | None:
    """The objection of a function or a judging agent. It is checkpointed for a resume."""
    if test is None:
        return None
    if not hasattr(test, "as_judge"):
        fault = run.ctx.checkpoint(run.label, lambda: objection(test(value)) or "", returns=str)
        return fault or None
    calls = [call.model_dump(include={"name", "arguments", "result", "is_error"}) for call in log]
    case = {"task": prompt, "tool_calls": calls, "answer": value}
    return objection(test.as_judge().within(run, case).output)
