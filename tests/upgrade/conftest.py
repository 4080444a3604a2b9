import pytest

from lazy_dagster import Registry
from tests.runtime.world import World
from tests.upgrade import record, recording

_RECORDINGS = {}


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path.resolve() / "world")
    monkeypatch.chdir(world.folder)
    return world


@pytest.fixture(params=["plain", "encrypted", pytest.param("shared", marks=pytest.mark.cluster)])
def registry(request, world, tmp_path):
    """A registry as the released version left it, opened by today's for the first time."""
    name = request.param
    storage = request.getfixturevalue("storage") if name == "shared" else None
    if name not in _RECORDINGS:
        _RECORDINGS[name] = record.load(name, storage)
    if storage:
        location = storage.new_location()
        recording.to_servers(_RECORDINGS[name], storage, location, world.folder)
    else:
        location = tmp_path / "registry"
        recording.to_folder(_RECORDINGS[name], location, world.folder)
    key = recording.KEY if name == "encrypted" else None
    with Registry(location, key=key, create=False) as opened:
        yield opened
        assert opened.verify() == []
