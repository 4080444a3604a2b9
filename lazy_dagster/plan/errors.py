"""What is wrong with a plan, and where in the user's code."""

import dis
import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STATEMENT_ENDS = ("STORE_", "POP_TOP", "RETURN_VALUE", "PRINT_EXPR", "CALL_INTRINSIC_1")


@dataclass(frozen=True)
class Site:
    """A line of the user's code."""

    code: CodeType
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"

    @classmethod
    def of_caller(cls) -> "Site":
        """The nearest calling line outside this package and its generated constructors."""
        frame = sys._getframe(1)
        while frame.f_back and (
            frame.f_code.co_filename.startswith(_PACKAGE)
            or (frame.f_code.co_filename == "<string>" and frame.f_code.co_name == "__init__")
        ):
            frame = frame.f_back
        return cls(frame.f_code, frame.f_lineno)

    def or_definition_of(self, target: Any) -> "Site":
        """Where `target` is defined if it is the user's own function, else this site."""
        code = getattr(inspect.unwrap(getattr(target, "func", target)), "__code__", None)
        if code is None or code.co_filename.startswith(_PACKAGE):
            return self
        return Site(code, code.co_firstlineno)


def is_written_inline(plan: object) -> bool:
    """Whether the call that is building `plan` is part of a larger expression, such as a plan.

    It is not if the next thing that its caller does is to assign, return or drop the plan.
    """
    frame = sys._getframe(1)
    while frame.f_back and frame.f_locals.get("self") is plan:  # The constructors of subclasses.
        frame = frame.f_back
    start = frame.f_lasti + 1
    for use in dis.get_instructions(frame.f_code):
        if use.offset >= start and use.opname != "EXTENDED_ARG":
            if use.opname != "JUMP_FORWARD":
                break
            start = use.argval  # Some versions of Python jump out of `a if b else c`.
    # pytest assigns each part of an asserted expression to a variable of its own.
    return not use.opname.startswith(_STATEMENT_ENDS) or use.argrepr.startswith("@py_assert")


@dataclass(frozen=True)
class Fault:
    """One mistake in a plan. `message` says what is wrong, then what to do."""

    where: str
    message: str
    site: Site

    def __str__(self) -> str:
        return f"{self.where}: {self.message} ({self.site})"


class PlanError(Exception):
    """A plan cannot be built. `faults` lists every mistake found."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = tuple(faults)
        heading = [f"{len(faults)} faults in this plan:"] if len(faults) > 1 else []
        super().__init__("\n  ".join([*heading, *map(str, faults)]))
