"""What a code object does and which outside names it reads, whatever its layout in the file.

Bytecode is read rather than source because it is what runs: the file may have been edited since
it was loaded, and a notebook cell or a lambda has no file of its own.
"""

import dis
import inspect
import marshal
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from blake3 import blake3

from lazy_dagster.plan.fingerprint.node import texts_in

T = TypeVar("T")
JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
GOTOS = frozenset({"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"})
EXITS = frozenset({"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"})
_VARIABLE_LOADS = frozenset({"LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF"})
_NAME_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "IMPORT_FROM"})

# The compiler picks among these by line breaks, or by what else the module imports.
_PADDING = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "RESUME", "NOT_TAKEN"})
_SYNONYMS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_CLASSDEREF",
}
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_CLASS_LABELS = ("__doc__", "__qualname__", "__firstlineno__")
_CALLING_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


class Op(NamedTuple):
    """One instruction. `effect` is the change in stack depth when it does not jump."""

    name: str
    value: Any
    effect: int
    source: dis.Instruction


class Import(NamedTuple):
    """The arguments of an import statement inside a function."""

    module: str
    level: int
    names: tuple[str, ...]


class Read(NamedTuple):
    """A global, a captured variable or an import, and the attributes taken from it in turn."""

    root: str | Import
    captured: bool
    attributes: tuple[str, ...]


class Reading(NamedTuple):
    """A function's code, with the lambdas, comprehensions and classes defined inside it.

    `names` are those of the globals and attributes that it reads, and `texts` its literal strings.
    """

    digest: bytes
    reads: tuple[Read, ...]
    attributes: tuple[str, ...]
    names: frozenset[str]
    texts: tuple[str, ...]


def per_code(analyse: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """Cache `analyse` by identity: hashing a code object costs as much as a whole fingerprint."""
    results: dict[int, T] = {}

    def cached(code: CodeType) -> T:
        if id(code) not in results:
            results[id(code)] = analyse(code)
            weakref.finalize(code, results.pop, id(code), None)
        return results[id(code)]

    return cached


@per_code
def reading(code: CodeType) -> Reading:
    """Analyse a function's code."""
    outer = {name: [Read(name, True, ())] for name in code.co_freevars}
    body, reads = list(_all_ops(code)), tuple(dict.fromkeys(_reads(code, outer)))
    attributes = tuple(dict.fromkeys(op.value for op in body if op.name == "LOAD_ATTR"))
    names = frozenset(op.value for op in body if op.name in _NAME_LOADS)
    texts = tuple(texts_in([op.value for op in body if op.source.opcode in dis.hasconst]))
    return Reading(_digest(code), reads, attributes, names, texts)


@per_code
def ops(code: CodeType) -> list[Op]:
    """The instructions of `code`, under names that are the same in each Python version."""
    found = []
    for each in dis.get_instructions(code):
        if each.opname in _FUSED:
            for name, value in zip(_FUSED[each.opname], each.argval, strict=True):
                found.append(Op(name, value, 1 if name == "LOAD_FAST" else -1, each))
            continue
        # Python 3.11 does not look up the constant that holds a call's keywords.
        value = code.co_consts[each.arg or 0] if each.opcode in dis.hasconst else each.argval
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        found.append(Op(_SYNONYMS.get(each.opname, each.opname), value, effect, each))
    return found


def parameters(code: CodeType) -> tuple[str, ...]:
    """The names of the parameters other than `*args` and `**kwargs`."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def gives_value(code: CodeType) -> bool:
    """Whether any of its returns may give something other than `None`."""
    return any(
        (op.name == "RETURN_CONST" and op.value is not None)
        or (op.name == "RETURN_VALUE" and (before.name, before.value) != ("LOAD_CONST", None))
        for before, op in pairwise(ops(code))
    )


def _all_ops(code: CodeType) -> Iterator[Op]:
    for op in ops(code):
        yield from _all_ops(op.value) if isinstance(op.value, CodeType) else (op,)


def _digest(code: CodeType) -> bytes:
    """Hash the control-flow graph in the order it is walked, so that offsets do not count."""
    body = ops(code)
    at = {op.source.offset: index for index, op in reversed(list(enumerate(body)))}
    handlers = {
        offset: at[entry.target]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    skipped = {index for index, op in enumerate(body) if op.name in _PADDING}
    for index, op in enumerate(body):
        labels = op.name == "STORE_NAME" and op.value in _CLASS_LABELS
        if labels and body[index - 1].name == "LOAD_CONST":
            skipped |= {index - 1, index}

    order: list[int] = []
    numbers: dict[int, int] = {}

    def number(index: int) -> int:
        passed = set()  # `while True: pass` is a cycle of nothing but padding.
        while (index in skipped or body[index].name in GOTOS) and index not in passed:
            passed.add(index)
            index = index + 1 if index in skipped else at[body[index].value]
        if index not in numbers:
            numbers[index] = len(order)
            order.append(index)
        return numbers[index]

    signature = code.co_argcount, code.co_posonlyargcount, code.co_flags & _CALLING_FLAGS
    tokens: list[Any] = [parameters(code), signature, number(0)]
    for index in order:
        op = body[index]
        handler = handlers.get(op.source.offset)
        tokens += (
            op.name,
            number(at[op.value]) if op.source.opcode in JUMPS else _constant(op.value),
            None if op.name in EXITS else number(index + 1),
            None if handler is None else number(handler),
        )
    return blake3(marshal.dumps(tokens, 2)).digest()


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return ["code", _digest(value)]
    if isinstance(value, frozenset):
        return ["set", sorted(marshal.dumps(_constant(item), 2) for item in value)]
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    return value if isinstance(value, str | bytes | int | float) else [repr(value)]


def _reads(code: CodeType, outer: dict[str, list[Read]]) -> Iterator[Read]:
    body = [op for op in ops(code) if op.name not in _PADDING]
    variables = {name: list(outer.get(name, ())) for name in code.co_freevars}
    for store, imported in _imports(body):
        if store.name in ("STORE_FAST", "STORE_DEREF"):
            variables.setdefault(store.value, []).append(imported)
        else:
            yield imported
    for index, op in enumerate(body):
        roots = variables.get(op.value, []) if op.name in _VARIABLE_LOADS else []
        if op.name in ("LOAD_GLOBAL", "LOAD_NAME"):
            roots = [Read(op.value, False, ())]
        elif isinstance(op.value, CodeType):
            yield from _reads(op.value, variables)
        for root in roots:
            following = (body[later] for later in range(index + 1, len(body)))
            chain = (each.value for each in takewhile(lambda op: op.name == "LOAD_ATTR", following))
            yield root._replace(attributes=(*root.attributes, *chain))


def _imports(body: list[Op]) -> Iterator[tuple[Op, Read]]:
    """Each instruction that binds a name to something imported, with what it binds."""
    for index, op in enumerate(body):
        if op.name != "IMPORT_NAME":
            continue
        statement = Import(op.value, body[index - 2].value, body[index - 1].value or ())
        path: tuple[str, ...] = ()
        remaining = len(statement.names) or 1
        for later in body[index + 1 :]:
            if later.name == "IMPORT_FROM":
                path += (later.value,)
            elif later.name.startswith("STORE_"):
                yield later, Read(statement, False, path)
                path, remaining = (), remaining - 1
                if not remaining:
                    break
