"""Many seeded trials in which faults strike a cluster. `tests/runtime/trials.py` says what one trial does.

It prints a line for each trial and then a table. It fails if any trial does, or if in any phase fewer than a third
of one kind of fault struck while that phase was under way.
"""

import logging
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import click
import pandas as pd

from tests.runtime.trials import WORKLOADS, phase_of, run_trials


def run_and_print(seeds):
    logging.disable(logging.INFO)
    outcomes = []
    for outcome in run_trials(seeds):
        print(outcome, flush=True)
        outcomes.append(outcome)
    return outcomes


@click.command(help=__doc__)
@click.option("--trials", default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="The seed of the first trial. The others count up from it.")
@click.option("--clusters", default=5, show_default=True, help="How many clusters run side by side.")
@click.option("--phase", "phases", multiple=True, type=click.Choice(WORKLOADS), help="Skip the trials of other phases.")
def main(trials, seed, clusters, phases):
    seeds = [each for each in range(seed, seed + trials) if not phases or phase_of(each) in phases]
    shares = [seeds[first::clusters] for first in range(clusters)]
    with ProcessPoolExecutor(clusters, multiprocessing.get_context("spawn")) as pool:
        outcomes = [outcome for share in pool.map(run_and_print, shares) for outcome in share]
    table = pd.DataFrame(outcomes).assign(fault=[outcome.faults[0] for outcome in outcomes])
    struck = table.groupby(["fault", "phase"]).struck.agg(struck="sum", trials="size")
    print(struck.unstack(), table.ending.value_counts().to_string(), sep="\n\n")
    sys.exit(not all(outcome.passed for outcome in outcomes) or bool((3 * struck.struck < struck.trials).any()))


if __name__ == "__main__":
    main()
