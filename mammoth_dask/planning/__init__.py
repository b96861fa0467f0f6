"""All that is known of a run before any state is read. Begin at `schedule.py`.

- `routing.py` places each row on each grid, and `reaching.py` says whether it covers a point. `halos.py` and
  `strips.py` find what travels between blocks.
- `surfaces.py` describes a grid for columns and footprints, with the cells' areas from `areas.py`.
- `census.py` keeps the counts of all that, and `orders.py` gives each block its turn.
- `budget.py` and `pairs.py` estimate the cost and enforce the limits. `plan.py` shows them to users.
- `verdicts.py` and `losses.py` account for the rows that are dropped.
"""
