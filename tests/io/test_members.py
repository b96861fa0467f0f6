import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from tests.runtime.conftest import LOCAL


def raw(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        layout = {name: (each.dimensions, each.dtype, repr(each.__dict__)) for name, each in file.variables.items()}
        header = file.file_format, repr(file.__dict__), repr(file.dimensions), layout
        return header, {name: each[...].tobytes() for name, each in file.variables.items()}


@pytest.fixture
def templates(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    for member in (1, 2, 10):
        t = np.full((1, 3, 4), 270.0 + member)
        t[0, 0, 0] = np.nan
        fields = {"t": (("time", "y", "x"), t), "u": (("time", "y", "x_u"), np.full((1, 3, 5), member, "f4"))}
        xr.Dataset(fields, {"x": np.arange(4.0)}).to_netcdf(
            tmp_path / f"mem{member}.nc", format="NETCDF3_64BIT", encoding={"t": packing}, unlimited_dims="time"
        )
    return str(tmp_path / "mem*.nc")


def test_packed_and_staggered_members_replace_their_own_templates(templates, tmp_path):
    paths = [tmp_path / f"mem{member}.nc" for member in (1, 2, 10)]
    headers, ds = [raw(path)[0] for path in paths], md.open_state(templates)
    expected = (ds + 1.25).compute()
    with pytest.raises(FileExistsError):
        md.io.write_members(ds + 1.25, templates, paths)
    md.io.write_members((ds + 1.25).transpose(), templates, paths, overwrite=True)
    xr.testing.assert_allclose(md.open_state(templates).compute(), expected, atol=1e-4)
    assert [raw(path)[0] for path in paths] == headers and sorted(tmp_path.iterdir()) == sorted(paths)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.assign(t=ds.t + xr.DataArray([0, 0, 1e3], dims="member")), "'t'"),
        (lambda ds: ds.assign(u=ds.u.astype(float) * 1e300), "'u'"),
        (lambda ds: ds.isel(member=[0, 1]), "2 members"),
        (lambda ds: ds.isel(y=[0, 1]), "grids must match"),
        (lambda ds: ds.assign_coords(x=ds.x + 1), "grids must match"),
    ],
)
def test_a_refusal_leaves_everything_as_it_was(templates, tmp_path, change, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        md.io.write_members(change(md.open_state(templates)), templates, tmp_path / "mem{member}.nc", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_workers_write_the_members(templates, tmp_path):
    with LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster, Client(cluster):
        md.io.write_members(md.open_state(templates).u * 2, templates, tmp_path / "next{member:02}.nc")
    assert xr.load_dataset(tmp_path / "next03.nc").u.mean() == 20


def test_wrfs_file_differs_only_in_the_updated_values(data, tmp_path):
    paths = [shutil.copy(next(data.glob("**/wrfout*")), tmp_path / f"wrf{member}.nc") for member in (1, 2)]
    ds = md.open_state(paths)
    md.io.write_members(ds.assign(U=ds.U + 1, T=ds["T"] + 1), paths, tmp_path / "new{member}.nc")
    (header, values), (new_header, new_values) = raw(paths[1]), raw(tmp_path / "new2.nc")
    assert new_header == header and {name for name in values if values[name] != new_values[name]} == {"T", "U"}
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "new2.nc").U, xr.load_dataset(paths[1]).U + 1)
