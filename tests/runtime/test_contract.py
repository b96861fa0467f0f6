"""A Dask whose internals are missing or have changed. Dask needs them itself, so only our own code is denied them."""

import ast
import functools
import inspect
import sys
import warnings
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from mammoth_dask.runtime import contract, internals
from mammoth_dask.runtime.events import NAME
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import answer, processing, run, scene, wait_until

RUNTIME = str(Path(contract.__file__).parent)
INTERNALS = [f"{owner}.{name}" for owner, names in contract.ATTRIBUTES.items() for name in names.split()]
INTERNALS += [f"{owner}.{name}" for owner, names in contract.METHODS.items() for name in names]
SMALL = scene(seconds=0, others=0, blocks=2, hot=(0, 0))


def owner_of(title):
    return dask.task_spec.Task if title == "Task" else functools.reduce(getattr, title.split("."), distributed)


class ForUs:
    """An attribute that works as ever for Dask. The runtime gets what `change` makes of it."""

    def __init__(self, owner, name, change):
        self.name, self.change, self.real = name, change, inspect.getattr_static(owner, name, None)

    def __get__(self, instance, owner):
        if self.name in getattr(instance, "__dict__", ()):
            value = vars(instance)[self.name]
        else:
            value = self.real.__get__(instance, owner) if hasattr(self.real, "__get__") else self.real
        return self.change(value) if sys._getframe(1).f_code.co_filename.startswith(RUNTIME) else value

    def __set__(self, instance, value):
        if hasattr(self.real, "__set__"):
            self.real.__set__(instance, value)
        else:
            vars(instance)[self.name] = value


def alter(monkeypatch, internal, change):
    title, name = internal.rsplit(".", 1)
    monkeypatch.setattr(owner_of(title), name, ForUs(owner_of(title), name, change), raising=False)


def removed(value):
    raise AttributeError("this version of Dask has no such attribute")


def small_cluster():
    return LocalCluster(n_workers=2, processes=False, scheduler_kwargs={"dashboard": False}, **LOCAL)


@pytest.fixture(scope="module")
def never_started():
    with small_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def expected():
    return answer(*SMALL)


def assert_plain(cluster, expected, named):
    contract._workers.clear()
    with warnings.catch_warnings(record=True) as caught, Client(cluster):
        warnings.simplefilter("always", UserWarning)
        with md.monitor(progress=False) as report:
            result = run(*SMALL).t.compute()
    (warning,) = [str(each.message) for each in caught if each.category is UserWarning]
    assert named in warning and "plain graphs" in warning
    xr.testing.assert_identical(result, expected)
    assert report.used == 400 and NAME not in cluster.scheduler.plugins
    wait_until(lambda: not cluster.scheduler.tasks, 10)


def test_this_dask_keeps_the_contract(never_started):
    with Client(never_started) as client:
        assert not client.run_on_scheduler(contract.check_scheduler)
        assert not any(client.run(contract.check_worker).values())
    assert not never_started.scheduler.tasks


@pytest.mark.slow
@pytest.mark.parametrize("internal", INTERNALS)
def test_without_one_internal_the_plain_graph_runs(never_started, expected, monkeypatch, internal):
    alter(monkeypatch, internal, removed)
    assert_plain(never_started, expected, internal)


@pytest.mark.parametrize(
    ("internal", "change", "named"),
    [
        ("Scheduler.new_task", lambda _: lambda key, spec, state, group: None, "new_task"),
        ("Scheduler.transitions", lambda _: lambda stimulus_id, recommendations: None, "transitions"),
        ("Scheduler.client_releases_keys", lambda _: lambda keys, client, stimulus_id: None, "transitions"),
        ("Scheduler.handlers", lambda _: {}, "Scheduler.handlers"),
        ("Worker.handlers", lambda _: None, "Worker.handlers"),
        ("scheduler.TaskState.run_spec", lambda spec: (spec,), "transitions"),
        ("scheduler.TaskState.state", lambda state: str(state).upper(), "transitions"),
    ],
)
def test_with_a_changed_internal_the_plain_graph_runs(never_started, expected, monkeypatch, internal, change, named):
    alter(monkeypatch, internal, change)
    assert_plain(never_started, expected, named)


def test_an_optimiser_that_fuses_labelled_tasks_is_noticed(never_started, expected, monkeypatch):
    monkeypatch.setattr(contract.Node, "block_fusion", False)
    assert_plain(never_started, expected, "block_fusion")


def test_a_plain_graph_still_cycles_and_warns_of_dropped_observations(never_started, monkeypatch):
    alter(monkeypatch, "scheduler.TaskState.run_spec", removed)
    ds = xr.Dataset({"t": ("x", np.r_[np.zeros(6), np.full(4, np.nan)])})
    with Client(never_started), pytest.warns(UserWarning) as caught:
        (analysis,) = md.cycle(ds, [{"x": range(10), "value": 1.0}], functools.partial(md.cressman, radius=1))
        assert analysis.t[0] == 1
    assert ["lacks" in str(caught[0].message), "dropped 4 of the 10" in str(caught[1].message)] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("use", ["submit", "set_priority", "label_of"])
def test_a_plugin_that_fails_in_mid_run_frees_its_tasks(monkeypatch, use):
    """A worker then leaves, and would take with it any task that was still pinned."""
    ds, table = scene(seconds=2, others=0.05)
    with (
        small_cluster() as cluster,
        Client(cluster) as client,
        pytest.warns(UserWarning, match="plugin failed") as caught,
    ):
        result = run(ds, table).t
        if use == "set_priority":
            monkeypatch.setattr(internals, use, None)
        future = client.compute(result)
        busy = wait_until(lambda: processing(client, "trigger"))
        monkeypatch.setattr(internals, use, None)
        wait_until(lambda: caught.list, 20)
        client.retire_workers(busy[:1])
        xr.testing.assert_identical(future.result(timeout=60), answer(ds, table))
    assert len([each for each in caught if each.category is UserWarning]) == 1


def test_without_the_dashboards_internals_only_the_page_is_lost(monkeypatch, expected):
    pytest.importorskip("bokeh")
    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster):
        monkeypatch.delattr("distributed.dashboard.core.BokehApplication")
        with pytest.warns(UserWarning, match="no Mammoth page") as caught:
            xr.testing.assert_identical(run(*SMALL).t.compute(), expected)
        assert len(caught) == 1 and cluster.scheduler.plugins[NAME].is_active


def test_the_contract_lists_all_that_the_runtime_uses(monkeypatch):
    documented = {"log_event", "add_plugin", "remove_plugin", "plugins", "get_current_task", "address"}
    documented |= {"key", "get_nbytes", "tasks", "__class__", "http_application"}
    used = set()

    def spy_on(title):
        def spy(self, name):
            if sys._getframe(1).f_code.co_filename.startswith(RUNTIME) and name not in documented:
                used.add(f"{title}.{name}")
            return object.__getattribute__(self, name)

        monkeypatch.setattr(owner_of(title), "__getattribute__", spy)

    for title in {*contract.ATTRIBUTES, *contract.METHODS} - {"Task"}:
        spy_on(title)
    # The checks touch all that they list.
    monkeypatch.setattr(contract, "check_scheduler", lambda dask_scheduler: [])
    monkeypatch.setattr(contract, "check_worker", lambda dask_worker: [])
    ds, table = scene(seconds=1.5)
    with small_cluster() as cluster, Client(cluster):
        assert len(list(md.cycle(ds, [table], lambda state, observations: run(state, observations)))) == 1
    assert "Scheduler.new_task" in used and used <= set(INTERNALS)


def test_the_package_imports_nothing_private_from_dask():
    """Such an import could not be checked: it would fail before any plugin starts."""
    names = []
    for file in Path(md.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [module + each.name for each in node.names]
    from_dask = [name for name in names if name.startswith(("dask.", "distributed."))]
    assert from_dask and not [name for name in from_dask if "._" in name]
