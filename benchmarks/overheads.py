"""What a cluster loses to a hot spot, and how many blocks its scheduler passes in a second.

Each figure is the median of three runs. With --against, another checkout's package does the same work in the same run.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

import mammoth_dask as md
from benchmarks import runtime, scaling
from benchmarks.timing import cluster, timed
from tests.runtime import scenes

ROOT = Path(__file__).parents[1]
WORK_SECONDS = 64.0


def hot_spot():
    """Sleep stands in for work, of which 60% is in one block of 64. The ideal is all of it spread evenly."""
    with cluster(runtime.WORKERS) as client:
        runtime.warm_up(client)
        for role in ("trigger", "aggregate"):
            hot = 0.6 * WORK_SECONDS
            others = 0.4 * WORK_SECONDS / 63
            with md.monitor(progress=False) as report:
                runtime.sleeping(*scenes.scene(role, hot, blocks=8, others=others, hot=(4, 3)))
            workers = report.tasks.query("not part").pivot(index="block", columns="role", values="worker")
            yield f"hot {role}: time over ideal (aim 1.12)", report.seconds / (WORK_SECONDS / runtime.WORKERS)
            yield "share of aggregates beside their trigger", (workers["trigger"] == workers["aggregate"]).mean()


def scheduler(blocks=1000):
    """The scheduler shares this process with the client, so this is the processor time of the two together."""
    ds, keywords = scaling.lazy(blocks, 200_000)
    with cluster(2) as client:
        md.cressman(ds.isel(y=slice(256)), **keywords).t.sum().compute()
        result = md.cressman(ds, **keywords).t.data
        before = client.cluster.scheduler.n_tasks
        began = time.process_time()
        seconds, _ = timed(lambda: result.sum().compute())
        spent = time.process_time() - began
        tasks = client.cluster.scheduler.n_tasks - before
        yield "blocks in a second of the scheduler's processor time (aim 200, or 2.2x)", blocks / spent
        yield "tasks a block, with the sum", tasks / blocks
        yield "milliseconds a task", 1e3 * spent / tasks
        yield "seconds by the clock", seconds


PARTS = {"hot-spot": hot_spot, "scheduler": scheduler}


def measure_checkout(checkout, part):
    """Measure in a new process, with these benchmarks and the package of `checkout`."""
    code = f"import json, benchmarks.overheads as o; print(json.dumps(list(o.PARTS[{part!r}]())))"
    with tempfile.TemporaryDirectory() as folder:
        for name, source in (("mammoth_dask", checkout), ("benchmarks", ROOT), ("tests", ROOT)):
            Path(folder, name).symlink_to(source / name)
        environment = os.environ | {"PYTHONPATH": folder}
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def described(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--against", type=click.Path(exists=True, resolve_path=True, path_type=Path), help="Another checkout.")
@click.option("--runs", default=3, show_default=True)
def main(parts, against, runs):
    for part in parts or PARTS:
        ours = defaultdict(list)
        theirs = defaultdict(list)
        for _ in range(runs):  # the two take turns, so that a drift in the machine's speed affects both alike
            for name, value in measure_checkout(ROOT, part):
                ours[name].append(value)
            if against:
                for name, value in measure_checkout(against, part):
                    theirs[name].append(value)

        for name, values in ours.items():
            line = f"{name}: {described(values)}"
            if theirs:
                ratio = statistics.median(values) / statistics.median(theirs[name])
                line += f"; baseline {described(theirs[name])}; {ratio:.2f}x"
            print(line, flush=True)


if __name__ == "__main__":
    main()
