"""Positions, missing values and names, as stations' files write them."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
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
        "lat_S,lon_deg_W,t\n33.5,70.25,1\n",
        "lat (degS),lon (oW),t\n33.5,70.25,1\n",
        "Latitude (N+/S-),Longitude (deg E/W),t\n-33.5,-70.25,1\n",
        "lat (deg N/S),NS,lon (E/W),EW,t\n33.5,S,70.25,W,1\n",
        "Site_Latitude(Degrees),Site_Longitude(Degrees),t\n-33.5,-70.25,1\n",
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


def column(*values):
    return "x,y,t\n" + "".join(f"0,0,{value}\n" for value in values)


@pytest.mark.parametrize("code", [-999, -999.9, -9999, -8888, -32767, 1e20, 9.97e36])
def test_negative_and_huge_codes_are_missing_where_they_are_plainly_apart(read, code):
    np.testing.assert_array_equal(read(column(-12.5, code, 31)).t, [-12.5, np.nan, 31])
    assert read(column(code * 1.013, code, code * 1.02)).t.count() == 3


@pytest.mark.parametrize("code", [99, 99.9, 999, 999.9, 9999, 9999.9, 99999, 32767, -99, -99.9, -996])
def test_what_may_be_a_code_or_a_value_is_refused(read, code):
    text = column(-12.5, code, 31)
    with pytest.raises(ValueError, match=rf"{code} in column 't'.*missing={{'t': \[{code}.*missing={{'t': \[\]}}"):
        read(text)
    np.testing.assert_array_equal(read(text, missing={"t": code}).t, [-12.5, np.nan, 31])
    assert read(text, missing={"t": []}).t[1] == code
    assert read(column(code * 1.013, code, code * 1.02)).t.count() == 3


def test_codes_by_column_and_at_the_edges(read):
    text = "lat,lon,wdir,wspd,p\n30,99,99,99.0,999.0\n31,5,350,7,1012\n99.9,6,10,8,-999\n"
    table = read(text, missing={"wspd": 99})
    expected = [[30, 99, 99, np.nan, 999], [31, 5, 350, 7, 1012], [np.nan, 6, 10, 8, np.nan]]
    np.testing.assert_array_equal(table, expected)
    assert read(column(0, 4000, -999)).t.count() == 2
    assert read(column(-4000, -20, -999)).t.count() == 3
    with pytest.raises(ValueError, match="-999 in column 't'"):
        read(column(-5, -450, -999))
    assert read("site_lat,site_lon,t\n1,99,3\n2,99,4\n").longitude.tolist() == [99, 99]
    assert read("x,y,variable,value\n0,0,t,3\n0,0,t,5\n0,0,p,999\n").value.count() == 3
    with pytest.raises(ValueError, match="99 in column 'value'"):
        read("x,y,variable,value\n0,0,wind,3\n0,0,wind,99\n0,0,p,1001\n")
    assert read(column(-999, -999)).t.count() == 0
    with pytest.raises(ValueError, match="99 in column 't'"):  # a sensor that the station lacks
        read(column(99.0, 99.0))
    with pytest.raises(ValueError, match="has no column 'wind'"):
        read(text, missing={"wind": 99})


def test_a_doubt_stops_only_those_who_want_the_column(read):
    text = "lat,lon,t,visibility,rain\n1,2,3,300,0\n2,3,4,9999,1\n3,4,5,800,trace\n"
    table = read(text, variables="t")
    assert table.t.tolist() == [3, 4, 5] and set(table.attrs["doubt"]) == {"visibility", "rain"}
    with pytest.raises(ValueError, match="9999 in column 'visibility'"):
        read(text, variables="visibility")
    with pytest.raises(ValueError, match="line 4: 'trace' in column 'rain'"):
        read(text, variables="rain")
    with pytest.raises(ValueError, match="999 in column 'depth'"):  # a call takes it without being told
        read("lat,lon,t,depth\n1,2,3,5\n2,3,4,999\n", variables="t")


def test_a_method_that_gets_the_path_stops_only_for_a_column_that_it_uses(tmp_path):
    path = tmp_path / "stations.csv"
    path.write_text("x,y,t,visibility\n0,0,3,300\n1,0,4,9999\n2,0,5,800\n")
    grid = xr.Dataset(coords={"y": [0.0, 1], "x": [0.0, 1, 2]})
    assert md.cressman(grid, path, value="t", radius=0.5).t[0].values.tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match=r"9999 in column 'visibility'.*missing="):
        md.cressman(grid, path, value="visibility", radius=0.5)


def test_leading_zeros_are_kept_whatever_the_heading(read):
    table = read(
        "lat,lon,AQSID,county,ref,wdir,p (hPa),value\n01,2,060370016,037,,040,0998,05\n1,2,360370113,101,07,5,1001,6\n"
    )
    assert table.iloc[0, 2:4].tolist() == ["060370016", "037"] and table.ref[1] == "07"
    assert table[["latitude", "wdir", "p", "value"]].iloc[0].tolist() == [1, 40, 998, 5]


def test_a_station_named_sum_is_no_row_of_totals(read):
    rows = "name,lat,lon,t\nOslo,59.9,10.7,3\nBergen,60.4,5.3,5\n"
    for name in ("Sum", "Total", "Average"):
        assert read(f"{rows}{name},61.4,5.9,8\n").t.tolist() == [3, 5, 8]
    for last in ("Sum,,,8", "TOTAL,120.3,16,8", "Average,60.15,8,4"):
        with pytest.raises(ValueError, match="line 4 is a row of totals"):
            read(f"{rows}{last}\n")
    with pytest.raises(ValueError, match="line 5 is a row of totals"):
        read(f"{rows}Sum,61.4,5.9,8\nTotal,181.7,21.9,16\n")


def test_identifiers_stay_text(read):
    table = read("station,wmo_id,station_height,lat,lon\n01001,7,007,1,-99\n001001,8,8,1,2\n7E12,9,9,1,2\n")
    assert table.station.tolist() == ["01001", "001001", "7E12"]
    assert table[["wmo_id", "station_height", "longitude"]].iloc[0].tolist() == [7, 7, -99]
