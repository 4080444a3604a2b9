"""The project's files that a pure step opens for reading are its inputs.

Python's audit hook reports each `open`. It is added when the first pure step runs. What a library
opens by itself is not reported, so `named_files.py` looks for that.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any

from lazy_dagster.journal import contents, scopes
from lazy_dagster.plan.fingerprint.bytecode import ops, per_code
from lazy_dagster.plan.fingerprint.walk import Reach
from lazy_dagster.runtime import files
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine import named_files, project_files
from lazy_dagster.runtime.engine.carried_files import mentioned
from lazy_dagster.runtime.engine.frame import Value
from lazy_dagster.runtime.engine.task import Task
from lazy_dagster.runtime.nesting import INSIDE_STEP

_EVENTS = frozenset({"open", "os.rename"})
_READ_MODULES = ("importlib.", "_frozen_importlib", "zipimport", "tokenize", "linecache")
_MOST_CACHED = 100  # A cache of more files than this holds each item's own.

_around: ContextVar[tuple["Recorder", ...]] = ContextVar("pure steps around", default=())
_is_listening = ContextVar("inside the audit hook", default=False)
_running: set["Recorder"] = set()
# For a function of the project, the files that it has read into a cache: hash and stamp by path.
_cached: Callable[[CodeType], dict[str, list[str]]] = per_code(lambda _: {})
_caching: set[int] = set()


class Recorder:
    """While it is entered, adds what is opened to `ctx.files`, but for the `known` inputs."""

    def __init__(
        self,
        ctx: Context,
        reach: Callable[[], Reach],
        known: Container[str] = (),
        arguments: Iterable[Any] = (),
    ) -> None:
        self._ctx, self._reach, self._known = ctx, reach, known
        self._given = [str(each) for each in arguments if isinstance(each, str | PurePath)]
        self._written: set[str] = set()

    def __enter__(self) -> None:
        _add_hook()
        self._began = time.time()
        self._token = _around.set((*_around.get(), self))
        _running.add(self)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        _running.discard(self)
        _around.reset(self._token)
        # A file that an earlier call has read into a cache is not opened again.
        for code in self._reach().code if _caching else ():
            if id(code) in _caching and len(cached := _cached(code).copy()) <= _MOST_CACHED:
                for given, version in cached.items():
                    self._add(given, version)
        if error is None and self._reach().texts is not None:
            token = _is_listening.set(True)
            try:
                self._add_named(self._reach())
            finally:
                _is_listening.reset(token)

    def hosts(self, ctx: Context) -> bool:
        """Whether that is the context of its step, or of work inside it."""
        own = self._ctx
        is_inside = ctx.scope.startswith(scopes.inside(own.scope, own.step))
        return ctx is own or (is_inside and (ctx.plan, ctx.key) == (own.plan, own.key))

    def read(self, given: str, caller: FrameType) -> None:
        if (file := self._add(given, None)) and (code := self._cache_filler(caller)):
            _caching.add(id(code))
            _cached(code)[given] = file[:2]

    def wrote(self, given: str) -> None:
        self._written.add(path := os.path.abspath(given))
        if contents.is_opened(self._ctx.files.get(path, [])):
            self._ctx.files.pop(path, None)

    def _add(self, given: str, version: list[str] | None) -> list[str] | None:
        if not (place := self._new_place(given)):
            return None
        path = os.path.abspath(given)
        if version is None:  # One that is missing counts too: the step may do without it.
            stamp = files.stamp(path)
            version = [contents.content_hash(path, self._ctx.registry) or "", stamp or ""]
        return self._ctx.files.setdefault(path, [*version, *place])

    def _add_named(self, reach: Reach) -> None:
        ctx, texts = self._ctx, [*(reach.texts or ()), *self._given]
        for path in ctx.files.copy():
            with suppress(OSError):
                texts += [Path(path).read_text(errors="replace")] if path.endswith(".sql") else []
        modules = (os.path.dirname(code.co_filename) for code in reach.code)
        roots = dict.fromkeys([*reach.folders, *modules, ""])
        for given in named_files.named([*texts, ctx.key], list(roots)):
            with suppress(OSError):
                path = os.path.abspath(given)
                is_written = "*" not in path and os.stat(path).st_ctime > self._began
                if not is_written and (place := self._new_place(given)):
                    stamp, hash = files.stamp(path), contents.named_version(path, ctx.registry)
                    ctx.files[path] = [hash or "", stamp or "", *place, project_files.NAMED]

    def _new_place(self, given: str) -> list[str] | None:
        """Its place in the project, if it is a file that is yet to be recorded."""
        path = os.path.abspath(given)
        if path in self._ctx.files or path in self._written or path in self._known:
            return None
        if os.path.exists(path) and not os.path.isfile(path):
            return None
        return project_files.place(given, self._reach().folders, self._ctx.registry.location)

    def _cache_filler(self, caller: FrameType) -> CodeType | None:
        """The innermost function of the project that is reading into a cache, if one is."""
        frames = list(_frames_of_step(caller))
        if not any(map(_is_cache, frames)):
            return None
        own = set(map(id, self._reach().code))
        return next((frame.f_code for frame in frames if id(frame.f_code) in own), None)


def passed_on(value: Value, task: Task) -> Value:
    """A step's value, with only those of the files that it opened which the value names.

    The others are like its code: later steps and approvals see an edit only if the value changes.
    """
    opened = {path: file for path, file in value.files.items() if contents.is_opened(file)}
    if not opened:
        return value
    registry = task.frame.settings.registry
    present = {p: file[:2] for p, file in opened.items() if file[0] and not contents.is_named(file)}
    named = mentioned(registry, value.handle(registry), present) if value.hash else {}
    return value._replace(
        files={**contents.waited_for(value.files), **named},
        names={**contents.waited_for(value.names), **named},
    )


@cache
def _add_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _running and event in _EVENTS:
        with suppress(OSError, ValueError):  # The step's own call is about to raise the same.
            _note(event, arguments, sys._getframe().f_back)


def _note(event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
    target = arguments[1 if event == "os.rename" else 0]
    if caller is None or isinstance(target, int) or _is_listening.get():
        return
    given, module = os.fsdecode(target), str(caller.f_globals.get("__name__"))
    is_import = module.startswith(_READ_MODULES) and given.endswith((".py", ".pyc"))
    if is_import or module == contents.__name__:
        return
    is_write = event == "os.rename" or arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    token = _is_listening.set(True)
    try:
        for recorder in _recorders():
            if is_write:
                recorder.wrote(given)
            else:
                recorder.read(given, caller)
    finally:
        _is_listening.reset(token)


def _recorders() -> list[Recorder]:
    """A thread that does not know its step may be working for any of the pure ones."""
    step, running = INSIDE_STEP.get(), list(_running)
    if step and not step.has_ended:
        return [each for each in running if each in _around.get() or each.hosts(step.ctx)]
    return [] if threading.current_thread() is threading.main_thread() else running


def _frames_of_step(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and not str(frame.f_globals.get("__name__")).startswith("lazy_dagster."):
        yield frame
        frame = frame.f_back


def _is_cache(frame: FrameType) -> bool:
    function = frame.f_globals.get(frame.f_code.co_name)
    return hasattr(type(function), "cache_info") or _keeps_result(frame.f_code)


@per_code
def _keeps_result(code: CodeType) -> bool:
    """Whether it sets a global or uses something called a cache, as a template loader does."""
    names = (*code.co_names, *code.co_varnames, *code.co_freevars)
    return any("cache" in name.lower().split("_") for name in names) or any(
        op.name == "STORE_GLOBAL" for op in ops(code)
    )
