"""The engine of optimal interpolation.

A *system* is the set of linear equations that gives one point's weights. `weights.py` solves systems. `network.py`
finds the time steps at which a point has the same system, so that it is solved once. `estimating.py` has the transition
and the aggregate that use both. `leaving_out.py` solves at the positions of the observations themselves, for the buddy
check and for cross-validation. Begin at `optimal.py`, which has the public function.

Values are in units of the background error. An observation's *noise* is its error variance in those units.
"""
