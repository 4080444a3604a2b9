"""The demo under a real webserver and daemon on loopback, and Chromium to drive it."""

import shutil
from pathlib import Path

import pytest

from tests.browser.ui import Ui
from tests.daemon import ROOT, dagster_dev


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
    with dagster_dev(["-w", "workspace.yaml"], homes, Path(homes["FX_DEMO_HOME"])) as url:
        yield url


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
