import dask
import pytest
from distributed import Client, LocalCluster

from mammoth_dask.runtime import events
from tests.mapreduce.jobs import Log


@pytest.fixture(scope="module")
def cluster(request):
    """Two workers that talk over TCP. If a module sets PROCESSES, they are processes, whose string hashes differ."""
    settings = {
        "distributed.nanny.pre-spawn-environ.PYTHONHASHSEED": "random",
        "distributed.deploy.lost-worker-timeout": "600s",
        "distributed.scheduler.work-stealing-interval": "20ms",
    }
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with pytest.MonkeyPatch.context() as patch, dask.config.set(settings):
        patch.setenv("PYTHONHASHSEED", "random")
        with LocalCluster(
            processes=getattr(request.module, "PROCESSES", False), protocol="tcp://", **options
        ) as cluster:
            yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    """Run a test without a cluster, and on one."""
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture
def heard():
    """The events published during a test."""
    heard = []
    events.listeners.append(heard.append)
    yield heard
    events.listeners.remove(heard.append)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")
