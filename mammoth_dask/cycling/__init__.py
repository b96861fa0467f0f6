"""Cycling: a forecast and an analysis for each set of observations, and the store that lets a run resume.

- Begin with `loop.py`, which has `cycle`. `setup.py` is the work of one cycle, `soundness.py` refuses a ruined one, and
  `recording.py` keeps its diagnostics.
- `store.py`, `commits.py`, `digests.py` and `times.py` make up the store. `resuming.py` checks it before a run goes on.
- `job.py` runs a job file. `external.py` is a forecast by another program, whose runs `processes.py` starts and stops.
"""
