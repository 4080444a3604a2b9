"""What a code object changes in place, found by running its bytecode on symbols."""

import dis
from types import CodeType
from typing import Any, NamedTuple

from lazy_dagster.plan.fingerprint import bytecode
from lazy_dagster.plan.fingerprint.bytecode import Op

# A route to a value: ("global" | "captured" | "parameter", name), then ("attribute", name) and
# ("item", key) hops. A key that is known only at run time is ANY. A literal is ("constant", value)
# alone, and a value that cannot be traced has the empty route.
Route = tuple[tuple[str, Any], ...]
ANY: Any = ...

_NO_RESULT = ("POP_", "JUMP_", "STORE_", "DELETE_", "KW_NAMES", "NOP", "NOT_TAKEN", "EXTENDED_ARG")


class Call(NamedTuple):
    """A call of something that the code did not make itself."""

    callee: Route
    args: tuple[Route, ...]
    keywords: tuple[tuple[str, Route], ...]


@bytecode.per_code
def find(code: CodeType) -> "Writes":
    """Analyse a function's code. What cannot be traced is left out, and so stays a constant."""
    variables: dict[str, Route] = {name: (("captured", name),) for name in code.co_freevars}
    variables |= {name: (("parameter", name),) for name in bytecode.parameters(code)}
    return Writes(variables).run(code)


def is_traced(route: Route) -> bool:
    return bool(route) and route[0][0] != "constant"


def key_of(route: Route) -> Any:
    """The key that a subscript or a first argument names."""
    is_known = route and not is_traced(route) and isinstance(route[0][1], str | int)
    return route[0][1] if is_known else ANY


def _hop(route: Route, kind: str, key: Any) -> Route:
    return (*route, (kind, key)) if is_traced(route) else ()


class Writes:
    """The `places` that a function assigns or deletes, and the `calls` that may change more."""

    def __init__(self, variables: dict[str, Route]) -> None:
        self.places: list[Route] = []
        self.calls: list[Call] = []
        self.variables = variables
        self.stack: list[Route] = []
        self.keywords: tuple[str, ...] = ()

    def run(self, code: CodeType) -> "Writes":
        arrivals: dict[int, list[Route]] = {}
        falls_through = True
        for op in bytecode.ops(code):
            arrival = arrivals.pop(op.source.offset, None)
            if not falls_through:
                self.stack = arrival or []
            elif arrival is not None:
                pairs = zip(reversed(self.stack), reversed(arrival), strict=False)
                self.stack = [a if a == b else () for a, b in pairs][::-1]
            if op.source.opcode in bytecode.JUMPS:
                change = dis.stack_effect(op.source.opcode, op.source.arg, jump=True)
                arrivals[op.value] = (self.stack + [()] * change)[: len(self.stack) + change]
            self.step(op)
            falls_through = op.name not in bytecode.GOTOS and op.name not in bytecode.EXITS
        for inner in (op.value for op in bytecode.ops(code) if isinstance(op.value, CodeType)):
            shared = {name: self.variables.get(name, ()) for name in inner.co_freevars}
            found = Writes(shared).run(inner)
            self.places += found.places
            self.calls += found.calls
        return self

    def pop(self, count: int) -> list[Route]:
        return [self.stack.pop() if self.stack else () for _ in range(count)][::-1]

    def load(self, route: Route, slots: int = 1) -> None:
        # A load for a call takes a second slot, for `self`.
        self.stack += [()] * (slots - 1) + [route]

    def write(self, place: Route) -> None:
        if place:
            self.places.append(place)

    def step(self, op: Op) -> None:
        name = op.name
        if name == "BINARY_OP" and op.source.argrepr == "[]":
            name = "BINARY_SUBSCR"
        match name:
            case "LOAD_CONST":
                self.load((("constant", op.value),))
            case "LOAD_GLOBAL":
                self.load((("global", op.value),), op.effect)
            case "LOAD_FAST" | "LOAD_DEREF":
                self.load(self.variables.get(op.value, ()))
            case "LOAD_ATTR":
                self.load(_hop(self.pop(1)[0], "attribute", op.value), op.effect + 1)
            case "BINARY_SUBSCR":
                holder, key = self.pop(2)
                self.load(_hop(holder, "item", key_of(key)))
            case "BINARY_OP" if op.source.argrepr in ("+=", "|="):
                self.write(_hop(self.pop(2)[0], "item", ANY))
                self.load(())
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                self.pop(-op.effect)
                self.write((("global", op.value),))
            case "STORE_DEREF" if self.variables.get(op.value) == (("captured", op.value),):
                self.pop(1)
                self.write((("captured", op.value),))
            case "STORE_FAST" | "STORE_DEREF":
                self.variables[op.value] = self.pop(1)[0]
            case "STORE_ATTR" | "DELETE_ATTR":
                self.write(_hop(self.pop(-op.effect)[-1], "attribute", op.value))
            case "STORE_SUBSCR" | "DELETE_SUBSCR":
                holder, key = self.pop(-op.effect)[-2:]
                self.write(_hop(holder, "item", key_of(key)))
            case "COPY":
                top = self.pop(op.value)
                self.stack += [*top, top[0]]
            case "SWAP":
                top = self.pop(op.value)
                self.stack += [top[-1], *top[1:-1], top[0]]
            case "KW_NAMES":
                self.keywords = op.value
            case "CALL" | "CALL_KW":
                self.call(op)
            case "PRECALL":
                pass
            case _:
                self.pop(-op.effect)
                self.stack += [()] * op.effect
                if op.effect <= 0 and self.stack and not name.startswith(_NO_RESULT):
                    self.stack[-1] = ()

    def call(self, op: Op) -> None:
        names, self.keywords = self.keywords, ()
        if op.name == "CALL_KW" and (last := self.pop(1)[0]) and not is_traced(last):
            names = last[0][1]
        first, second, *args = self.pop(op.value + 2)
        if is_traced(callee := first or second):
            split = len(args) - len(names)
            keywords = tuple(zip(names, args[split:], strict=True))
            self.calls.append(Call(callee, tuple(args[:split]), keywords))
        self.load(())
