"""The tools that go around an analysis: `observe`, `diagnose`, `cross_validate`, `plan` and `statistics`.

`choosing.py` gives a tool the same `Method` that the analysis has. `../findings.py` runs that method's own triggers for
each row's prior and verdict, and `report.py` makes a table of them. `own_verdicts.py` and `own_estimates.py` do the
same for a user's own trigger and aggregate.
"""
