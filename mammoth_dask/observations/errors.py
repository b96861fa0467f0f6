"""Find and check a table's column of errors."""

import numpy as np

from .table import Table

_LEAST_ERROR = 1e-280


def error_column(table: Table, error: str | None, value: str) -> str | None:
    """Return the column that `error=` names, which must exist.

    Without a name it is `VALUE_error`, or else `error`, or None if the table has neither.
    """
    if error is None:
        return table.find(f"{value}_error", "error")
    return table.require([error], "of standard deviations, as error= says")


def check_errors(table: Table, errors: np.ndarray) -> None:
    table.refuse(errors <= 0, "the error", errors, "an error is a standard deviation, and must be positive")
    rule = "dividing by it would overflow. Give a realistic error, or use a smaller unit"
    table.refuse(errors < _LEAST_ERROR, "the error", errors, rule)
