"""Turn a call into a lazy result, without reading the state.

`grids.py` works out how the variables lie (a layout), `schedule.py` cuts them into blocks and routes the observations
(a schedule, which is plain data), and `graph.py` makes the Dask tasks. `tasks.py` holds what those tasks call.
The arithmetic belongs in `kernels/`, and whatever decides where or when a task runs belongs in `runtime/`.
"""
