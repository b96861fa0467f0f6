import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mammoth_dask.io import read_observations
from mammoth_dask.io.tables import arrays


@pytest.fixture
def read(tmp_path):
    def read(ds, **options):
        ds.to_netcdf(tmp_path / "obs.nc")
        return read_observations(tmp_path / "obs.nc", **options)

    return read


def test_station_reports(data):
    table = read_observations(data / "obs-sao/95031800_sao.cdf")
    assert (len(table), table.latitude.isna().sum()) == (2084, 529)
    assert table.longitude.min() == pytest.approx(-790.2)
    assert (table.id[0], table.time[0]) == ("NUQ", pd.Timestamp("1995-03-17 23:45"))
    assert table.attrs["units"]["T"] == "celsius"
    assert not table.isin([-9999, -127]).any(axis=None)  # SST and WX do not declare theirs


def test_padded_profiles(data):
    (path,) = data.glob("obs-cf-dsg/*")
    table = read_observations(path)
    expected = xr.load_dataset(path).to_dataframe().dropna(subset="temperature").reset_index()
    assert len(table) == 2376
    np.testing.assert_array_equal(table[["latitude", "depth", "salinity"]], expected[["latitude", "z", "salinity"]])
    np.testing.assert_array_equal(table.time, expected.time)


@pytest.mark.filterwarnings("ignore:.*scale factor 0")
def test_modis_swath(data):
    (path,) = data.glob("hdf4/MOD04*")
    everything = read_observations(path)
    assert len(everything) == 203 * 135
    assert everything.longitude.min() < -179 < 179 < everything.longitude.max()
    table = read_observations(path, variables="Optical_Depth_Land_And_Ocean")
    cell = table.set_index(["Cell_Along_Swath:mod04", "Cell_Across_Swath:mod04"]).loc[161, 126]
    assert (len(table), cell.time.date().isoformat()) == (37, "2001-03-07")
    assert cell.Optical_Depth_Land_And_Ocean == pytest.approx(0.126)
    with pytest.raises(ValueError, match="no variable 'aod'; it has"):
        read_observations(path, variables="aod")


@pytest.mark.parametrize(
    ("pattern", "name", "cell", "value", "start"),
    [
        (
            "radar-brisbane/*.HDF",
            "correctZFactor",
            "nscan == 59 and nray == 24 and ncell1 == 74",
            58.18,
            "11:14:22.114",
        ),
        ("hdf5-plain/*", "zFactorCorrected", "nscan == 77 and nray == 29 and nbin == 168", 50.61, "09:50:02.500"),
    ],
)
def test_precipitation_radar_swaths(data, pattern, name, cell, value, start):
    table = read_observations(next(data.glob(pattern)))
    assert table.query(cell)[name].item() == pytest.approx(value)
    assert (table[name] >= 0).all()
    assert table.latitude.between(-32, -23).all()
    assert table.time[0].time().isoformat("milliseconds") == start


def test_sparse_hdf4_grid_in_slabs(make_hdf4, monkeypatch):
    monkeypatch.setattr(arrays, "_SLAB_CELLS", 12)
    values, dims = np.full((3, 3, 4), -1, "f4"), ("z", "y", "x")
    values[0, 2, 1], values[2, 0, 3] = 5, 6
    ones = (np.ones_like(values), dims, {})
    table = read_observations(make_hdf4(t=ones, obs=(values, dims, {"_FillValue": -1.0}), obs_error=ones))
    assert table[["z", "y", "x", "value", "error"]].to_numpy().tolist() == [[0, 2, 1, 5, 1], [2, 0, 3, 6, 1]]


def test_dimensions_named_like_positions_are_not_positions(data):
    table = read_observations(data / "clim-sst-str/sstdata_netcdf.nc")
    assert (table.latitude.min(), table.longitude.max()) == (-90, 360)


def test_ragged_profiles_of_stations(read):
    ds = xr.Dataset(
        {
            "lat": ("station", [10.0, 20]),
            "lon": ("station", [1.0, 2]),
            "owner": ("profile", [1, 0, 1], {"instance_dimension": "station"}),
            "count": ("profile", [2, 0, 1], {"sample_dimension": "obs"}),
            "when": ("profile", [0, 1, 2], {"units": "days since 2000-01-01"}),
            "p": ("obs", [900.0, 800, 700], {"units": "hPa", "axis": "Z"}),
            "t": ("obs", [1.0, 2, 3], {"ancillary_variables": "sigma"}),
            "sigma": ("obs", [0.5, 0.5, 1], {"standard_name": "air_temperature standard_error"}),
        },
        {"station": ["a", "b"], "obs": [0, 1, 2]},
    )
    table = read(ds)
    assert table[["latitude", "pressure", "t", "t_error"]].to_numpy().tolist() == [
        [20, 900, 1, 0.5],
        [20, 800, 2, 0.5],
        [20, 700, 3, 1],
    ]
    assert (table.time.dt.day.tolist(), table.station.tolist()) == ([1, 1, 3], ["b"] * 3)
    assert "value" not in table


def test_time_series_at_stations(read):
    fields = {"t": (("station", "time"), [[1, np.nan], [3, 4]]), "elevation": ("station", [5.0, 6])}
    ds = xr.Dataset(
        fields, {"time": pd.date_range("2000", periods=2), "lat": ("station", [1.0, 2]), "lon": ("station", [0.0, 0])}
    )
    assert read(ds)[["latitude", "elevation", "t"]].to_numpy().tolist() == [[1, 5, 1], [2, 6, 3], [2, 6, 4]]
    assert read(ds.isel(station=1))[["latitude", "t"]].to_numpy().tolist() == [[2, 3], [2, 4]]


def test_table_keeps_its_rows_and_spreads_its_priors(read):
    columns = {"x": ("n", [1.0, 2]), "y": ("n", [3.0, 4]), "value": ("n", [np.nan, 1])}
    table = read(xr.Dataset(columns | {"prior": (("n", "member"), np.arange(40.0).reshape(2, 20))}))
    assert (table.x.tolist(), table.prior_20.tolist()) == ([1, 2], [19, 39])


def test_hdf5_compound_table_and_rival_swaths(tmp_path):
    with h5py.File(tmp_path / "obs.h5", "w") as file:
        for swath in ("A", "B"):
            file[f"{swath}/rows"] = np.array([(1, 2, 3), (4, 5, 6)], [("lat", "f4"), ("lon", "f4"), ("t", "f8")])
    assert read_observations(tmp_path / "obs.h5", group="B").iloc[1].to_dict() == {
        "latitude": 4,
        "longitude": 5,
        "t": 6,
    }
    with pytest.raises(ValueError, match=r"several sets of positions.*group="):
        read_observations(tmp_path / "obs.h5")
