import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mammoth_dask.io import open_state, read_observations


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
        ("time (UTC)", "2024-01-05 12:00"),
        ("time (GMT)", "2024-01-05 12:00"),
        ("time (YYYY-MM-DD HH:MM)", "2024-01-05 12:00"),
    ],
)
def test_zones(time_of, heading, cell):
    assert time_of(heading, cell) == pd.Timestamp("2024-01-05 12:00")


@pytest.mark.parametrize(
    ("heading", "zone"), [("time", " CST"), ("time", " XYZ"), ("time (IST)", ""), ("time (local)", "")]
)
def test_an_unknown_zone_is_refused(time_of, heading, zone):
    with pytest.raises(ValueError, match="time zone .* is unknown"):
        time_of(heading, "2024-01-05 07:00" + zone)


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
