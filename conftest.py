import os
import re
from collections import Counter

import pytest

os.environ["MPLBACKEND"] = "agg"

# Two workers take files from the front of the queue. While one compiles the kernels, the other has tests that need
# none. Slow files and those that start processes follow, and all other files then fill the time evenly.
FIRST = (
    "tests/grids/test_masks.py",
    "tests/mapreduce/",
    "tests/methods/",
    "tests/runtime/",
    "tests/test_",
    "tests/cycling/",
    "tests/geometry/",
)


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    import xarray

    import mammoth_dask

    doctest_namespace.update(md=mammoth_dask, xr=xarray)


def pytest_collection_modifyitems(items):
    def turn(item):
        return next((number for number, start in enumerate(FIRST) if item.nodeid.startswith(start)), len(FIRST))

    items.sort(key=turn)


def pytest_terminal_summary(terminalreporter):
    """Say in one line what was skipped and why. A reason for a skip should name the fix."""
    reasons = Counter(_reason(report) for report in terminalreporter.stats.get("skipped", []))
    if reasons:
        counts = "; ".join(f"{count} ({reason})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped: {counts}", yellow=True)


def _reason(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if missing := re.match(r"could not import '(\w+)", reason):
        return f"no {missing[1]}: install the extra 'test'"
    return "a docstring's example that is not meant to run" if "+SKIP" in reason else reason
