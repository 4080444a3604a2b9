import subprocess
import sys

import pytest

from lazy_dagster.patterns.local import LocalModel, WrongModel


def test_a_folder_is_identified_by_its_content_and_precision(tmp_path, monkeypatch):
    monkeypatch.setattr("lazy_dagster._extras.find_spec", bool)  # No weights are loaded here.
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(b"one")
    model = LocalModel(tmp_path)
    before = model.identity
    (tmp_path / "README.md").write_text("notes")
    assert LocalModel(str(tmp_path), device="cpu").identity == before
    assert LocalModel(tmp_path, dtype="bfloat16").identity != before
    weights.write_bytes(b"two")
    assert LocalModel(tmp_path).identity != before
    with pytest.raises(WrongModel, match="changed after it was fingerprinted"):
        model.load()


def test_importing_the_patterns_loads_no_torch():
    code = "import sys, lazy_dagster.patterns.local; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
