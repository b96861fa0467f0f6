import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.observations.columns import as_column, holds_dates

GLOBE = xr.Dataset(coords={"lat": np.arange(40.0, 45), "lon": np.arange(-5.0, 5)})


def where(table):
    result = md.cressman(GLOBE, table, radius="30 km").value.to_series().dropna()
    return result.index.tolist()


@pytest.mark.parametrize(
    ("north", "east"),
    [("lat", "lng"), ("LAT", "Long"), ("Site_Latitude", "Site_Longitude"), ("decimalLatitude", "decimalLongitude")],
)
def test_positions_are_found_in_a_frame_as_in_its_file(north, east, tmp_path):
    table = pd.DataFrame({north: [42.0], east: -3.0, "lat_error": 0.1, "lon_error": 0.1, "long_wave": 2, "value": 1.0})
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert where(table) == where(tmp_path / "rows.csv") == [(42, -3)]


def test_positions_are_found_by_what_they_declare():
    table = pd.DataFrame({"a": [42.0], "b": 3.0, "value": 1.0})
    table.attrs = {"standard_name": {"a": "latitude"}, "units": {"b": "degrees_west"}}
    assert where(table) == where({"lat_north": [42], "lon_west": 3, "value": 1}) == [(42, -3)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["start_lat", "start_lon", "end_lat", "end_lon"], "either could be the position"),
        (["site_lat", "long_wave"], "no column 'latitude'"),
        (["grid_latitude", "grid_longitude"], "no column 'latitude'"),
    ],
)
def test_positions_are_never_guessed(names, message):
    with pytest.raises(ValueError, match=message):
        where(dict.fromkeys([*names, "value"], 1.0))


@pytest.mark.parametrize(
    "text",
    ["2020-01-31", "2020-01", "2020/1/31 6:00", "31.01.2020", "20200131T06", "31 Jan 2020", "2005-08-28_12:00:00"],
)
def test_text_that_is_a_date(text):
    assert holds_dates(as_column([None, text]))


@pytest.mark.parametrize(
    "text", ["06260", "20200131", "0-20000-0-06260", "1.2.3", "2020-01-31.nc", "1234-56-78", "May"]
)
def test_text_that_is_no_date(text):
    assert not holds_dates(as_column([text]))
