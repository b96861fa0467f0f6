import pandas as pd

from mammoth_dask.io import read_observations


def test_parquet(tmp_path):
    time = pd.to_datetime(["2020-01-01 01:00+01:00"])
    table = pd.DataFrame({"id": ["a"], "Lat": [1.0], "lon": [2.0], "time": time, "t": [3.0]}).set_index("id")
    table.attrs["units"] = {"t": "degC"}
    table.to_parquet(tmp_path / "obs")
    back = read_observations(tmp_path / "obs")
    row = {"id": "a", "latitude": 1, "longitude": 2, "time": pd.Timestamp("2020"), "t": 3, "t_units": "degC"}
    assert back.iloc[0].to_dict() == row
    assert back.attrs["units"]["t"] == "degC"


def test_headings_that_differ_only_in_their_unit_stay_apart(tmp_path):
    pd.DataFrame({"x [m]": [1.0], "t [K]": [274.15], "t [degC]": [1.0]}).to_parquet(tmp_path / "obs")
    assert read_observations(tmp_path / "obs").attrs["units"] == {"x": "m", "t [K]": "K", "t [degC]": "degC"}
