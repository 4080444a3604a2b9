"""What is wrong with a plan, and where in the user's code."""

import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
