"""Which files are the project's, and where one is after the project has moved.

Such a file is recorded as its hash, its stamp, its folder and its path from there. The folder is a
position among those of the step's code, or `CWD`, or `FIXED`. `NAMED` follows if the step was not
heard to open it.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from lazy_dagster.journal import contents
from lazy_dagster.journal.checkpoints import Files
from lazy_dagster.plan.fingerprint.project import SITE_FOLDERS
from lazy_dagster.plan.fingerprint.walk import Reach, reach
from lazy_dagster.plan.wired import Call, Wired, WiredStep

CWD, FIXED, NAMED = ".", "", "named"
_OURS = str(Path(__file__).parents[2])
# Installed code, what tools keep for themselves, and where secrets are kept.
NOT_THE_PROJECTS = re.compile(
    "|".join(sorted(SITE_FOLDERS))
    + r"|__pycache__|.*\.(egg|dist)-info|\.(env(\..*)?|git|venv|cache|lazy_dagster|netrc|aws|ssh)"
)
_reaches: WeakKeyDictionary[Call, tuple[str, Reach]] = WeakKeyDictionary()


def reach_of(call: Call, code: str = "") -> Reach:
    """It is found again if the call's fingerprint, `code`, is given and has changed."""
    known = _reaches.get(call)
    if known is None or code not in ("", known[0]):
        known = _reaches[call] = code, reach(call.fn)
    return known[1]


def place(given: str, folders: Sequence[str], registry: str) -> list[str] | None:
    """The folder and the path from there, or `None` for a file that is not the project's."""
    path = os.path.abspath(given)
    if _within(os.path.realpath(path), registry) or _within(path, _OURS):
        return None
    for name, folder in [*enumerate(folders), (FIXED, os.getcwd())]:
        # The project's own way up, as in f"{HERE}/../sql", leads to its own files.
        leads_up = given.startswith(os.path.join(folder, os.pardir, ""))
        real = os.path.realpath(folder)
        inside = _within(path, folder) or _within(path, real)
        if relative := inside or (os.path.relpath(path, folder) if leads_up else None):
            parts = relative.split(os.sep)
            is_dotfile = folder == os.path.expanduser("~") and relative.startswith(".")
            if is_dotfile or any(map(NOT_THE_PROJECTS.fullmatch, parts)):
                return None
            if os.path.isabs(given):
                return [str(name), relative]
            break
    return None if os.path.isabs(given) else [CWD, given]


def moved(files: Files, node: Wired) -> Files:
    """The files under the paths that the node would open today."""
    if not (isinstance(node, WiredStep) and any(map(contents.is_opened, files.values()))):
        return files
    folders = {str(number): each for number, each in enumerate(reach_of(node.call).folders)}
    folders[CWD] = os.getcwd()

    def today(path: str, file: list[str]) -> str:
        if not (contents.is_opened(file) and file[2] in folders):
            return path
        found = os.path.normpath(os.path.join(folders[file[2]], file[3]))
        return found if contents.matches(found) else path

    return {today(path, file): file for path, file in files.items()}


def _within(path: str, folder: str) -> str | None:
    """The root of the file system is no project, even if a program is started there."""
    return path[len(folder) + 1 :] if path.startswith(folder + os.sep) else None
