"""Cycling: a forecast and an analysis for each set of observations, and the store that lets a run resume.

- `loop.py` has `cycle`, `setup.py` the work of one cycle, and `recording.py` its diagnostics.
- `store.py`, `commits.py`, `digests.py` and `times.py` make up the store. `resuming.py` checks it before a run goes on.
- `job.py` runs a job file, and `external.py` a forecast model that is another program.
"""
