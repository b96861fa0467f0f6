import shutil

import dask
import pytest
from distributed import Client, LocalCluster

from tests.runtime import scenes

LOCAL = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "silence_logs": 50,
}


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """A task that compiles takes long, which would hide the hot spots of the first scenario."""
    ds, table = scenes.scene(seconds=0, others=0)
    with dask.config.set(scheduler="sync"):
        for trigger in (scenes.trigger, scenes.per_point_trigger):
            scenes.run(ds, table, (trigger, scenes.aggregate)).compute()


@pytest.fixture(scope="module")
def threaded():
    """Eight one-thread workers in this process: enough for scenarios in which sleep stands in for work."""
    with (
        dask.config.set({"distributed.scheduler.validate": True}),
        LocalCluster(n_workers=8, processes=False, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    pytest.importorskip("bokeh")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=quiet) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        errors = []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors
