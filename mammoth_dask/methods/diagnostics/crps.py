"""The continuous ranked probability score of an ensemble."""

import numpy as np


def crps_of(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the mean of |member - value|, less half that of |member - member| over all pairs, for each row.

    Of N sorted members, the one with the index i is the larger in i pairs and the smaller in N - 1 - i.
    """
    size = members.shape[1]
    with np.errstate(invalid="ignore"):
        misfits = np.sort(members - values[:, None], axis=1)
        times = 2 * np.arange(size) - (size - 1)
        return np.asarray(abs(misfits).mean(axis=1) - (misfits * times).sum(axis=1) / size**2)
