"""A scope tells apart the runs of one node within a pass: `["EUR"][2]` is item EUR, round 2.

A plan that a step runs inside itself adds `("step","label")`. Users' text is JSON-quoted, so no
scope is the prefix of another unless it encloses it.
"""

import json
import re

_TEXT = r'"(?:\\.|[^"\\])*"'
_PART = re.compile(rf"\[(?:{_TEXT}|\d+)\]|\({_TEXT},{_TEXT}\)")


def item(scope: str, key: str) -> str:
    return f"{scope}[{json.dumps(key)}]"


def round_(scope: str, number: int) -> str:
    return f"{scope}[{number}]"


def inside(scope: str, step: str, label: str | None = None) -> str:
    """The scope of a step's inner work; without a label, the prefix of all of them."""
    prefix = f"{scope}({json.dumps(step)},"
    return prefix if label is None else f"{prefix}{json.dumps(label)})"


def declared(scope: str) -> str:
    """The items and rounds of the plan itself, without what a step added inside them."""
    end = 0
    while (part := _PART.match(scope, end)) and part[0][0] == "[":
        end = part.end()
    return scope[:end]


def shape(scope: str) -> str:
    """The maps and loops of a scope without their keys and numbers, as wiring records them."""
    return re.sub(r"\d+", "", re.sub(_TEXT, '""', declared(scope)))


def enclosing(scope: str, other_shape: str) -> str:
    """The start of a declared scope, as far as it is in the same kinds of map and loop."""
    parts = _PART.findall(scope)
    while not other_shape.startswith(shape("".join(parts))):
        parts.pop()
    return "".join(parts)


def items(scope: str) -> str:
    """The items and rounds of a scope, wherever they lie among the steps' inner work."""
    return "".join(part for part in _PART.findall(scope) if part[0] == "[")


def first_step(scope: str) -> str | None:
    """The outermost step whose inner work a scope lies in, if any."""
    part = _PART.match(scope, len(declared(scope)))
    return str(json.loads(f"[{part[0][1:-1]}]")[0]) if part else None


def child(scope: str, parent: str) -> str:
    """The scope directly below `parent` that encloses `scope`."""
    part = _PART.match(scope, len(parent))
    return scope[: part.end()] if part else scope


def upper_bound(prefix: str) -> str:
    """Sorts after every scope that starts with `prefix`. Scopes are ASCII."""
    return prefix + "\x7f"
