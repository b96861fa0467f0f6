"""How a state lies in space, and where a table's rows lie on it.

Begin with `grids.py`, which makes the `Layout` (`layout.py`) of each grid of a state.

| files | job |
|---|---|
| `radius.py`, `entries.py` | Read the radius, and say what part each entry plays |
| `frames.py`, `horizontal.py`, `axes.py` | Find the coordinates that it spans |
| `layers.py`, `levels.py` | Match the other dimensions, and the vertical, to columns of the table |
| `matching.py`, `account.py` | Refuse the times and levels that nothing matches, unless they are harmless |
| `positions.py`, `row_radii.py`, `cells.py` | Read each row's position and its own radius, and the cells' bounds |
| `converting.py`, `scales.py`, `sea_pressure.py` | Convert heights to pressures and back, for rows that need it |
| `openings.py` | Decide along which axes a row may have no position |
| `parameters.py` | Tell parameters from fields where there is no radius |
| `masks.py`, `outputs.py`, `blocks.py` | The valid points, new variables, and how a grid is cut |
"""
