"""How adaptive inflation learns beside the GETKF: from each level's correlations in the modulated ensemble."""

import numpy as np

from ..inflation import AdaptiveInflation
from ..learning import MOMENTS, learned
from ..local import Local
from .gain import MODULATED


def learned_by_level(
    inflation: AdaptiveInflation, factors: np.ndarray, members: np.ndarray, modes: np.ndarray, local: Local
) -> np.ndarray:
    """Do as `learned` does, given a row of `modes` for each field.

    A field's covariance with a modulated prior is that of its own members with the prior's modes, summed with the
    field's values of them. The weights make up for that sum's other length, so that the correlation is the same too.
    """
    needed, index = np.unique(local.index, return_inverse=True)
    index = index.astype(local.index.dtype)
    modulated = local.fields[MODULATED][needed]
    lengths = _lengths(modulated)
    by_mode = modulated.reshape(len(needed), modes.shape[1], members.shape[2])
    moments = local.fields[MOMENTS][needed]

    new = np.empty(factors.shape)
    for field, own in enumerate(modes):
        summed = np.zeros((len(needed), members.shape[2]))
        for mode, value in enumerate(own):
            summed += value * by_mode[:, mode]
        longest = lengths * _lengths(own)
        shares = _lengths(summed) / np.where(longest > 0, longest, np.inf)

        pairs = local.starts, index, local.weights * shares[index]
        fields = {"perturbations": summed, MOMENTS: moments}
        new[:, [field]] = learned(inflation, factors[:, [field]], members[:, [field]], pairs, fields)
    return new


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt((rows**2).sum(axis=-1)))
