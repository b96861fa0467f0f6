import xarray as xr

import mammoth_dask as md
from mammoth_dask.methods.filtering import ensrf
from tests.methods.cases import case


def test_listing_the_pairs_in_parts_changes_no_bit(monkeypatch):
    ds, table = case(count=60)
    whole = md.ensrf(ds, table, radius=4).compute()
    monkeypatch.setattr(ensrf, "_PAIRS", 100)
    xr.testing.assert_identical(md.ensrf(ds, table, radius=4).compute(), whole)
