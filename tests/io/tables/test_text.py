import numpy as np
import pandas as pd
import pytest

from mammoth_dask.io import read_observations

HEADER = "station,time,lat,lon,t2m [K],p (Pa)\n"
ROWS = "A1,2018-11-20T12:00:00Z,31.98,-35.5,295.4,102050\nB2,2018-11-20T13:00:00Z,30.125,5,,99800\n"
PLAIN = HEADER + ROWS
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
SAME = {
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("102050", "102.050").replace("99800", "99.800"),
    "thousands commas": PLAIN.replace("102050", '"102,050"'),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned with spaces": PLAIN.replace(",,", ",NaN,").replace(" ", "").replace(",", "   "),
    "byte-order mark": "\ufeff" + PLAIN,
    "Windows": PLAIN.replace("\n", "\r\n"),
    "letter case": PLAIN.replace("time,lat,lon", "Time, LATITUDE ,Lon"),
    "blank rows": PLAIN.replace("\n", "\n\n  \n,,,,,\n"),
    "title": "Stations, 20 November; hourly\n\nExported,2018,,,,\n" + PLAIN,
    "comments": "# made by hand\n#" + PLAIN + "# the end\n",
    "units row": "station,time,lat,lon,t2m,p\n,UTC,deg,deg,K,Pa\n" + ROWS,
    "units of the values only": "station,time,lat,lon,t2m,p\nunits,,-,-,K,Pa\n" + ROWS,
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "full-width brackets": PLAIN.replace("(Pa)", "\uff08Pa\uff09"),
    "typographic minus": PLAIN.replace("-35", "−35"),
    "zones": PLAIN.replace("T12:00:00Z", " 17:30+05:30"),
    "day first": PLAIN.replace("2018-11-20T", "20.11.2018 "),
    "month in words": PLAIN.replace("2018-11-20T", "20 Nov 2018 "),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "obs.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_observations(tmp_path / "obs.csv", **options)

    return read


@pytest.mark.parametrize("text", [PLAIN, *SAME.values()], ids=["plain", *SAME])
def test_one_table_however_it_is_saved(read, text):
    table = read(text)
    assert list(table) == ["station", "time", "latitude", "longitude", "t2m", "p", "t2m_units", "p_units"]
    assert table.station.tolist() == ["A1", "B2"]
    assert table.time.tolist() == [pd.Timestamp("2018-11-20 12:00"), pd.Timestamp("2018-11-20 13:00")]
    np.testing.assert_array_equal(table.iloc[:, 2:6], [[31.98, -35.5, 295.4, 102050], [30.125, 5, np.nan, 99800]])
    assert table.attrs["units"] == {"latitude": "degrees_north", "longitude": "degrees_east", "t2m": "K", "p": "Pa"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN[:-12], "line 3 has 3 cells, not 6: the file is truncated"),
        (PLAIN.replace(".", ","), "line 2 has 9 cells.*decimal comma"),
        ("x;y;value\n1;2;1,234\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        (PLAIN.replace("2018-11-20T", "01/02/2018 "), "day or the month first"),
        (PLAIN.replace("11-20T13", "13-20T13"), "in row 2 cannot be read"),
        (PLAIN.replace("31.98", "31.98S"), "line 2: '31.98S' in column 'lat' is not a number"),
        (PLAIN + "Total,,62.1,-30.5,295.4,201850\n", "line 4 is a row of totals"),
        ("lat,lon,t,t\n1,2,3,4\n", "two columns called 't'"),
        ("1,2,3\n4,5,6\n", "no header.*names="),
        ("2,3\n1,2,3\n4,5,6\n", "no header.*names="),
        ("Dear reader\nhello\n", "not a table"),
        ("lat,lon,t [°C]\n1,2,3\n".encode("latin-1"), "not UTF-8.*encoding="),
    ],
)
def test_the_message_names_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=f"obs.csv: .*{cause}"):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("x;y;value\n1;2;1,234\n", decimal=",").value[0] == 1.234
    assert read("x;y;value\n1;2;1,234\n", decimal=".").value[0] == 1234
    assert read("x,y,time\n1,2,01/02/2018\n", time_format="%d/%m/%Y").time[0].month == 2
    assert read("1,2,3\n4,5,6\n", names=["lon", "lat", "t"]).latitude.tolist() == [2, 5]
    assert read("lat,lon,t [°C]\n1,2,3\n".encode("latin-1"), encoding="latin-1").attrs["units"]["t"] == "°C"
    with pytest.raises(ValueError, match="first line says 3"):
        read("3,3\n1,2,3\n4,5,6\n", names=["x", "y", "t"])
    with pytest.raises(ValueError, match="group= does not apply"):
        read(PLAIN, group="a")


def test_missing_codes_and_stray_words(read):
    np.testing.assert_array_equal(read("x,y,t\n-999,0,-999\n"), [[-999, 0, np.nan]])
    np.testing.assert_array_equal(read("x,y,t\n0,0,-999\n0,0,99\n", missing=99).t, [-999, np.nan])
    assert read("x,y,t\n0,0,99\n", missing=np.int16(99)).t.isna().all()
    with pytest.warns(UserWarning, match="line 4: 'trace' in column 'rain'"):
        read("x,y,rain\n0,0,1\n0,0,2\n0,0,trace\n")


def test_small_shapes(read):
    assert read("site,x,y,t\n,-,-,-\nA,1,2,3\n").shape == (1, 4)
    assert read(HEADER).shape == (0, 8)
    assert read("date,time,row,col,v\n2018-11-20,06:30,1,2,3\n").time[0] == pd.Timestamp("2018-11-20 06:30")
    assert read('x,y,note\n1,2,"two\nlines"\n3,4,one\n').note.tolist() == ["two\nlines", "one"]
    assert read("x,y,value\n,,NaN\n1,2,3\n").shape == (2, 3)


def test_real_stations(data):
    path = data / "pair-t2m-synop/synop_2018112012.csv"
    table = read_observations(path)
    assert table.t2m_K.count() == 1471
    pd.testing.assert_frame_equal(
        table.drop(columns="time"), pd.read_csv(path, dtype={"station": object}).drop(columns="time")
    )
    pressure = read_observations(next(data.glob("obs-qff/*")), names=["lat", "lon", "value"])
    assert len(pressure) == 3490
    assert pressure.iloc[0].to_dict() == {"latitude": 48.2167, "longitude": 46.7333, "value": 1014.6}


def test_the_separator_can_be_given(read):
    assert read("lat:lon:t\n1:2:3.5\n", sep=":").t[0] == 3.5
    assert read("east,west north,south t\n1,5 2,5 3,25\n", sep=r"\s+").t[0] == 3.25
    with pytest.raises(ValueError, match="no columns that are split by sep=';'"):
        read(PLAIN, sep=";")
    with pytest.raises(ValueError, match="sep must be one character"):
        read(PLAIN, sep="::")


@pytest.mark.parametrize("mark", ["#", "# ", ""])
def test_a_buoys_names_stand_above_its_units(read, mark):
    table = read(
        f"{mark}YY  MM DD hh mm WDIR WSPD   PRES  ATMP\n{mark}yr  mo dy hr mn degT m/s     hPa  degC\n"
        "2021 03 04 00 50  040  5.1 1010.2  12.1\n2021 03 04 01 50  055   MM  999.0  12.4\n"
    )
    np.testing.assert_array_equal(table[["WDIR", "WSPD", "PRES"]], [[40, 5.1, 1010.2], [55, np.nan, 999]])
    assert table.attrs["units"]["ATMP"] == "degC" and table.time[1] == pd.Timestamp("2021-03-04 01:50")


def test_repeated_headings(read):
    table = read("lat,lon,t,flag,p,flag,spare,spare\n1,2,3,0,1000,1,-999,-999\n")
    assert list(table) == ["latitude", "longitude", "t", "t_flag", "p", "p_flag", "spare"]
    assert table.iloc[0, 2:6].tolist() == [3, 0, 1000, 1]


def test_aeronet(data):
    table = read_observations(data / "obs-aeronet/aeronet_aod.dat")
    first = table.iloc[0]
    assert first.time == pd.Timestamp("2021-07-10 13:14:27") and first.AOD_500nm == 0.230525
    assert (round(first.latitude), round(first.longitude)) == (32, -111) and table.AOD_865nm.isna().all()


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("# provisional\n#\n", "15s,16n,14n\n"),
        ('"TOA5","mast",1234\n', "name,Deg C,mm\n,Avg,Avg\n"),
        ("=========\n", "------,----,----\n"),
        ("", ",Celsius,millimetres\n"),
    ],
    ids=["formats", "logger", "rules", "units in words"],
)
def test_rows_below_the_header_are_not_its_names(read, above, below):
    table = read(f"{above}station,temp,rain\n{below}A,3,0\nB,4,1\n")
    assert table[["station", "temp", "rain"]].to_numpy().tolist() == [["A", 3, 0], ["B", 4, 1]]


@pytest.mark.parametrize("first", ["A,,", "A,M,M", "A,NaN,NaN"])
def test_a_first_row_without_numbers_is_an_observation(read, first):
    table = read(f"station,temp,rain\n{first}\nB,4,1\nC,5,2\n")
    assert table.station.tolist() == ["A", "B", "C"]
    np.testing.assert_array_equal(table.temp, [np.nan, 4, 5])


@pytest.mark.parametrize(
    ("above", "headings", "cells"),
    [
        ("# Time zone: UTC-5\n", "time", "2021-01-01 07:00"),
        ("timezone,1\n", "time", "2021-01-01 13:00"),
        ("# time_zone = UTC (local time is UTC+1)\n", "time", "2021-01-01 12:00"),
        ("# Time zone: Europe/Paris\n", "time (UTC)", "2021-01-01 12:00"),
        ("# Time zone: Europe/Paris\n", "time", "2021-01-01T12:00Z"),
        ("", "time,utc_offset_seconds", "2021-01-01 13:00,3600"),
        ("", "time,UTC offset (min)", "2021-01-01 17:30,330"),
        ("", "time,timezone", "2021-01-01 07:00,Etc/GMT+5"),
        ("", "time", "Fri Jan  1 07:00:00 EST 2021"),
        ("", "time", "Fri Jan  1 07:00:00 UTC-5 2021"),
        ("", "date,hour_ending", "2021-01-01,12"),
        ("", "date,synoptic_hour", "2021-01-01,12"),
        ("", "date,minute_of_day", "2021-01-01,720"),
    ],
)
def test_ways_to_write_noon(read, above, headings, cells):
    table = read(f"{above}lat,lon,t,{headings}\n50,10,3,{cells}\n51,11,4,{cells}\n")
    assert table.time.tolist() == [pd.Timestamp("2021-01-01 12:00")] * 2


def test_a_code_that_is_declared_above_the_header(read):
    text = "# missing_value: -1\n# missing: 3\nlat,lon,t\n-1,10,3\n51,11,-1\n"
    np.testing.assert_array_equal(read(text), [[-1, 10, 3], [51, 11, np.nan]])
    assert read(text, missing=[]).t.tolist() == [3, -1]
