"""Positions, missing values and names, as stations' files write them."""

import numpy as np
import pytest

from mammoth_dask.io import read_observations


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "obs.csv").write_text(text)
        return read_observations(tmp_path / "obs.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Latitude (°S),Longitude (W),t\n33.5,70.25,1\n",
        "Lat (decimal degrees S),Lon (West positive),t\n33.5,70.25,1\n",
        "lat (degS),lon (oW),t\n33.5,70.25,1\n",
        "lat (WGS84),lon (east of Greenwich),t\n-33.5,-70.25,1\n",
        "lat,NorS,lon,lon_h,t\n33.5,S,70.25,W,1\n",
        "lat [degrees_south],lon [degrees_west],t\n33.5,70.25,1\n",
        "lat,lon,t\ndeg S,deg W,K\n33.5,70.25,1\n",
        "lat [ddmm],lon [dddmm.mm],t\n-3330,-7015.0,1\n",
        "lat [ddmmss],lon [dddmmss],t\n-333000,-701500,1\n",
        "lat_deg,lat_min,lon_deg,lon_min,t\n-33,30,-70,15,1\n",
        "lat_deg,lat_min,lat_sec,NS,lon_deg,lon_min,lon_dir,t\n33,29,60,S,70,15,W,1\n",
        "lat,lat_min,lat_max,lon,t\n-33.5,-34,-33,-70.25,1\n",
        'latitude[unit="degrees_north"],longitude[unit="degrees_east"],t[unit="K"]\n-33.5,-70.25,1\n',
    ],
)
def test_positions(read, text):
    assert read(text)[["latitude", "longitude", "t"]].to_numpy().tolist() == [[-33.5, -70.25, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lat,lon (W),t\n1,-70,1\n", "may say the same twice"),
        ("lat (0.01 deg),lon,t\n33,1,1\n", "'0.01 deg', which is not read"),
        ("lat [ddmm],lon,t\n3375,1,1\n", "3375, which is not 'ddmm'"),
        ("lat_deg,lat_min,lon,t\n-0,30,1,1\n", "sign is then lost"),
        ('lat,lon,TMP,DEW\n42.125,-71.125,"+0050,1","+0010,1"\n', "both decimal marks"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_words_for_missing(read):
    np.testing.assert_array_equal(read("x,y,t\n0,0,M\n0,0,MM\n0,0,2.5\n").t, [np.nan, np.nan, 2.5])
    np.testing.assert_array_equal(read("x,y,t\n0,0,M\n", missing="M").t, [np.nan])
    np.testing.assert_array_equal(read("x,y,t\n0,0,?\n0,0,7\n0,0,2\n", missing=["?", 7]).t, [np.nan, np.nan, 2])
    assert read("x,y,kind\n0,0,M\n0,0,F\n").kind.tolist() == ["M", "F"]


@pytest.mark.parametrize("code", [9999.9, 999.9, 99999, -99, -99.9, -996, -8888, -32767, 1e20, 9.97e36])
def test_codes_count_where_they_are_plainly_apart(read, code):
    with pytest.warns(UserWarning, match="is taken to mean missing"):
        np.testing.assert_array_equal(read(f"x,y,t\n0,0,-12.5\n0,0,{code}\n0,0,31\n").t, [-12.5, np.nan, 31])
    assert read(f"x,y,t\n0,0,{code * 1.013}\n0,0,{code}\n0,0,{code * 1.02}\n").t.count() == 3


def test_identifiers_stay_text(read):
    table = read("station,wmo_id,station_height,lat,lon\n01001,7,007,1,-99\n001001,8,8,1,2\n7E12,9,9,1,2\n")
    assert table.station.tolist() == ["01001", "001001", "7E12"]
    assert table[["wmo_id", "station_height", "longitude"]].iloc[0].tolist() == [7, 7, -99]
