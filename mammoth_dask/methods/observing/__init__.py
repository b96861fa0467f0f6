"""The step *observe*, which every method shares: what each row measures, its prior, and whether it can be used.

- `keywords.py` declares its keywords, and `call.py` finds the state's grids.
- `rows.py` reads the table at the call, with `measurements.py`, `systems.py`, `given.py`, `surface.py`,
  `whole_columns.py`, `terrain.py`, `winds.py` and `trajectory.py`.
- `operator.py` is `md.Operator`. `fitting.py` fits one to the call, with `view.py`, `coordinates.py` and
  `footprints.py`, and `instruments.py` calls it.
- In a trigger, `priors.py` makes the priors and `control.py` checks them, with `slips.py` and `roster.py`.
- `buddies.py` holds the one check that needs all rows at once.
"""
