"""Shortcuts for floats that are stored as they are, as nearly all of a model's state is. They make few passes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .packing import Packing


def is_own_number(packing: Packing, dtype: np.dtype) -> bool:
    """Tell whether a value of this type is its own stored number, unless it is missing."""
    return dtype.kind == "f" and dtype == packing.stored and not packing.is_scaled


def may_hide(packing: Packing, low: Any, high: Any) -> bool:
    """Tell whether a reader could take a number from `low` to `high` as missing."""
    codes = [*packing.fills] if packing.unwritten is None else [*packing.fills, packing.unwritten]
    least, most = packing.valid or (-np.inf, np.inf)
    return bool(low < least or high > most or any(low <= code <= high for code in codes))


def hide_missing(packing: Packing, stored: np.ndarray) -> None:
    """Decode stored numbers in place."""
    has_only_default = not packing.fills and not packing.valid
    if has_only_default and (packing.unwritten is None or stored.max() < packing.unwritten):
        return
    np.copyto(stored, np.nan, where=packing.is_missing(stored))
