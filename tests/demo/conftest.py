import pytest


@pytest.fixture(autouse=True)
def demo_home(tmp_path, monkeypatch):
    """The inbox, the ledger and the outbox of one test."""
    monkeypatch.setenv("FX_DEMO_HOME", str(tmp_path / "demo"))
    monkeypatch.delenv("FX_DEMO_MODEL", raising=False)
    return tmp_path / "demo"
