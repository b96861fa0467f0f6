"""Decide what the coordinates of a dataset mean: from CF attributes first, then a model's conventions, then names.

Begin at `meaning.py`, which answers for a whole dataset. Its answers are plain data that include the reason for each
choice, and `md.plan` prints them. Only coordinates are read, never the state. To support another model, add one entry
to `models.py`.

- Horizontal: `sphere.py`, `angles.py`, `meshes.py`, `plane.py`, `projection.py` and `heading.py`.
- Vertical: `vertical.py` and `formulas.py`.
- Time, members and staggering: `clock.py`, `dimensions.py` and `moving.py`.
"""
