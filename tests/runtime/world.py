"""What lies outside a plan, kept in files so that threads and other processes see it too."""

import json
import time
from collections import Counter


class World:
    """Steps report to it with `did`, and read from it what a test has `set`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "log").touch()

    def __fingerprint__(self):
        return "world"

    def did(self, what):
        """Log a call, then raise if the test has broken it."""
        with open(self.folder / "log", "a") as log:
            log.write(f"{what}\n")
        if self.get(f"broken {what}"):
            raise OSError(f"{what} is broken")

    @property
    def log(self):
        return (self.folder / "log").read_text().splitlines()

    @property
    def counts(self):
        return Counter(self.log)

    def news(self):
        """The log since this was last called."""
        log, seen = self.log, self.get("seen", 0)
        self.set("seen", len(log))
        return log[seen:]

    def set(self, name, value=True):
        draft = self.folder / f"draft {name}"
        draft.write_text(json.dumps(value))
        draft.rename(self.folder / f"fact {name}")

    def get(self, name, default=None):
        path = self.folder / f"fact {name}"
        return json.loads(path.read_text()) if path.exists() else default

    def breaks(self, what):
        self.set(f"broken {what}")

    def mends(self, what):
        self.set(f"broken {what}", False)

    def wait_for(self, name):
        """Block until a fact is set, or a call of that name is logged."""
        eventually(lambda: self.get(name) or name in self.log)

    def step(self, name, add=1):
        """A step that adds to the previous value."""

        def step(_previous: int) -> int:
            self.did(name)
            return _previous + add

        step.__name__ = name
        return step

    def source(self, name, default=1):
        """A step that gives the fact of its own name."""

        def source() -> int:
            self.did(name)
            return self.get(name, default)

        source.__name__ = name
        return source


def eventually(holds, patience=60):
    deadline = time.monotonic() + patience
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
