"""What the dashboard's page shows. `test_gateway.py` follows it through a proxy."""

import time
from functools import partial

import pytest
from distributed import Client, LocalCluster, wait

import mammoth_dask as md
from mammoth_dask.graph.tasks import Label, Run
from mammoth_dask.runtime.events import NAME, PHASES
from mammoth_dask.runtime.scheduler import progress
from mammoth_dask.runtime.scheduler.sweep import Sweep
from mammoth_dask.runtime.skew import Progress
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import aggregate, run, scene, trigger, wait_until

BLOCKS = "Bokeh.documents[0].get_model_by_name('blocks').data"


def test_a_row_counts_layers_and_time_and_each_dropped_observation_once():
    described = Run(
        "token", (2, 2), tasks=8, dropped={"no value": 3}, placement=True, split=None, movable=False, layers=((0, 6),)
    )
    sweep = Sweep(described, {"number": 1, "total": 5, "seconds_after": 600})
    labels = {(role, block): Label(described, role, block, block, "") for block in range(4) for role in PHASES}

    def shown():
        return dict(zip(progress.COLUMNS, progress.row(sweep, sweep.began + 30)))

    for key, label in labels.items():
        sweep.add(key, label)
    assert (shown()["cycle"], shown()["layers done"], shown()["time left"]) == ("2 of 5", "0 of 6", "not known yet")

    for key in list(labels)[:6]:
        sweep.move(key, labels[key], "memory")
    event = {"role": "trigger", "block": 0, "parts": 0, "part": False, "start": 0, "stop": 1}
    for _ in range(2):
        sweep.finish(event | {"dropped": {"no prior": 1200}})
    later = "about 10 s, then 10 min for later cycles"
    assert list(shown().values()) == ["run", "2 of 5", "3 of 6", "3 of 4", "0", later, "1,200 no prior, 3 no value"]

    sweep.keys.clear()  # as when the run is cancelled
    assert shown()["time left"] == "stopped"


def test_the_menu_leads_to_the_page_which_marks_a_split(page):
    prefix = "/clusters/one"
    with (
        LocalCluster(n_workers=2, processes=False, scheduler_kwargs={"http_prefix": prefix}, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        result = run(*scene(seconds=2, others=0, blocks=2, hot=(1, 0)))
        root = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}{prefix}"
        page.goto(f"{root}/tasks")
        page.get_by_role("link", name="Mammoth").click()
        page.get_by_text("no run yet").wait_for()
        assert page.url == f"{root}/mammoth"

        result.compute()
        page.get_by_text("4 of 4 blocks done, 1 split").wait_for()
        y, x, parts = (page.evaluate(f"[...{BLOCKS}.{name}]") for name in ("y", "x", "parts"))
        assert [(row, column) for row, column, count in zip(y, x, parts) if count] == [(1, 0)]


def test_a_blocks_progress_adds_up_its_parts_and_ends_with_its_task():
    described = Run("token", (2,), tasks=2, dropped={}, placement=True, split=None, movable=False)
    sweep = Sweep(described)
    labels = {role: Label(described, role, 1, 1, "") for role in PHASES}
    for role, label in labels.items():
        sweep.add(role, label)
    sweep.move("trigger", labels["trigger"], "processing")
    sweep.note_progress(1, "straggler", Progress(2, 4, True))
    sweep.note_progress(1, "part", Progress(1, 5, True))
    assert sweep.shares_done() == {1: 0.25}
    sweep.finish({"role": "trigger", "block": 1, "parts": 0, "part": True, "attempt": "part", "start": 1, "stop": 3})
    assert sweep.shares_done() == {1: 0.5}
    sweep.move("trigger", labels["trigger"], "memory")
    assert sweep.shares_done() == {}


@pytest.fixture
def alone():
    """A client with one thread."""
    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        yield client


def test_runs_are_named_and_an_input_can_fail(alone):
    def broken(block):
        raise OSError("the disk is gone")

    ds, table = scene(seconds=0, others=0, blocks=2, hot=(1, 0))
    run(ds, table, (partial(trigger), aggregate)).compute()
    with pytest.raises(OSError, match="disk"):
        lost = ds.t.copy(data=ds.t.data.map_blocks(broken, meta=ds.t.data._meta))
        md.cressman(lost, table, radius=2).compute()

    rows = [progress.row(sweep, 0) for sweep in alone.cluster.scheduler.plugins[NAME].recent]
    assert [row[0] for row in rows] == ["run(trigger, aggregate)", "cressman"]
    assert rows[1][5] == "failed in an input, with OSError"


@pytest.mark.slow
def test_the_page_shows_what_is_queued_running_and_failed_and_keeps_text_as_text(alone, page, tmp_path):
    text = "<b id=made>$$x^2$$</b>"
    gate = tmp_path / "gate"

    def failing(state, obs):
        if not gate.exists():
            time.sleep(1)
        elif obs.y > 15 and obs.x < 5:
            raise ValueError(text)
        return {"innovation": obs.value}

    def mapper(key, part, iteration):
        if iteration == 2:
            raise KeyError(text)

    failing.__name__ = mapper.__name__ = text
    with pytest.raises(KeyError):
        md.iterate([1, 2], mapper, merge=lambda reduced, iteration: iteration + 1, broadcast=0)
    page.goto(alone.dashboard_link.removesuffix("status") + "mammoth")
    page.get_by_text("failed with KeyError").wait_for()
    assert page.locator("td").all_inner_texts()[:3] == [text, "2", "2 of at most 100"]

    def column(name):
        return page.evaluate(f"[...{BLOCKS}.{name}]")

    ds, table = scene(seconds=0, others=0, blocks=2, hot=(1, 0))
    ds = ds.persist()
    wait(ds)  # so that no trigger waits for a load
    future = alone.compute(run(ds, table, (failing, aggregate)))
    try:
        wait_until(lambda: "%" in "".join(column("text")), seconds=120, pause=0.2)
        assert column("status").count("trigger") == 1 and "queued" in column("status")
    finally:
        gate.touch()
    with pytest.raises(ValueError, match="made"):
        future.result()
    page.get_by_text(f"failed in the trigger of block 2 (y 1, x 0): ValueError('{text}')").wait_for()
    wait_until(lambda: column("status")[2] == "failed")
    assert page.locator("h2").inner_text().startswith(f"run({text}, aggregate): ")
    assert page.locator("#made, mjx-container").count() == 0
    axes = "[...Bokeh.documents[0].all_models].filter(each => each.type == 'LinearAxis').map(a => a.axis_label.text)"
    assert sorted(page.evaluate(axes)) == ["blocks along x", "blocks along y"]
