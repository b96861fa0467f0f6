"""The code that makes a graph run faster, and the code that watches it run. None of it changes a result.

- In the caller: `cluster.py` finds what will run a graph, `installation.py` starts the plugins, `threads.py` orders
  tasks where there is no cluster, `cycles.py` serves `md.cycle`, and `monitor.py` fills a `report.py`.
- On the scheduler: `plugin.py` follows each run (`sweep.py`), places its tasks (`placement.py`) and finds the tasks
  that straggle (`skew.py`). `relay.py` passes `events.py` to clients and adds up dropped observations (`ledger.py`).
  `preferences.py` frees tasks whose preferred worker is gone. `dashboard.py` draws a page, with `progress.py`.
- On the workers: `attempts.py` reports each task, and `splitting.py` shares out a straggler's work.

Whatever relies on Dask's internals belongs in `internals.py`, with a check in `contract.py`.
"""
