import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import get_client

import mammoth_dask as md
from tests.conftest import ROOT
from tests.runtime.scenes import aggregate, answer, assert_nothing_is_left, run, scene, wait_until

pytestmark = pytest.mark.slow

dask_gateway = pytest.importorskip("dask_gateway")
pytest.importorskip("dask_gateway_server.backends.local")
dask_gateway.Gateway.__del__ = lambda self: None  # its own closes a closed client again, which raises

BLOCKS = {"time": 1, "y": 10, "x": 10}
CONFIGURATION = """
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.DaskGateway.address = "127.0.0.1:{api}"
c.Proxy.address = "127.0.0.1:{proxy}"
c.LocalBackend.clusters_directory = {folder!r}
c.ClusterConfig.scheduler_cmd = [{python!r}, "-m", "dask", "scheduler"]
c.ClusterConfig.worker_cmd = [{python!r}, "-m", "dask", "worker", "--host", "127.0.0.1", *{flags!r}]
c.ClusterConfig.environment = {{"PYTHONPATH": {root!r}}}
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]


@contextmanager
def served(folder, worker_flags=()):
    """Start a real server, whose clusters are processes of this machine, and yield its client."""
    api, proxy = free_ports()
    file, log = folder / "gateway.py", folder / "gateway.log"
    paths = {"folder": str(folder), "python": sys.executable, "root": str(ROOT)}
    file.write_text(CONFIGURATION.format(api=api, proxy=proxy, flags=worker_flags, **paths))
    command = [sys.executable, "-m", "dask_gateway_server", "--config", file]
    with log.open("w") as output:
        server = psutil.Popen(command, stdout=output, stderr=output, cwd=folder)
    try:
        wait_until(lambda: "server started" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        with dask_gateway.Gateway(f"http://127.0.0.1:{proxy}", auth=dask_gateway.BasicAuth("user")) as gateway:
            wait_until(lambda: answers(gateway))
            yield gateway
    finally:
        family = [server, *server.children(recursive=True)] if server.poll() is None else []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=10)
        print(log.read_text())


def answers(gateway):
    """The proxy listens, and learns its routes, a moment after the server has started."""
    with suppress(Exception):
        return gateway.list_clusters() == []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with served(tmp_path_factory.mktemp("gateway")) as gateway, gateway.new_cluster() as cluster:
        cluster.scale(2)
        with cluster.get_client() as client:
            client.wait_for_workers(2, timeout=120)
            yield cluster


def test_a_hot_block_splits_over_tls(cluster):
    run(*scene(seconds=0, others=0)).compute()  # a first task loads the kernels, which would hide the hot one
    ds, table = scene(seconds=3, others=0)
    with md.monitor(progress=False) as report:
        result = run(ds, table).t.compute()
    assert_nothing_is_left(get_client())
    xr.testing.assert_identical(result, answer(ds, table))
    hot = report.tasks[report.tasks.block == (1, 2)].query("role == 'trigger'")
    assert hot.part.any()
    assert hot.worker.nunique() == 2
    assert report.tasks.worker.str.startswith("tls://127.0.0.1:").all()


@pytest.mark.filterwarnings("ignore:dropped 5 observations")
def test_the_page_follows_cycles_through_the_proxy(page, cluster, tmp_path):
    ds, table = scene(seconds=0, others=0, blocks=2, hot=(0, 0))
    ds = ds.expand_dims(time=np.array(["2024-05-01", "2024-05-02"], "M8[ns]"))
    table["time"] = ds.time.values[np.arange(400) % 2]
    table["time"][:3], table["value"][3:8] = np.datetime64("2030-01-01"), np.nan
    gate, last = tmp_path / "gate", (table["y"] == 19) & (table["x"] > 12)

    def trigger(state, obs):
        while obs.pause and not gate.exists():
            time.sleep(0.05)
        return {"innovation": obs.value - state.t}

    def analyse(state, observations):
        return md.run(state, trigger, aggregate, radius=1.5, observations=observations, blocks=BLOCKS, split=False)

    def newest():
        return page.locator("tr:has(td)").first.locator("td").all_inner_texts()[1:]  # after the name

    cycles = md.cycle(ds, [table, table | {"pause": 1.0 * last}, table], analyse)
    next(cycles)
    page.goto(cluster.dashboard_link.removesuffix("status") + "tasks")
    page.get_by_role("link", name="Mammoth").click()
    page.get_by_text("8 of 8 blocks done").wait_for()
    assert page.url == cluster.dashboard_link.removesuffix("status") + "mammoth"
    assert newest() == ["1 of 3", "2 of 2", "8 of 8", "0", "done", "5 no value, 3 outside the layers"]

    with ThreadPoolExecutor() as pool:
        second = pool.submit(next, cycles)
        try:
            page.get_by_text(re.compile(r"about \d+ s, then \d+ \w+ for later cycles")).wait_for()
            assert newest()[:2] in (["2 of 3", "0 of 2"], ["2 of 3", "1 of 2"])
        finally:
            gate.touch()
        second.result()
    wait_until(lambda: newest()[:5] == ["2 of 3", "2 of 2", "8 of 8", "0", "done"], pause=0.2)
    assert page.locator("canvas").first.bounding_box()["height"] > page.viewport_size["height"] / 3
