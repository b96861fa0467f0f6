import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mammoth_dask.io import open_state, read_observations, write


@pytest.fixture
def time_of(tmp_path):
    def read(heading, cell):
        (tmp_path / "obs.csv").write_text(f"x,y,{heading}\n0,0,{cell}\n")
        return read_observations(tmp_path / "obs.csv").time[0]

    return read


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("time", "2024-01-05 07:00 UTC-5"),
        ("time", "2024-01-05 13:00 GMT+0100"),
        ("time", "5 Jan 2024 17:30:00 UTC+5:30"),
        ("time", "2024-01-05 07:00 EST"),
        ("time", "5 Jan 2024 7:00 AM EST"),
        ("time (EST)", "2024-01-05 07:00"),
        ("time [UTC-5]", "2024-01-05 07:00"),
        ("time (EST)", "2024-01-05 12:00Z"),
        ("time (Europe/Paris)", "2024-01-05 13:00"),
        ("date,time (CET)", "2024-01-05,13:00"),
        ("time (MESZ)", "2024-01-05 14:00"),
        ("time (WIB)", "2024-01-05 19:00"),
        ("time (local UTC+8)", "2024-01-05 20:00"),
        ("time (end of period)", "2024-01-05 12:00"),
        ("time (MST)", "2024-01-05 05:00"),
        ("time (yyyy-mm-ddThh:mm:ssZ)", "2024-01-05T12:00:00Z"),
        ("date,time", "2024-01-05 00:00:00,12:00"),
        ("time (CET)", "2024010513"),
        ("date,Hour of day", "2024-01-05,12"),
        ("date,UTC", "2024-01-05,12"),
        ("date,hour_jst", "2024-01-05,21"),
        ("date,hour", "2024-01-05,12 PM"),
        ("date,time", "2024-01-05,12Z"),
        ("date,time (+05:30)", "2024-01-05,17h30"),
        ("date,time (hh.mm)", "2024-01-05,12.00"),
        ("acq_date,acq_time", "2024-01-05,1200"),
        ("Datum,Uhrzeit", "2024.01.05,12:00"),
        ("yyyy-mm-ddThh:mm:ss.sss", "2024-01-05T12:00:00.000"),
        ("time,zone", "2024-01-05 07:00,EST"),
        ("time,offset", "2024-01-05 07:00,-05:00"),
        ("time,zone", "2024-01-05 12:00,WEST"),
        ("Time UTC+1", "2024-01-05 13:00"),
        ("time_cet", "2024-01-05 13:00"),
        ("datetime,tz_cd", "2024-01-05 07:00,EST"),
        ("time_local,Time Zone", "2024-01-05 21:00,Asia/Tokyo"),
        ("time,utc_offset", "2024-01-05 17:30,5.5"),
        ("time,timezone", "2024-01-05 12:00Z,America/Chicago"),
        ("time,time_utc", "2024-01-05 07:00,2024-01-05 12:00"),
        ("Date Local,Time Local,Date GMT,Time GMT", "2024-01-05,06:00,2024-01-05,12:00"),
        ("date,hour", "2024-01-05,12"),
        ("Date,Hour (PST)", "2024-01-05,0400"),
        ("date,hr,minute", "2024-01-05,11,60"),
        ("date,time_utc", "2024-01-05,12:00"),
        ("date,sunrise,Uhrzeit", "2024-01-05,08:10,12:00"),
        ("date,time", "20240105,1200"),
        ("date,time", "20240105,120000"),
        ("date,time (s)", "2024-01-05,43200"),
        ("date,time", "2024-01-05,12:00 PM"),
        ("date,time (UTC+12)", "2024-01-05,24:00"),
        ("YYYYMMDD,HH,DD", "20240105,12,270"),
        ("Date(dd:mm:yyyy),Time(hh:mm:ss)", "05:01:2024,12:00:00"),
        ("time (MM/DD/YYYY hh:mm)", "01/05/2024 12:00"),
        ("time", "2024010512"),
        ("date (yyyymmddhhmm)", "202401051200"),
        ("year,month,day,hour", "2024,01,05,12"),
        ("Year,Month,Day,Time", "2024,1,5,12:00"),
        ("year,doy,hour (CET)", "2024,5,13"),
        ("year,day_of_year", "2024,5.5"),
        ("time (days since 2024-01-01)", "4.5"),
        ("time (day as %Y%m%d.%f)", "20240105.5"),
        ("time (UTC)", "2024-01-05 12:00"),
        ("time (GMT)", "2024-01-05 12:00"),
        ("time (YYYY-MM-DD HH:MM)", "2024-01-05 12:00"),
    ],
)
def test_spellings_of_one_time(time_of, heading, cell):
    assert time_of(heading, cell) == pd.Timestamp("2024-01-05 12:00")


@pytest.mark.parametrize(
    ("heading", "zone"),
    [
        ("time", " CST"),
        ("time", " XYZ"),
        ("time (IST)", ""),
        ("time (local)", ""),
        ("time (Eastern Standard Time)", ""),
        ("time (Ortszeit)", ""),
        ("local_time", ""),
        ("time_NPT", ""),
        ("time,tz", ",CST"),
    ],
)
def test_an_unknown_zone_is_refused(time_of, heading, zone):
    with pytest.raises(ValueError, match="time zone .* is unknown"):
        time_of(heading, "2024-01-05 07:00" + zone)


def test_numbers_that_are_no_times_of_day(time_of):
    assert time_of("time", "3600") == 3600
    assert time_of("date,min,max,hours,rain_1hr", "2024-01-05,3,9,7,2") == pd.Timestamp("2024-01-05")
    assert time_of("time,hour", "2024-01-05 12:30,12") == pd.Timestamp("2024-01-05 12:30")
    assert time_of("local_date,timezone", "2024-01-05,Asia/Tokyo") == pd.Timestamp("2024-01-05")
    assert time_of("time (CET)", "2024-01-05 00:00") == pd.Timestamp("2024-01-04 23:00")
    for number in (36, 43290, 6.3):
        with pytest.raises(ValueError, match="neither hours nor times such as 0630"):
            time_of("date,time", f"2024-01-05,{number}")
    with pytest.raises(ValueError, match=r"numbers such as 45296.*date \(days since 1899-12-30\)"):
        time_of("date,hour", "45296,12")
    assert time_of("date (days since 1899-12-30),hour", "45296,12") == pd.Timestamp("2024-01-05 12:00")


def test_a_date_beside_a_duration_in_parquet(tmp_path):
    pd.DataFrame({"date": pd.to_datetime(["2024-01-05"]), "time": pd.to_timedelta(["12h"])}).to_parquet(tmp_path / "a")
    assert read_observations(tmp_path / "a").time[0] == pd.Timestamp("2024-01-05 12:00")


def write_times(path, values, **attrs):
    fields = {"t": (("time", "x"), np.ones((len(values), 1)))}
    xr.Dataset(fields, {"time": ("time", values, attrs), "x": [0.0]}).to_netcdf(path)
    return path


@pytest.mark.parametrize(
    ("number", "attrs"),
    [
        (0, {"units": "hours since 2024-01-05 06:00:00 -6:00"}),
        (0, {"units": "hours since 2024-01-05 07:00:00 EST"}),
        (0, {"units": "hours since 2024-01-05 13:00 UTC+1"}),
        (6, {"units": "hours since 2024-01-05 06:00:00 0:00"}),
        (6, {"units": "Hours Since 2024-1-5 6"}),
        (17.5, {"units": "hours since 2024-01-05 +05:30"}),
        (21, {"units": "hours since 2024-01-05", "time_zone": "JST"}),
        (20240105.5, {"units": "day as %Y%m%d.%f", "calendar": "proleptic_gregorian"}),
        (202401 + 4.5 / 31, {"units": "month as %Y%m.%f"}),
    ],
)
def test_units_of_time_in_states_and_observations(tmp_path, number, attrs):
    path = write_times(tmp_path / "a.nc", [float(number)], **attrs)
    state = open_state(path)
    write(state, tmp_path / "again.nc")
    for each in (state, read_observations(path), open_state(tmp_path / "again.nc")):
        assert each.time.values[0] == np.datetime64("2024-01-05T12:00")


def test_units_of_time_in_a_models_calendar_or_in_doubt(tmp_path):
    icon = write_times(tmp_path / "a.nc", [20240230.0069444444], units="day as %Y%m%d.%f", calendar="360_day")
    assert str(open_state(icon).time.item()) == "2024-02-30 00:10:00"
    with pytest.raises(ValueError, match="time zone 'CST', which is unknown"):
        open_state(write_times(tmp_path / "b.nc", [0], units="hours since 2024-01-05 06:00 CST"))
    with pytest.raises(ValueError, match="day or the month first"):
        open_state(write_times(tmp_path / "c.nc", [0], units="days since 01/02/2024"))


@pytest.mark.parametrize(("name", "link"), [("time_bnds", {}), ("span", {"climatology": "span"})])
def test_bounds_take_the_unit_of_their_time(tmp_path, name, link):
    time = "time", [31.0], {"units": "days since 2021-01-01", **link}
    xr.Dataset({name: (("time", "nb"), [[0.0, 31]])}, {"time": time}).to_netcdf(tmp_path / "a.nc")
    assert list(open_state(tmp_path / "a.nc")[name].values[0]) == [np.datetime64("2021-01"), np.datetime64("2021-02")]


def test_tai93_in_modis(data):
    from pyhdf.SD import SD

    path = next(data.glob("hdf4/MOD04*"))
    with pytest.warns(UserWarning, match="scale factor 0"):
        first = open_state(path).Scan_Start_Time.values[0, 0]
    elapsed = (first - np.datetime64("1993")) / np.timedelta64(1, "s")
    assert elapsed == pytest.approx(SD(str(path)).select("Scan_Start_Time")[:][0, 0] - 5, abs=1e-3)


def test_tai93_in_mls(tmp_path):
    with h5py.File(tmp_path / "mls.he5", "w") as file:
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_("GROUP=SwathStructure\nEND_GROUP=SwathStructure")
        seconds = (np.datetime64("2020-01-01") - np.datetime64("1993")) / np.timedelta64(1, "s") + 10
        for name, value in {"Time": seconds, "Latitude": 1.0, "Longitude": 2.0, "O3": 3.0}.items():
            file[f"HDFEOS/SWATHS/O3/Geolocation Fields/{name}"] = [value, value]
        file["HDFEOS/SWATHS/O3/Geolocation Fields/Time"].attrs["Units"] = "s"
    assert read_observations(tmp_path / "mls.he5").time[0] == pd.Timestamp("2020-01-01")


@pytest.mark.parametrize("stale", [0, 2])
@pytest.mark.parametrize("style", ["text", "coordinate", "scalar"])
def test_a_stale_member_is_named(tmp_path, style, stale):
    for number in range(3):
        time = pd.Timestamp("2020-01-01 06:00" if number == stale else "2020-01-01 12:00")
        ds = xr.Dataset({"t": (("Time", "x"), [[1.0, 2]])})
        styles = {"text": ds.assign(Times=("Time", [time.strftime("%Y-%m-%d_%H:%M:%S").encode()]))}
        styles |= {
            "coordinate": ds.assign_coords(XTIME=("Time", [time])),
            "scalar": ds.assign_coords(time_counter=time),
        }
        styles[style].to_netcdf(tmp_path / f"member{number}.nc")
    with pytest.raises(ValueError, match=f"^[^ ]*member{stale}.nc: is valid at 2020-01-01T06"):
        open_state(tmp_path / "*.nc")


@pytest.mark.parametrize("link", [{}, {"bounds": "time_bnds"}])
def test_bounds_in_plain_days_count_from_the_origin_of_their_time(tmp_path, link):
    time = ("time", [31.0], {"units": "days since 2021-01-01"} | link)
    ds = xr.Dataset({"time_bnds": (("time", "nv"), [[0.0, 31]], {"units": "days"})}, {"time": time})
    ds.to_netcdf(tmp_path / "mean.nc")
    bounds = open_state(tmp_path / "mean.nc").time_bnds.values
    np.testing.assert_array_equal(bounds, np.array([["2021-01-01", "2021-02-01"]], "M8[ns]"))
