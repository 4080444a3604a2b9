import importlib
import sys
import textwrap
import types

import pytest


@pytest.fixture
def load(monkeypatch):
    """Runs source as a notebook does, with no file."""

    def load(source):
        module = types.ModuleType("cell")
        monkeypatch.setitem(sys.modules, "cell", module)
        exec(source, vars(module))
        return module

    return load


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes files to a folder on the path and imports `shop.flow` from it afresh."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "vendor")]:
            del sys.modules[name]

    def install(folder, files):
        for name, text in {"shop/__init__.py": "", **files}.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(textwrap.dedent(text))
        forget()
        monkeypatch.syspath_prepend(tmp_path / folder)
        return importlib.import_module("shop.flow")

    yield install
    forget()
