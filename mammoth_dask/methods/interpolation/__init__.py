"""The engine of optimal interpolation and of kriging.

A *system* is the set of linear equations that gives one point's weights. `weights.py` solves systems. `network.py`
finds the time steps at which a point has the same system, so that it is solved once. `estimating.py` has the transition
and the aggregate that use both. `leaving_out.py` solves at the positions of the observations themselves, for the buddy
check and for cross-validation. Begin at `optimal.py`, which has the public function.

Values are in units of the background error. An observation's *noise* is its error variance in those units.

`kriging.py` has the other public function. Its transition, aggregate and cross-validation are in `kriged.py`. Its
systems are built in `unbiased.py`, from the user's function in `covariance.py`, and factorised by `weights.py`. Its
values are in the variable's own unit.
"""
