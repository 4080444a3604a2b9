"""Record what the released version writes: `python -m tests.upgrade.record [name ...]`.

Fingerprints differ between Python minor versions, so each has its own folder of recordings.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster import servers
from tests.upgrade import recording

RELEASE = "31fa7c1"
NAMES = ("hashes", "plain", "encrypted", "shared")
ROOT = Path(__file__).parents[2]
FOLDER = Path(__file__).parent / "recordings" / "python{}.{}".format(*sys.version_info)


def load(name, storage=None):
    """The committed recording or, on a Python that has none, a new one."""
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else record(name, storage)


def record(name, storage=None):
    with tempfile.TemporaryDirectory() as scratch:
        source, world, folder = (Path(scratch, part) for part in ("source", "world", "registry"))
        _unpack_release(source)
        if name == "hashes":
            code = "import json, tests.upgrade.hashes as h; print(json.dumps(h.everything()))"
            return json.loads(_run_release(source, scratch, code))
        location = storage.new_location() if name == "shared" else str(folder)
        key = recording.KEY if name == "encrypted" else None
        code = (
            "import os, pathlib, tests.runtime.world as w, tests.upgrade.history as history\n"
            "world = w.World(pathlib.Path('world').resolve())\n"
            "os.chdir(world.folder)\n"
            f"history.write(world, {location!r}, {key!r})"
        )
        _run_release(source, scratch, code)
        if name == "shared":
            return recording.of_servers(storage, location, world)
        return recording.of_folder(folder, world)


def _unpack_release(source):
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", RELEASE, "lazy_dagster"], capture_output=True
    )
    assert not archive.returncode, (
        f"Recording for {FOLDER.name} needs commit {RELEASE}. Fetch the whole git history.\n"
        + archive.stderr.decode()
    )
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)


def _run_release(source, folder, code):
    check = f"import lazy_dagster; assert lazy_dagster.__file__.startswith({str(source)!r})\n"
    environment = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}"}
    environment.pop("LAZY_DAGSTER_KEY", None)
    return subprocess.check_output(
        [sys.executable, "-c", check + code], cwd=folder, env=environment
    )


def main(names):
    for name in names:
        if name == "shared":
            with servers.started() as storage:
                recorded = record(name, storage)
        else:
            recorded = record(name)
        recording.save(recorded, FOLDER / f"{name}.json")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
