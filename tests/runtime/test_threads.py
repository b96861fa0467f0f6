import dask
import numpy as np
import pytest
from dask.callbacks import Callback

import mammoth_dask as md
from mammoth_dask.runtime import threads
from tests.runtime.scenes import answer, run, scene


@pytest.mark.parametrize(("order", "key"), [("wavefront", lambda y, x: (y + x, y)), ("scan", lambda y, x: (y, x))])
def test_the_local_scheduler_sweeps_in_order(order, key):
    ds, table = scene(seconds=0, others=0, blocks=6)
    with dask.config.set(scheduler="sync"), md.monitor(progress=False) as report:
        run(ds, table | {"x": np.ceil(table["x"])}, order=order).compute()
    triggers, aggregates = (report.tasks[report.tasks.role == role] for role in ("trigger", "aggregate"))
    assert list(triggers.block) == sorted(np.ndindex(6, 6), key=lambda block: key(*block))
    assert aggregates.start.min() < triggers.start.quantile(0.3)


@pytest.mark.parametrize("entry", ["ready", "dependencies"])
def test_without_an_entry_of_the_schedulers_state_the_run_goes_on_with_one_warning(monkeypatch, entry):
    ds, table = scene(seconds=0, others=0, blocks=2, hot=(0, 0))
    expected = answer(ds, table)

    def start(graph, state):
        threads._start(graph, {name: value for name, value in state.items() if name != entry})

    monkeypatch.setattr(threads, "_has_warned", False)
    monkeypatch.setattr(threads, "_CALLBACK", Callback(start_state=start))
    monkeypatch.setattr(Callback, "active", set())
    with dask.config.set(scheduler="sync"), pytest.warns(UserWarning, match=f"local scheduler's {entry}") as caught:
        assert all(run(ds, table).t.compute().identical(expected) for _ in range(2))
    assert len(caught) == 1
