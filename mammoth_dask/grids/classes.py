"""Tell which variables hold labels, such as kinds of land cover or flags, and not amounts."""

import re

import numpy as np
import xarray as xr

_NO_UNIT = r"|1|-+|~|none|n/?a|unitless|dimensionless|\(?0 ?- ?1\)?|(code|flag|class|categor|index|type|bool).*"
_TABLE = r"\(?(code|flag) ?table.*"  # GRIB's unit for classes
_LABEL = r"(binary_mask|mask|flags?|type|category|class|classification)"
_STANDARD_LABEL = rf"(.*[_ ])?{_LABEL}|region|land_cover.*"
_DESCRIBED_LABEL = rf"(.* )?{_LABEL}( \(.*\))?"
_SPLIT_BY_LABEL = r".*\b(by|per|each|in|for|of)\b.*"  # "ice area by category" is an amount


def holds_classes(values: xr.Variable) -> bool:
    """Tell whether a variable's numbers are labels, so that a mean of two of them means nothing."""
    if values.dtype.kind == "b":
        return True

    declared = {**values.encoding, **values.attrs}
    unit = _text(declared.get("units"))
    if re.fullmatch(_TABLE, unit):
        return True
    is_packed = np.any(declared.get("scale_factor", 1) != 1) or np.any(declared.get("add_offset", 0) != 0)
    if is_packed or not re.fullmatch(_NO_UNIT, unit):
        return False  # its flags, if it has any, mark special values of an amount
    if declared.keys() & {"flag_values", "flag_masks", "flag_meanings"}:
        return True

    standard_name = _text(declared.get("standard_name"))
    if standard_name:
        return bool(re.fullmatch(_STANDARD_LABEL, standard_name))

    # A file's integers are read as floats if they have a fill value.
    stored = np.dtype(values.encoding.get("dtype", values.dtype))
    if values.dtype.kind in "iu" or stored.kind in "iub":
        return True

    description = _text(declared.get("long_name") or declared.get("description"))
    return bool(re.fullmatch(_DESCRIBED_LABEL, description)) and not re.fullmatch(_SPLIT_BY_LABEL, description)


def _text(attribute: object) -> str:
    return "" if attribute is None else str(attribute).strip("\0 ").lower()
