"""Run a step in a child process, which is killed at the deadline or when its parent dies.

The step crosses a private pipe by cloudpickle; its value comes back through the registry.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.fingerprint.walk import Reach
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine.event_loop import EventLoop
from lazy_dagster.runtime.engine.opened_files import Recorder
from lazy_dagster.runtime.engine.portable_errors import pack_error, unpack_error
from lazy_dagster.runtime.errors import StepTimeout
from lazy_dagster.runtime.nesting import INSIDE_STEP

_CHILD = "import sys; sys.path[:] = sys.argv[2:]; from {} import serve; serve(int(sys.argv[1]))"
_pickling = threading.Lock()


def call_isolated(
    fn: Callable[..., Any],
    arguments: dict[str, Any],
    returns: Any,
    ctx: Context,
    until: float | None,
    folders: tuple[str, ...] | None,
) -> ArtifactRef[Any]:
    """`folders` are those of the project, if the files that the step opens there are inputs."""
    job = _pickled_with_module(fn, (fn, arguments, returns, ctx, INSIDE_STEP.get(), folders))
    ours, theirs = Pipe()
    command = [sys.executable, "-c", _CHILD.format(__name__), str(theirs.fileno()), *sys.path]
    with theirs:
        child = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
    try:
        outcome, (files, metadata) = _converse(ours, job, ctx, until)
    except (EOFError, ConnectionError):
        raise ChildProcessError(f"its process ended with status {child.wait()}") from None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        ours.close()
    ctx.files.update(files)
    ctx._metadata.update(metadata)
    if isinstance(outcome, list):
        raise unpack_error(outcome)
    return ctx.registry.ref(outcome)


def _converse(pipe: Connection, job: bytes, ctx: Context, until: float | None) -> tuple[Any, Any]:
    """Send the job and relay its logs. Gives a hash or a packed error, and what `ctx` noted."""
    pipe.send_bytes(job)
    while pipe.poll(until and max(until - time.monotonic(), 0)):
        kind, first, second = cloudpickle.loads(pipe.recv_bytes())
        if kind == "end":
            return first, second
        ctx.log.log(first, second)
    raise StepTimeout("it did not finish within its timeout, and its process was killed")


def _pickled_with_module(fn: Callable[..., Any], job: Any) -> bytes:
    """Send the step's module by value: the child runs the loaded code, not a file edited since."""
    module = sys.modules.get(getattr(getattr(fn, "func", fn), "__module__", ""))
    with _pickling:
        if module is None or module.__name__.startswith("lazy_dagster."):
            return bytes(cloudpickle.dumps(job))
        cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(job))
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def serve(descriptor: int) -> None:
    """The child's side."""
    pipe, sending = Connection(descriptor), threading.Lock()
    job = pipe.recv_bytes()

    def send(*message: Any) -> None:
        sys.stdout.flush()
        with sending:
            pipe.send_bytes(cloudpickle.dumps(message))

    def die_with_parent() -> None:
        pipe.poll(None)
        os.killpg(0, signal.SIGKILL)

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("log", record.levelno, self.format(record))

    threading.Thread(target=die_with_parent, daemon=True).start()
    fn, arguments, returns, ctx, step, folders = cloudpickle.loads(job)
    INSIDE_STEP.set(step)
    ctx.log = logging.Logger("step")
    ctx.log.addHandler(Forward())
    registry: Registry = ctx.registry
    try:
        with nullcontext() if folders is None else Recorder(ctx, lambda: Reach((), folders)):
            value = EventLoop().call(fn, arguments, None)
            ref = value if isinstance(value, ArtifactRef) else registry.put(value, as_=returns)
    except BaseException as error:
        note = f"In the step's process:\n{traceback.format_exc()}"
        vars(error).setdefault("__notes__", []).append(note)  # A frozen error refuses `add_note`.
        send("end", pack_error(error), (ctx.files, {}))
    else:
        send("end", ref.hash, (ctx.files, ctx._metadata))
