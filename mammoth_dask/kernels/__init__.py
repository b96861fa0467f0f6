"""The work that is done inside one block, with NumPy and Numba but neither Dask nor xarray.

`trigger` turns a block's observations into transitions, `transitions` picks those that reach other blocks, and
`aggregate` turns the ones that arrive into the new state. Both kinds of task are done in batches (`work`). `speeds` and
`compiled` call a user's function for a batch, whether it is plain Python, batched or compiled with Numba.
"""
