"""Successive corrections: Cressman's and Barnes's weighted means.

`passes.py` has the public functions and lays out each pass. `correction.py` is their aggregate, and `weighted_means.py`
its kernels.
"""
