import dask
import pytest
import xarray as xr
from distributed import Client

import mammoth_dask as md
from mammoth_dask.runtime import events
from tests.runtime.scenes import run, scene


def analysis():
    return md.cressman(xr.Dataset(coords={"x": [0, 1, 2]}), {"x": [1], "value": [1]}, radius=2)


def test_a_report_says_when_nothing_was_computed():
    with md.monitor(progress=False) as report:
        analysis()
    assert "call .compute() inside" in str(report)


def test_the_synchronous_scheduler_has_one_thread():
    with md.monitor(progress=False) as report:
        analysis().compute(scheduler="sync")
    assert "% of 1 thread" in str(report) and "none ran" not in str(report)


def test_a_report_with_a_serial_step_can_be_plotted():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    with md.monitor(progress=False) as report:
        analysis().compute(scheduler="sync")
    first = next(iter(report._attempts.values()))
    progress = report._progress()
    report._record(first | {"attempt": "another", "role": "serial"})
    figure = report.plot()
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    pyplot.close(figure)
    assert legend == ["aggregate", "serial", "trigger"]
    assert report._progress() == progress == (2, 2)


@pytest.mark.slow
def test_a_monitor_counts_only_its_own_client(threaded):
    (ds, ours), (_, theirs) = scene(seconds=0.5), scene(seconds=2, seed=1)
    with Client(threaded.scheduler.address, set_as_default=False) as other:
        with dask.config.set(scheduler=other):
            foreign = run(ds, theirs).t
        with md.monitor(progress=False) as idle:
            other.compute(foreign.data.sum()).result()
        with md.monitor(progress=False) as report:
            running = other.compute(foreign.data.max())
            run(ds, ours).compute()
            running.result()
    assert (len(idle.tasks), idle.used, idle.splits, idle.bytes_moved) == (0, 0, 0, 0)
    assert (report.tasks.run.nunique(), len(report.tasks.query("not part")), report.used) == (1, 32, 1600)
    assert report.bytes_moved > 0


@pytest.mark.slow
def test_a_client_hears_of_its_tasks_only_while_a_monitor_is_open(threaded, monkeypatch):
    def compute(seed):
        run(*scene(seconds=0, others=0, seed=seed)).compute()

    with md.monitor(progress=False) as outer:
        with md.monitor(progress=False) as inner:
            compute(1)
        compute(2)
    assert (len(inner.tasks.query("not part")), len(outer.tasks.query("not part"))) == (32, 64)
    heard = []
    monkeypatch.setattr(events, "listeners", [heard.append])
    compute(3)
    assert [event["kind"] for event in heard] == ["run"]  # which the call itself announces
