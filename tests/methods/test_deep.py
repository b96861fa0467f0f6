"""States with many fields at a point, whose long rows go through *apply* in panels and streams."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

SIZES = {"member": 11, "level": 23, "y": 9, "x": 151}
RADII = {"local": {"y": 6, "x": 9}, "global": {"y": np.inf, "x": np.inf}}


def case():
    """Both types together, in planes that begin anywhere in a cache line. Nothing reaches a few columns locally."""
    rng = np.random.default_rng(0)
    single, double = rng.normal(size=(2, *SIZES.values()))
    variables = {
        "single": (tuple(SIZES), single.astype(np.float32)),
        "double": (tuple(SIZES), double),
        "sst": (("member", "y", "x"), double[:, 0] + single[:, 1]),
    }
    ds = xr.Dataset(variables, {dim: np.arange(SIZES[dim], dtype=float) for dim in ("y", "x")})
    table = pd.DataFrame({"y": rng.uniform(0, 8, 90), "x": rng.uniform(0, 150, 90), "value": rng.normal(size=90)})
    return ds, table.query("not 70 < x < 110").assign(error=0.7, variable="sst")


@pytest.mark.parametrize("radius", RADII)
def test_long_rows_have_the_bits_of_narrow_blocks_and_of_members_last(radius):
    ds, table = case()
    keywords = {"radius": RADII[radius], "rtps": 0.5}
    whole = md.letkf(ds, table, blocks={"y": -1, "x": -1}, **keywords).compute()
    xr.testing.assert_identical(whole, md.letkf(ds, table, blocks={"y": 3, "x": 21}, **keywords).compute())

    members_last = ds.transpose(..., "member").copy(deep=True)
    xr.testing.assert_identical(whole, md.letkf(members_last, table, **keywords).compute().transpose(*SIZES))


@pytest.mark.parametrize("radius", RADII)
def test_every_level_is_updated_as_it_would_be_alone(radius):
    ds, table = case()
    deep = md.letkf(ds, table, radius=RADII[radius]).compute()
    for level in (0, 19, 22):
        alone = md.letkf(ds.isel(level=level), table, radius=RADII[radius]).compute()
        np.testing.assert_allclose(deep.double[:, level], alone.double, atol=1e-11)
        np.testing.assert_allclose(deep.single[:, level], alone.single, atol=1e-5)


def test_each_computation_joins_the_blocks_into_an_array_of_its_own():
    ds, table = case()
    lazy = md.letkf(ds, table, radius=RADII["local"], blocks={"y": 4, "x": 100}).double.data
    first = lazy.compute()
    kept = first.copy()
    first[...] = 0
    np.testing.assert_array_equal(lazy.compute(), kept)
    np.testing.assert_array_equal((lazy + 0).compute(), kept)
    assert not first.any()

    lazy[0, 0, 0, 0] = np.ma.masked
    assert np.ma.count_masked(lazy.compute()) == 1


def test_sampling_correction_gives_a_level_the_same_bits_among_many_as_alone():
    ds, table = case()
    keywords = {"radius": RADII["local"], "sampling_correction": True}
    deep = md.ensrf(ds, table, **keywords).compute()
    for level in (0, 19, 22):
        xr.testing.assert_identical(deep.isel(level=level), md.ensrf(ds.isel(level=level), table, **keywords).compute())
