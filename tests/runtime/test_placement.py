"""Placement and order, with Dask's defaults and a scheduler in a process of its own."""

import subprocess
import sys
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr
from dask.task_spec import Task, TaskRef
from distributed import Client, get_worker, wait

import mammoth_dask as md
from mammoth_dask.graph.nodes import Node
from mammoth_dask.graph.tasks import Label, Run
from mammoth_dask.runtime import internals
from mammoth_dask.runtime.installation import install
from tests.runtime.scenes import BATCHED, answer, assert_nothing_is_left, run, scene


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    file = tmp_path_factory.mktemp("cluster") / "scheduler.json"
    common = ["--host", "127.0.0.1", "--scheduler-file", file, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 3]
    started = [
        subprocess.Popen([sys.executable, "-m", "dask", *each, *common], stderr=subprocess.DEVNULL) for each in commands
    ]
    try:
        with Client(scheduler_file=file, timeout=90) as client:
            client.wait_for_workers(3)
            yield client
    finally:
        for process in started:
            process.kill()
            process.wait()


def workers_of(report, role):
    return report.tasks.query("role == @role and not part").set_index("block").worker


@pytest.mark.slow
@pytest.mark.parametrize("consume", ["compute", "persist", "to_zarr", "slice"])
def test_aggregates_run_beside_their_triggers(client, consume, tmp_path):
    ds, table = scene(seconds=0.02, blocks=7)
    result, expected = run(ds, table, BATCHED).t, answer(ds, table, BATCHED)
    with md.monitor(progress=False) as report:
        if consume == "to_zarr":
            result.to_zarr(tmp_path / "out.zarr", consolidated=False)
            result = xr.open_zarr(tmp_path / "out.zarr", consolidated=False).t
        elif consume == "slice":
            result, expected = result[15:, :42], expected[15:, :42]
        result = (result.persist() if consume == "persist" else result).compute()
    xr.testing.assert_equal(result, expected)
    aggregates = workers_of(report, "aggregate")
    assert len(aggregates) == (30 if consume == "slice" else 49)
    assert (aggregates == workers_of(report, "trigger")[aggregates.index]).all()
    assert aggregates.nunique() == 3
    assert_nothing_is_left(client)


@pytest.mark.slow
def test_tasks_go_to_a_persisted_state_and_only_halos_move(client):
    ds, table = scene(seconds=0.02)
    ds = ds.drop_vars("pause").expand_dims(member=400, axis=-1).map(lambda t: t + np.arange(400)).persist()
    wait(ds)
    holders = {key[1:3]: workers[0] for key, workers in client.who_has(client.futures_of(ds)).items()}
    with md.monitor(progress=False) as report:
        wait(run(ds, table, (lambda s, o: {"v": s.t[0]}, lambda t, s: {"t": s.t + t.v[0]})).persist())
    assert workers_of(report, "trigger").to_dict() == workers_of(report, "aggregate").to_dict() == holders
    assert 0 < report.bytes_moved < 0.2 * ds.nbytes


@pytest.mark.slow
def test_blocks_cut_from_one_chunk_spread_over_the_workers(client):
    ds, table = scene("aggregate", seconds=0.05, others=0.05, blocks=6)
    with md.monitor(progress=False) as report:
        run(ds.chunk(-1).persist(), table, BATCHED).compute()
    assert workers_of(report, "aggregate").value_counts().min() >= 6
    assert workers_of(report, "aggregate").nunique() == 3


@pytest.mark.slow
def test_the_order_is_enforced_loaders_included(client):
    ds, table = scene(seconds=0.02, blocks=9)
    table["x"] = np.ceil(table["x"])  # no strips, which pull a neighbour's loader forward
    ranks = {
        "wavefront": lambda y, x: y + x,
        "scan": lambda y, x: 9 * y + x,
        "max_outdegree": lambda y, x: y in (0, 8) or x in (0, 8),
    }
    blocks = {}
    for order in (*ranks, "random"):
        with md.monitor(progress=False) as report:
            run(ds, table, BATCHED, order=order).compute()
        blocks[order] = workers_of(report, "trigger").index

    def agreement(order, rank):
        return np.corrcoef(np.arange(81), [rank(*block) for block in blocks[order]])[0, 1]

    assert max(map(sum, blocks["wavefront"][:5])) < 5
    for order, rank in ranks.items():
        assert agreement(order, rank) > 0.6 > 0.4 > abs(agreement("random", rank)), order


@pytest.mark.slow
def test_dask_has_what_the_runtime_assumes(client):
    future = client.compute(run(*scene(seconds=0, others=0), BATCHED).t.data.sum())

    def labelled(dask_scheduler):
        tasks = [(internals.label_of(task), task) for task in dask_scheduler.tasks.values()]
        return [[label.role, internals.is_pinned(task), task.priority[2] >= 10**8] for label, task in tasks if label]

    future.result()
    nodes = [list(node) for node in client.run_on_scheduler(labelled)]
    assert nodes.count(["trigger", True, True]) == nodes.count(["aggregate", True, True]) == 16


@pytest.mark.parametrize("role", ["halo", "tally"])
def test_a_task_that_only_passes_data_on_goes_first_and_beside_its_anchor(threaded, role):
    described = Run(f"token-{role}", shape=(4,), tasks=4, dropped={}, placement=True, split=None, movable=False)
    graph = {}
    for block in range(4):
        load, trigger, light = ((f"{name}-{role}", block) for name in ("load", "trigger", "light"))
        graph[load] = Task(load, int)
        graph[trigger] = Node(trigger, where, Label(described, "trigger", block, block, load), TaskRef(load))
        graph[light] = Node(light, where, Label(described, role, block, block, trigger), TaskRef(trigger))
    keys = [(f"{name}-{role}", block) for name in ("trigger", "light") for block in range(4)]

    install(threaded)
    futures = threaded.get(graph, keys, sync=False)
    workers = threaded.gather(futures)
    tasks = [threaded.cluster.scheduler.tasks[key] for key in keys]
    assert workers[:4] == workers[4:]
    assert all(internals.is_pinned(task) for task in tasks)
    assert max(task.priority for task in tasks[4:]) < min(task.priority for task in tasks[:4])
    del futures
    assert_nothing_is_left(threaded)


def where(label, *inputs):
    return get_worker().address


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_settling_the_doubts_neither_stalls_a_run_nor_holds_back_a_lazy_state(request, on_cluster, is_lazy):
    ds, table = scene(seconds=0, others=0, blocks=8)
    ds = ds[["t"]] if is_lazy else ds[["t"]].compute(scheduler="sync")
    table = {name: table[name] for name in ("y", "x", "value")}
    call = partial(md.optimal_interpolation, ds, table, radius=1.5, length_scale=1, background_error=1, error=1)
    with dask.config.set(scheduler="sync"):
        expected = call(blocks=dict(ds.sizes)).compute()

    scheduler = request.getfixturevalue("threaded") if on_cluster else "sync"
    with dask.config.set(scheduler=scheduler), md.monitor(progress=False) as report:
        result = call(blocks={"y": 10, "x": 10}).compute()
    xr.testing.assert_identical(result, expected)
    triggers = report.tasks.query("role == 'trigger'")
    aggregates = report.tasks.query("role == 'aggregate'")
    assert len(aggregates) == 64
    assert (aggregates.start.min() < triggers.start.max()) == is_lazy
