"""Wire one step: its call, its checks and its effect."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from lazy_dagster.codecs import is_table_type, unsupported
from lazy_dagster.plan import annotations
from lazy_dagster.plan.binding import Binder, declared_type, is_context
from lazy_dagster.plan.compat import accepts, type_name
from lazy_dagster.plan.fingerprint.bytecode import gives_value
from lazy_dagster.plan.nodes import OutputField, Step, Target
from lazy_dagster.plan.policies import (
    AtLeastOnce,
    AtMostOnce,
    Check,
    Duration,
    Idempotent,
    name_of,
    seconds,
)
from lazy_dagster.plan.sources import MISSING
from lazy_dagster.plan.wired import Call, Read, WiredStep

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


def inner_effects_id(name: str) -> str:
    """The one id for all the effects that a step runs inside itself through `ctx.run`."""
    return f"{name}()"


def wire_step(step: Step, binder: Binder, **common: Any) -> WiredStep:
    call = binder.call(step.target, step.inputs, version=step.version)
    result = _result_type(step, call, binder)
    checks = [check if isinstance(check, Check) else Check(check) for check in step.checks]
    names = [check.name for check in checks]
    for name in dict.fromkeys(names):
        if names.count(name) > 1 or not NAME.fullmatch(name):
            binder.fault(f"check {name!r} needs a plain name of its own. Use Check(fn, name=).")
    wired = WiredStep(
        **common,
        type=result,
        call=call,
        deps=tuple(filter(None, map(binder.dependency, step.deps))),
        checks=tuple((check, _check_call(check, result, binder)) for check in checks),
        effect_ids=(inner_effects_id(step.name),) if call.contexts else (),
    )
    if step.effect is None:
        return wired
    if not isinstance(step.effect, AtMostOnce | AtLeastOnce | Idempotent):
        binder.fault(
            f"effect is {step.effect!r}. Pass AtMostOnce() or AtLeastOnce(), called, or for a "
            "write that overwrites, Idempotent()."
        )
        return wired
    if step.pure:
        binder.fault("it is declared both pure and an effect. Keep one.")
    if isinstance(step.effect, Idempotent):
        return wired
    wired.effect_id = step.effect.id or step.name
    wired.effect_ids += (wired.effect_id,)
    if isinstance(step.effect, AtMostOnce) and step.effect.reconcile:
        wired.reconcile = _companion_call(step.effect.reconcile, call, binder)
    if (wait := getattr(step.effect, "settles_after", None)) is not None:
        if not isinstance(wait, int | Duration) or seconds(wait) < 0:
            binder.fault(f"settles_after must be seconds or a timedelta, not {wait!r}.")
        elif not wired.reconcile:
            binder.fault("settles_after is when to believe reconcile=, so it needs that too.")
    if step.effect.once_per and not callable(step.effect.once_per):
        binder.fault("once_per takes a function of the step's parameters that gives a business id.")
    elif step.effect.once_per:
        if not step.effect.id:
            binder.fault('once_per needs id= too, to name the kind of deed: id="pay_invoice".')
        wired.once_per = _companion_call(step.effect.once_per, call, binder)
    return wired


def _result_type(step: Step, call: Call, binder: Binder) -> Any:
    if isinstance(step.target, OutputField):
        return _field_type(step.target, binder)
    if call.returns is MISSING:
        binder.fault("it has no return annotation. Add the type of its result.")
        return Any
    result = annotations.referent(call.returns)
    if inspect.isgeneratorfunction(step.target) and unsupported(result):
        binder.fault("it is a generator. Return a list, or a stream of Arrow batches.")
    elif result is annotations.NoneType and step.effect is None:
        binder.fault(
            "it returns None, so it must exist for its effect. Declare effect=AtMostOnce() or "
            "AtLeastOnce(), or Idempotent() for a write that overwrites, or return a value."
        )
    elif why := unsupported(result):
        binder.fault(f"its result cannot be stored: {why}")
        return Any
    return result


def _field_type(output: OutputField, binder: Binder) -> Any:
    record = annotations.bare(binder.type_of(binder.find(output.step)))
    if not binder.at.published:
        binder.fault("a step in a Map, Loop or Fallback is no asset. Remove outputs=.")
    if get_origin(record) in (dict, Mapping):
        return annotations.referent(get_args(record)[-1])
    has_fields = isinstance(record, type) and not is_table_type(record)
    found = annotations.field_type(record, output.name) if has_fields else MISSING
    if found is MISSING:
        binder.fault(f"{output.step!r} gives {type_name(record)}, with no field {output.name!r}.")
        return Any
    return annotations.referent(found)


def _check_call(check: Check, result: Any, binder: Binder) -> Call:
    params, returns = binder.signature(check.fn)
    contexts = tuple(p.name for p in params if is_context(p.annotation))
    resources = {p.name: p.name for p in params if annotations.is_resource(p.annotation)}
    data = [p for p in params if p.name not in contexts and p.name not in resources]
    if not data or any(param.default is MISSING for param in data[1:]):
        binder.fault(f"check {check.name!r} must take the step's value, and at most a Context.")
        return Call(check.fn)
    wanted = declared_type(data[0])
    if not accepts(annotations.referent(wanted), result):
        binder.fault(
            f"check {check.name!r} wants {type_name(wanted)}, but the step gives "
            f"{type_name(result)}. Change one of the two."
        )
    code = getattr(inspect.unwrap(getattr(check.fn, "func", check.fn)), "__code__", None)
    if returns is MISSING and code and gives_value(code):
        returns = bool  # It returns verdicts, so an implicit `None` does not pass.
    read = Read(data[0].name, binder.name, wanted)
    return Call(check.fn, (read,), contexts, resources, returns, f"{check.name} {check.blocking}")


def _companion_call(fn: Target, step: Call, binder: Binder) -> Call:
    """A function that takes any of a step's parameters."""
    params, _ = binder.signature(fn)
    contexts = tuple(p.name for p in params if is_context(p.annotation) or p.name in step.contexts)
    names = {param.name for param in params}
    reads = tuple(read for read in step.reads if read.param in names)
    resources = {param: name for param, name in step.resources.items() if param in names}
    filled = {*contexts, *resources, *(read.param for read in reads)}
    for param in params:
        if param.name not in filled and param.default is MISSING:
            binder.fault(f"{name_of(fn)} takes {param.name!r}, which is no parameter of the step.")
    return Call(fn, reads, contexts, resources)
