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

# A test that uses one of these, itself or through another fixture, is slow: it starts a browser, a server or processes.
SLOW_FIXTURES = {"browser", "forked", "gateway", "s3", "s3_options"}


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    import xarray

    import mammoth_dask

    doctest_namespace.update(md=mammoth_dask, xr=xarray)


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if _fixtures_of(item) & SLOW_FIXTURES:
            item.add_marker(pytest.mark.slow)
    items.sort(key=_turn)


def _fixtures_of(item):
    """The fixtures that a test takes, and the one that its `bucket` stands for."""
    names = set(getattr(item, "fixturenames", ()))
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "bucket" in parameters:
        names.add(parameters["bucket"])
    return names


def _turn(item):
    for number, start in enumerate(FIRST):
        if item.nodeid.startswith(start):
            return number
    return len(FIRST)


def pytest_terminal_summary(terminalreporter):
    """Say in one line what was skipped and why. A reason for a skip should name the fix."""
    reasons = Counter(_reason(report) for report in terminalreporter.stats.get("skipped", []))
    if reasons:
        counts = "; ".join(f"{count} ({reason})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped: {counts}", yellow=True)


def _reason(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    missing = re.match(r"could not import '(\w+)", reason)
    if missing:
        return f"no {missing[1]}: install the extra 'test'"
    if "+SKIP" in reason:
        return "a docstring's example that is not meant to run"
    return reason
