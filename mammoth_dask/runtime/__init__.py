"""The code that makes a graph run faster, and the code that watches it run. None of it changes a result.

- In the caller: `cluster.py` starts the plugins, `threads.py` orders tasks where there is no cluster, and
  `monitor.py` fills a `report.py`.
- On the scheduler: `plugin.py` follows each run (`sweep.py`), places its tasks (`placement.py`) and finds the tasks
  that straggle (`skew.py`). `relay.py` passes events to clients, and `dashboard.py` draws them.
- On the workers: `attempts.py` reports each task, and `splitting.py` shares out a straggler's work.

Whatever relies on Dask's internals belongs in `internals.py`, with a check in `contract.py`.
"""
