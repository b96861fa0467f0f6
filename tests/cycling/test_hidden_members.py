"""Parameters in a cycle whose analysis alone knows the dimension of members."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

ROWS = {"variable": "t", "x": [1.0], "value": [0.5], "error": [0.5]}


@pytest.fixture
def first():
    rng = np.random.default_rng(0)
    return xr.Dataset({"t": (("draw", "x"), rng.normal(size=(6, 4))), "k": ("draw", rng.normal(size=6))})


def only_fields(state):
    return state[["t"]] * 0.9


def hidden(state, observations):
    return md.letkf(state, observations, radius=2, member="draw")


def test_a_dropped_parameter_is_carried_on(first):
    expected = md.cycle(first, [ROWS] * 2, partial(md.letkf, radius=2, member="draw"), only_fields)
    for found, plain in zip(md.cycle(first, [ROWS] * 2, hidden, only_fields), expected, strict=True):
        xr.testing.assert_identical(found, plain)
        xr.testing.assert_identical(found.k, first.k)


def test_a_store_keeps_it_and_resumes_with_an_edited_analysis(first, tmp_path):
    def edited(state, observations):
        return md.letkf(state, observations, radius=2, member="draw", inflation=1.0)

    list(md.cycle(first, [ROWS] * 2, hidden, only_fields, tmp_path / "run.zarr"))
    (last,) = md.cycle(first, [ROWS] * 3, edited, only_fields, tmp_path / "run.zarr")
    np.testing.assert_array_equal(last.k, first.k)


def test_an_analysis_that_needs_it_is_told_why_it_is_missing(first):
    def estimating(state, observations):
        return md.letkf(state, observations, radius=2, member="draw", update=["t", "k"])

    with pytest.raises(ValueError, match=r"The forecast lacks the parameters \['k'\]"):
        list(md.cycle(first, [ROWS], estimating, only_fields))
