"""Decide what the coordinates of a dataset mean: from CF attributes first, then a model's conventions, then names.

Begin at `meaning.py`, which answers for a whole dataset. Its answers are plain data that include the reason for each
choice, and `md.plan` prints them. Nothing is guessed: an answer that the file leaves open carries a `doubt`, which the
caller raises if it uses that answer. To support another model, add one entry to `models.py`.

- On the sphere: `sphere.py` chooses a `place.py` among the `candidates.py`, and `doubts.py` checks it. `angles.py`
  recognises latitudes and longitudes, and `meshes.py`, `maps.py` and `healpix.py` compute those that a file lacks.
- In the plane: `plane.py` and `projection.py`.
- Vertical: `levels.py` finds a coordinate, `formulas.py` computes one, and `vertical.py` says what it measures.
- Time, members and staggering: `clock.py`, `dimensions.py` and `moving.py`.
- What a variable holds: `quantities.py`, and `heading.py` for the way in which a grid's winds point.
"""
