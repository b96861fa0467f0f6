"""Vector lanes and tiles for Numba, and the compiling and caching of kernels."""
