"""GRIB and BUFR."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.io import open_state, read_observations, write
from mammoth_dask.io.formats.messages import eccodes_for

eccodes = eccodes_for("GRIB")


def messages(path):
    content = path.read_bytes()
    spans = eccodes.codes_extract_offsets_sizes(str(path), eccodes.CODES_PRODUCT_ANY, True)
    return [content[start : start + size] for start, size in spans]


@pytest.mark.slow
def test_a_control_and_its_members_are_one_ensemble(data, tmp_path, client):
    path = shutil.copyfile(data / "grib/z500_ens.grib", tmp_path / "all")
    ds, expected = open_state(path), xr.load_dataset(data / "ens-ifs-z500/z500_ens.nc").z
    np.testing.assert_allclose(ds.z, expected.sortby("number").transpose(*ds.z.dims), rtol=1e-6)
    assert [each.name for each in tmp_path.iterdir()] == ["all"]
    parts = sorted(messages(path), key=lambda each: eccodes.codes_get(eccodes.codes_new_from_message(each), "number"))
    (tmp_path / "cf").write_bytes(b"HEADING 001\r\r\n" + parts[0])
    (tmp_path / "pf").write_bytes(b"".join(parts[1:]))
    xr.testing.assert_equal(open_state([tmp_path / "cf", tmp_path / "pf"]), ds)
    analysis = md.letkf(ds, {"lat": [50], "lon": [0], "value": [55000]}, error=100, radius="900 km")
    for name in ("out.nc", "out.zarr"):
        write(analysis, tmp_path / name)
        np.testing.assert_array_equal(open_state(tmp_path / name).z, analysis.z)
    (tmp_path / "twice").write_bytes(2 * parts[0])
    with pytest.warns(UserWarning, match="1 messages are left out"):
        open_state(tmp_path / "twice")


@pytest.mark.slow
def test_fields_on_many_types_of_level(data):
    path = data / "grib/nam.t00z.awp21100.tm00.grib2"
    ds = open_state(path)
    assert sum(each.size for each in ds.values()) == 65 * 93 * 181
    assert ds.t.sizes["isobaricInhPa"] == 19 and ds.t_tropopause.ndim == 2 and ds.t2m.GRIB_heightAboveGround == 2
    assert set(open_state(path, group="heightAboveGround")) == {"t2m", "r2", "u10", "v10"}


def test_alternate_rows_are_turned(data):
    t2m = open_state(data / "grib/alternate-scanning.grib").t2m
    assert abs(t2m.diff("latitude")).mean() < 1


def test_model_levels_have_a_pressure(data):
    ds = open_state(data / "grib/regular_gg_ml_g2.grib").compute()
    ds["sp"] = (0 * ds.t[0] + 1e5).assign_attrs(units="Pa")
    pressure = (ds.hybrid_ap + 1e5 * ds.hybrid_b).values
    assert pressure[0] == pytest.approx(1, abs=0.01)
    table = {"lat": ds.latitude[9].item(), "lon": 0, "pressure": pressure, "value": 200}
    seen = md.observe(ds, table, variable="t", radius={"horizontal": "200 km", "pressure": "1 scale height"})
    np.testing.assert_allclose(seen.prior, ds.t[:, 9, 0])


@pytest.mark.parametrize(
    ("file", "read"), [("grib/z500_ens.grib", open_state), ("obs-bufr/temp.bufr", read_observations)]
)
def test_a_truncated_file_is_refused_by_name(data, tmp_path, file, read):
    first, second, third, *_ = messages(data / file)
    for content in (
        first[:50],
        first + second[:2],
        first + second[:6],
        first + second[:-1],
        first + second[:99] + third,
    ):
        (tmp_path / "cut").write_bytes(content)
        with pytest.raises(ValueError, match="cut: is truncated"):
            read(tmp_path / "cut")


@pytest.mark.slow
def test_synop(data):
    table = read_observations(data / "pair-t2m-synop/obs_3day.bufr").dropna(subset="airTemperatureAt2M")
    expected = read_observations(data / "pair-t2m-synop/synop_2018112012.csv").dropna(subset="t2m_K")
    ours, theirs = ["latitude", "longitude", "airTemperatureAt2M"], ["latitude", "longitude", "t2m_K"]
    np.testing.assert_allclose(table[ours], expected[theirs], atol=1e-9)
    assert table.time.tolist() == expected.time.tolist() and table.station.iloc[0] == "40270"
    assert table.attrs["units"]["airTemperatureAt2M"] == "K"


@pytest.mark.slow
def test_soundings(data, tmp_path):
    some, temperatures, pressures = messages(data / "obs-bufr/temp.bufr")[:40], [], []
    for message in map(eccodes.codes_new_from_message, some):
        eccodes.codes_set(message, "unpack", 1)
        temperatures += list(own := eccodes.codes_get_array(message, "airTemperature"))
        pressures += list(eccodes.codes_get_array(message, "pressure")[: len(own)])
    (tmp_path / "mixed").write_bytes(b"".join(some + messages(data / "pair-t2m-synop/obs_3day.bufr")[:3]))
    table = read_observations(tmp_path / "mixed")
    levels, known = table.dropna(subset="airTemperature"), np.array(temperatures) > 0
    np.testing.assert_allclose(levels[["airTemperature", "pressure"]].T, np.array([temperatures, pressures])[:, known])
    assert levels[["latitude", "time"]].notna().all(axis=None) and table.airTemperatureAt2M.count() == 3


@pytest.mark.parametrize("compressed", [0, 1])
@pytest.mark.parametrize(("category", "template"), [(4, 311010), (0, 307080)])
def test_several_reports_in_one_message(tmp_path, compressed, category, template):
    message = eccodes.codes_bufr_new_from_samples("BUFR4")
    for key, value in {"dataCategory": category, "numberOfSubsets": 2, "compressedData": compressed}.items():
        eccodes.codes_set(message, key, value)
    eccodes.codes_set(message, "unexpandedDescriptors", template)
    values = {"latitude": [50, 51], "longitude": [-3, 4], "airTemperature": [220, 230], "windSpeed": [10, 20]}
    values |= {"windDirection": [270, 180], "year": [2024] * 2, "month": [1, 1], "day": [2, 2], "hour": [3, 4]}
    for key, pair in (values | ({"flightLevel": [11000, 5574]} if category else {})).items():
        if compressed:
            eccodes.codes_set_array(message, f"#1#{key}", pair)
        else:
            for rank, value in zip((1, eccodes.codes_get_size(message, key) // 2 + 1), pair):
                eccodes.codes_set(message, f"#{rank}#{key}", value)
    eccodes.codes_set(message, "pack", 1)
    (tmp_path / "reports").write_bytes(eccodes.codes_get_message(message))
    table = read_observations(tmp_path / "reports")
    found = table[["latitude", "airTemperature", "eastward_wind", "northward_wind"]]
    np.testing.assert_allclose(found, [[50, 220, 10, 0], [51, 230, 0, 20]], atol=1e-9)
    assert table.time[1] == pd.Timestamp("2024-01-02 04:00")
    if category:
        np.testing.assert_allclose(table.pressure, [22632, 50000], rtol=1e-3)
