"""The engine of optimal interpolation.

`weights.py` solves one system for each point. `network.py` finds the points and steps that share a system, and
`estimating.py` is the aggregate that uses both. `buddies.py` solves at the observations' own places instead.
"""
