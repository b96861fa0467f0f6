"""The public names, and what importing them costs."""

import subprocess
import sys

import pytest

import mammoth_dask as md

IMPORTING = """
import sys
import mammoth_dask as md
assert not {"numba", "dask.array", "xarray"} & sys.modules.keys()

from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    for name in md.__all__:
        getattr(md, name)
assert not compiled.buffer
print(*{"matplotlib", "bokeh", "xradar", "pydartdiags"} & sys.modules.keys(), end="")
"""


def test_importing_compiles_nothing_and_loads_no_extra():
    process = subprocess.run([sys.executable, "-c", IMPORTING], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr


def test_every_public_name_is_listed_and_documented():
    assert {*md._MODULES, "__version__"} == set(md.__all__) == set(dir(md))
    assert [name for name in md._MODULES if not getattr(md, name).__doc__] == []


def test_a_wrong_name_is_told_the_right_ones():
    with pytest.raises(AttributeError, match="has no 'enkf'.*letkf"):
        _ = md.enkf
