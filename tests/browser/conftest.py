"""The demo under a real webserver and daemon on loopback, and Chromium to drive it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.browser.ui import Ui
from tests.runtime.world import eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "dagster").mkdir()
    shutil.copy(ROOT / "definitions/dagster.yaml", folder / "dagster")
    return {
        "DAGSTER_HOME": str(folder / "dagster"),
        "LAZY_DAGSTER_HOME": str(folder / "registry"),
        "FX_DEMO_HOME": str(folder),
    }


@pytest.fixture(scope="module")
def server(homes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "dagster", "dev", "-h", "127.0.0.1", "-p", str(port)]
    log = Path(homes["FX_DEMO_HOME"], "server.log")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # No model is configured, so the demo's rules explain the anomalies and nothing is paid for.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC", "FX_", "LAZY_"))}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "-w", "workspace.yaml"],
            cwd=ROOT,
            env={**env, **homes, "PATH": path},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:

        def is_up():
            assert process.poll() is None, log.read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        eventually(is_up, patience=240)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "the browser tests need chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def ui(server, chromium, homes, monkeypatch, tmp_path):
    import dagster as dg

    for name, value in homes.items():
        monkeypatch.setenv(name, value)
    page = chromium.new_page(base_url=server, viewport={"width": 1600, "height": 950})
    page.add_init_script("localStorage.setItem('dagster-nav-collapsed', 'true')")
    # The UI works offline, and must not ask any other host for news or fonts.
    page.route(lambda url: not url.startswith(server), lambda route: route.abort())
    page.set_default_timeout(60_000)
    with dg.DagsterInstance.get() as instance:
        yield Ui(page, instance)
    page.screenshot(path=tmp_path / "last.png")
    page.close()
