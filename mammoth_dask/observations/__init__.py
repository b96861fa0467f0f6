"""The table of observations, in memory or lazy. Nothing here knows of a grid.

Begin with `table.py`. `columns.py`, `unit_columns.py` and `sparse.py` make a table of what the user gave.

| files | job |
|---|---|
| `roles.py`, `schema.py` | Find the columns of positions, times and levels |
| `times.py`, `cells.py` | Put the rows' times on a state's scale, and in its steps |
| `spread.py` | Tell a time series or a profile from one map's worth of rows |
| `errors.py` | Find and check the column of errors |
| `partitions.py`, `examples.py`, `polls.py` | A lazy table, and how it decides as one in memory would |
"""
