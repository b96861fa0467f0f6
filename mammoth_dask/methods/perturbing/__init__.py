"""Smooth noise, which starts an ensemble or widens one.

The noise at a point is a weighted sum of normal numbers, one for each *node* of a basis. A node's number is a hash of
the seed and of the node's place, so any block can work out its own share alone.

| file | job |
|---|---|
| `perturb.py` | The call: its arguments, the chunks and the graph |
| `spreads.py`, `placing.py` | Read `spread=`, and turn the length scale into coordinates and bases |
| `bases.py` | The nodes and weights that give the correlation on a line, a ring and a sphere |
| `noise.py`, `summing.py` | One block's noise, and the kernels that draw and sum it |
"""
