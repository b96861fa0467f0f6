"""How a state lies in space: the radius, axes, layouts, masks, the observations' positions, and blocks."""
