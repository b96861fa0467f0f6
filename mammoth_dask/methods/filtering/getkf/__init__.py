"""The gain form of the ensemble transform Kalman filter (Bishop, Whitaker and Lei 2017).

The correlation between the levels has a few leading *modes*. A perturbation times a mode is *modulated*, and the
modulated perturbations of all members have the localised covariance. They are never stored: triggers modulate their
samples, and aggregates a few fields of one column.

`filter.py` declares the keywords, `analysis.py` lays out a call, and `modes.py` finds the modes. `observing.py` makes
the modulated priors. `aggregate.py` updates a block's columns, with the weights that `gain.py` and `solving.py` find.
`rotating.py` decomposes the correlation, and the rows of very precise observations.
"""

from .filter import getkf

__all__ = ["getkf"]
