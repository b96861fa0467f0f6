"""The work that is done inside one block, with NumPy and Numba but neither Dask nor xarray.

Begin at `work`: both kinds of task are rows of items, which are done in batches. `trigger` turns a block's observations
into transitions, with the state that `state` samples and `blending` interpolates. `reach` finds the points for a
trigger that asks for them. `transitions` picks those that reach other blocks, `arrivals` looks them up by point, and
`aggregate` turns them into the new state of a `block`. `earlier` lets it read an earlier call's outputs,
and `offsets` the direction of each observation. `cells` takes the place of the search where the radius is a cell.

`stencils` lists the points of columns and footprints, `stencilling` reads them, and `weighted` takes their means.

`coasts` notices land that is stored as 0, and `doubts` counts the signs of a mistake in a whole observing system.
"""
