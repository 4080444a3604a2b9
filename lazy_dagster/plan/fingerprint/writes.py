"""What a code object changes in place, found by running its bytecode on symbols."""

import dis
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from lazy_dagster.plan.fingerprint import bytecode
from lazy_dagster.plan.fingerprint.bytecode import Op

# A route to a value: ("global" | "captured" | "parameter", name), then ("attribute", name) and
# ("item", key) hops. A key that is known only at run time is ANY.
Route = tuple[tuple[str, Any], ...]
ANY: Any = ...

_NO_RESULT = ("POP_", "JUMP_", "STORE_", "DELETE_", "KW_NAMES", "NOP", "NOT_TAKEN", "EXTENDED_ARG")


class Constant(NamedTuple):
    """A literal on the stack."""

    value: Any


Symbol = Route | Constant | None


class Call(NamedTuple):
    """A call of something that the code did not make itself."""

    callee: Route
    args: tuple[Symbol, ...]
    keywords: tuple[tuple[str, Symbol], ...]


@dataclass
class Writes:
    """The places that a function assigns or deletes, and the calls that may change more."""

    places: list[Route] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


@bytecode.per_code
def find(code: CodeType) -> Writes:
    """Analyse a function's code. What cannot be traced is left out, and so stays a constant."""
    variables: dict[str, Symbol] = {name: (("captured", name),) for name in code.co_freevars}
    variables |= {name: (("parameter", name),) for name in bytecode.parameters(code)}
    writes = Writes()
    _Interpreter(writes, variables).run(code)
    return writes


def key_of(symbol: Symbol) -> Any:
    """The key that a subscript or a first argument names."""
    known = isinstance(symbol, Constant) and isinstance(symbol.value, str | int)
    return symbol.value if known else ANY  # type: ignore[union-attr]


def _hop(symbol: Symbol, kind: str, key: Any) -> Route | None:
    return None if symbol is None or isinstance(symbol, Constant) else (*symbol, (kind, key))


class _Interpreter:
    def __init__(self, writes: Writes, variables: dict[str, Symbol]) -> None:
        self.writes = writes
        self.variables = variables
        self.stack: list[Symbol] = []
        self.keywords: tuple[str, ...] = ()
        self.inner: list[CodeType] = []

    def run(self, code: CodeType) -> None:
        arrivals: dict[int, list[Symbol]] = {}
        falls_through = True
        for op in bytecode.ops(code):
            arrival = arrivals.pop(op.source.offset, None)
            if not falls_through:
                self.stack = arrival or []
            elif arrival is not None:
                pairs = zip(reversed(self.stack), reversed(arrival), strict=False)
                self.stack = [a if a == b else None for a, b in pairs][::-1]
            if op.source.opcode in bytecode.JUMPS:
                change = dis.stack_effect(op.source.opcode, op.source.arg, jump=True)
                arrivals[op.value] = (self.stack + [None] * change)[: len(self.stack) + change]
            self.step(op)
            falls_through = op.name not in bytecode.GOTOS and op.name not in bytecode.EXITS
        for inner in self.inner:
            shared = {name: self.variables.get(name) for name in inner.co_freevars}
            _Interpreter(self.writes, shared).run(inner)

    def pop(self, count: int) -> list[Symbol]:
        return [self.stack.pop() if self.stack else None for _ in range(count)][::-1]

    def load(self, symbol: Symbol, slots: int) -> None:
        # A load for a call takes a second slot, for `self`.
        self.stack += [None] * (slots - 1) + [symbol]

    def write(self, place: Route | None) -> None:
        if place:
            self.writes.places.append(place)

    def step(self, op: Op) -> None:
        name = op.name
        if name == "BINARY_OP" and op.source.argrepr == "[]":
            name = "BINARY_SUBSCR"
        match name:
            case "LOAD_CONST":
                self.load(Constant(op.value), 1)
                if isinstance(op.value, CodeType):
                    self.inner.append(op.value)
            case "LOAD_GLOBAL":
                self.load((("global", op.value),), op.effect)
            case "LOAD_FAST" | "LOAD_DEREF":
                self.load(self.variables.get(op.value), 1)
            case "LOAD_ATTR":
                self.load(_hop(self.pop(1)[0], "attribute", op.value), op.effect + 1)
            case "BINARY_SUBSCR":
                holder, key = self.pop(2)
                self.load(_hop(holder, "item", key_of(key)), 1)
            case "BINARY_OP" if op.source.argrepr in ("+=", "|="):
                self.write(_hop(self.pop(2)[0], "item", ANY))
                self.load(None, 1)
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
                self.stack += [None] * op.effect
                if op.effect <= 0 and self.stack and not name.startswith(_NO_RESULT):
                    self.stack[-1] = None

    def call(self, op: Op) -> None:
        names, self.keywords = self.keywords, ()
        if op.name == "CALL_KW" and isinstance(last := self.pop(1)[0], Constant):
            names = last.value
        first, second, *args = self.pop(op.value + 2)
        callee = first or second
        if callee and not isinstance(callee, Constant):
            split = len(args) - len(names)
            keywords = tuple(zip(names, args[split:], strict=True))
            self.writes.calls.append(Call(callee, tuple(args[:split]), keywords))
        self.load(None, 1)
