"""Iterative MapReduce over cached parts, after Twister4Azure."""

from .loop import Done, NotConverged, iterate

__all__ = ["Done", "NotConverged", "iterate"]
