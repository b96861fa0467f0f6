"""The code that makes a graph run faster, and the code that watches it run. None of it changes a result.

Begin with `cluster.py`, which finds what will run a graph.

- In the caller: `versions.py` refuses a cluster whose software differs, and `installation.py` starts the plugins. Both
  use `requests.py`, so that a frozen worker cannot stop them. `threads.py` orders tasks where there is no cluster,
  `cycles.py` serves `md.cycle`, and `monitor.py` fills a `report.py`, which `plots.py` draws.
- `scheduler/` follows each run, places its tasks and starts the parts of stragglers.
- `worker/` reports each task, and shares out a straggler's work.
- Both sides use `events.py`, the rule for stragglers in `skew.py`, and the count of dropped rows in `ledger.py`.

Whatever relies on Dask's internals belongs in `internals.py`, with a check in `contract.py`.
"""
