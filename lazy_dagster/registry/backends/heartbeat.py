"""Telling a process that is busy from one that is suspended: only the first has a heartbeat."""

import os
import threading
import time
from collections.abc import Callable

INTERVAL = 0.5
SHORTEST_PATIENCE = 4 * INTERVAL
"""However short the lease, a writer must miss several beats before it counts as suspended."""


class Heartbeat:
    """Calls `beat`, while it is set, from a thread that ends once the work does.

    It beats at least four times in a `lease`, and by default once in each `INTERVAL`.
    """

    def __init__(self, lease: float = SHORTEST_PATIENCE) -> None:
        self._interval = min(lease / 4, 5.0)
        self._beat: Callable[[], object] | None = None
        self._pid, self._running = os.getpid(), threading.Lock()

    def start(self, beat: Callable[[], object]) -> None:
        self._beat = beat
        if self._pid != os.getpid():  # A forked child has none of its parent's threads.
            self._pid, self._running = os.getpid(), threading.Lock()
        if self._running.acquire(blocking=False):
            try:
                threading.Thread(target=self._run, name="lazy-dagster-beat", daemon=True).start()
            except RuntimeError:  # Python starts no thread while it exits.
                self._running.release()

    def stop(self) -> None:
        self._beat = None

    def _run(self) -> None:
        while True:
            time.sleep(self._interval)
            if beat := self._beat:
                beat()
            else:
                self._running.release()
                # Work that began just now found this thread still running, and started none.
                if not (self._beat and self._running.acquire(blocking=False)):
                    return
