"""Cycling: a forecast and an analysis for each set of observations, and the store that lets a run resume.

`loop.py` has `cycle`, `setup.py` the work of one cycle, and `resuming.py` the checks before a run goes on. `store.py`,
`commits.py`, `digests.py` and `times.py` make up the store. `job.py` and `external.py` run a job file.
"""
