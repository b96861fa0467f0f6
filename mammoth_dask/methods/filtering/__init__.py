"""The engine that every ensemble filter shares. A filter itself supplies only its `Transform`.

An analysis has three steps:

- *Observe* is the trigger. It compares each observation with the members once, and makes its transition.
- *Weigh* turns the transitions that reach a point into that point's N × N matrix T, for N members. See `weighing.py`,
  `stride.py` and `matrices.py`.
- *Apply* sets the members to mean + perturbations @ T. See `applying.py`, `updating.py` and `members.py`.

Begin at `keywords.py`, which declares the keywords, and `analysis.py`, which lays out a call. `aggregate.py` runs the
last two steps for one block. A new filter is one file, like `letkf.py`.

Where every row has the weight 1, `one_matrix.py` makes T only once, from the exact sums of `sums.py`. `parameters.py`
applies it to the variables that have no position, and `multiplying.py` to the blocks of a global analysis.

The compiled loops work on eight points at once. Eight points are a *group*, and each is one *lane* of a vector. A
*field* is one variable at one level, `size` is the number of members, and the *pitch* is that number after padding.
"""
