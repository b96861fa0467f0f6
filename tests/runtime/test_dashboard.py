"""What the dashboard's page shows. `test_gateway.py` follows it through a proxy."""

from distributed import Client, LocalCluster

from mammoth_dask.graph.tasks import Label, Run
from mammoth_dask.runtime.events import PHASES
from mammoth_dask.runtime.scheduler import progress
from mammoth_dask.runtime.scheduler.sweep import Sweep
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import run, scene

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
    assert list(shown().values()) == ["2 of 5", "3 of 6", "3 of 4", "0", later, "1,200 no prior, 3 no value"]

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
