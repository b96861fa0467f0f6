"""The tools with which the package's loops are compiled and vectorised. Nothing here knows of grids or filters.

Begin at `jit`, whose `kernel` and `helper` mark every compiled function. `cache` keeps kernels on disk, and
`ahead` compiles some on a second core. `lanes` is a type that holds eight numbers side by side, and `tiles` multiplies
and transposes small matrices of those.

Two habits run through all kernels. An index is cast to `np.uint64` in a hot loop, which spares Numba's test for a
negative index. And a comparison is sometimes added to a count, where a branch would often be mispredicted.
"""
