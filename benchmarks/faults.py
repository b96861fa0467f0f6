"""Many seeded trials in which faults strike a cluster. `tests/runtime/trials.py` says what one trial does.

It prints a line for each trial and then a table, also when it is interrupted or runs out of time. It fails if any trial
fails or is not run, or if in any phase fewer than a third of one kind of fault struck while that phase was under way.
"""

import logging
import math
import multiprocessing
import queue
import signal
import sys
import time

import click
import pandas as pd

from tests.runtime.trials import WORKLOADS, phase_of, run_trials


def run_on_one_cluster(seeds, taken, stop, outcomes):
    """Run the trials that no other cluster has taken, until none is left or `stop` is set."""
    logging.disable(logging.INFO)

    def free_seeds():
        while not stop.is_set():
            with taken.get_lock():
                index = taken.value
                taken.value += 1
            if index >= len(seeds):
                return
            yield seeds[index]

    for outcome in run_trials(free_seeds()):
        outcomes.put(outcome)


def run_side_by_side(seeds, clusters, seconds):
    """Yield the outcomes as they come. After `seconds`, or on SIGTERM, finish the running trials and start no more."""
    context = multiprocessing.get_context("spawn")
    taken = context.Value("i", 0)
    stop = context.Event()
    outcomes = context.Queue()
    processes = [
        context.Process(target=run_on_one_cluster, args=(seeds, taken, stop, outcomes)) for _ in range(clusters)
    ]
    deadline = time.monotonic() + seconds

    def end_now(*_):
        nonlocal deadline
        deadline = 0

    signal.signal(signal.SIGTERM, end_now)
    for process in processes:
        process.start()
    try:
        while True:
            if time.monotonic() > deadline:
                stop.set()
            any_running = any(process.is_alive() for process in processes)
            try:
                yield outcomes.get(timeout=1)
            except queue.Empty:
                if not any_running:
                    return
    finally:
        stop.set()


def print_table(outcomes):
    """Print how often each first fault struck in each phase, and how the trials ended. Return whether all is well."""
    table = pd.DataFrame(outcomes)
    table["fault"] = [outcome.faults[0] for outcome in outcomes]
    counts = table.groupby(["fault", "phase"]).struck.agg(struck="sum", trials="size")
    print(counts.unstack(), table.ending.value_counts().to_string(), sep="\n\n")

    failed = [outcome.seed for outcome in outcomes if not outcome.passed]
    if failed:
        print(f"\nThese seeds failed: {sorted(failed)}")
    seldom_struck = counts[3 * counts.struck < counts.trials]
    if len(seldom_struck):
        print(f"\nThese faults struck too seldom: {list(seldom_struck.index)}")
    return not failed and seldom_struck.empty


@click.command(help=__doc__)
@click.option("--trials", default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="The seed of the first trial. The others count up from it.")
@click.option("--clusters", default=5, show_default=True, help="How many clusters run side by side.")
@click.option("--minutes", default=math.inf, help="Start no trial after this time.")
@click.option("--phase", "phases", multiple=True, type=click.Choice(WORKLOADS), help="Skip the trials of other phases.")
def main(trials, seed, clusters, minutes, phases):
    seeds = [each for each in range(seed, seed + trials) if not phases or phase_of(each) in phases]
    began = time.monotonic()
    outcomes = []
    try:
        for outcome in run_side_by_side(seeds, clusters, 60 * minutes):
            print(outcome, flush=True)
            outcomes.append(outcome)
    except KeyboardInterrupt:
        print("\nInterrupted")

    is_well = bool(outcomes) and print_table(outcomes)
    print(f"\n{len(outcomes):,} of {len(seeds):,} trials ran, in {(time.monotonic() - began) / 60:.1f} minutes")
    not_run = set(seeds) - {outcome.seed for outcome in outcomes}
    if not_run:
        print(f"To go on, pass --seed {min(not_run)} --trials {seed + trials - min(not_run)}")
    sys.exit(0 if is_well and not not_run else 1)


if __name__ == "__main__":
    main()
