"""Whether a process lives, as far as another can prove it: on Linux, and on the same host."""

import os
from pathlib import Path


def this_process() -> str:
    """A name that no other process has had, on any host. Empty if the system gives none."""
    try:
        return f"{_neighbourhood()} {os.getpid()} {_birth(os.getpid())}"
    except OSError:
        return ""


def is_alive(process: str) -> bool | None:
    """None where it cannot be known from here."""
    try:
        where, pid, birth = process.rsplit(" ", 2)
        if where != _neighbourhood():
            return None
        os.kill(int(pid), 0)  # Unlike /proc, it cannot hide another user's process.
        return _birth(int(pid)) == birth
    except ProcessLookupError:
        return False
    except (OSError, ValueError):
        return None


def _neighbourhood() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    if os.readlink("/proc/self") != str(os.getpid()):
        raise OSError("/proc describes another namespace.")
    return f"{os.uname().nodename}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}"


def _birth(pid: int) -> str | None:
    state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return None if state in "ZX" else fields[18]
