"""Turn a schedule into a Dask graph.

    load(b) -> trigger(b) -> halo(b) -> aggregate(neighbours of b)
       |           `------------------> aggregate(b)
       `------------------------------> aggregate(b) -> analysis(b), one for each variable

Parameters and global analyses take no halos. In their place, `reducing.py` joins a sum of each trigger's transitions:

    trigger(b) -> sum(b) -> sums of eight -> ... -> reduced -> every aggregate, or each chunk of a parameter

`building.py` makes the graph as far as the triggers, and `aggregating.py` makes the rest. `tasks.py` holds what the
tasks call. The state comes from `loading.py`, and the observations from `sources.py`. The arithmetic belongs in
`kernels/`, and whatever decides where or when a task runs belongs in `runtime/`.
"""
