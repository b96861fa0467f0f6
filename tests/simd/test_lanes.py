import numba
import numpy as np

from mammoth_dask.simd import lanes


def test_exp_is_right_to_the_last_place():
    @numba.njit
    def exp(values):
        for group in range(len(values) // lanes.WIDTH):
            lanes.store(values, group, lanes.exp(lanes.load(values, group)))
        return values

    x = -np.r_[0, np.inf, 800, np.geomspace(1e-20, 745, 4093)]
    np.testing.assert_array_max_ulp(exp(x.copy()), np.exp(x), 2)
