import numpy as np
import pandas as pd
import pytest

import mammoth_dask as md
from mammoth_dask.io import read_observations
from mammoth_dask.io.tables import parquet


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


def rows(first, count):
    values = np.arange(first, first + count)
    return pd.DataFrame({"lat": values / 10, "t [K]": 280.0 + values, "time": "2020-01-02T03:00Z", "id": "01001"})


def test_a_folder_is_a_lazy_table_of_its_files_in_natural_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PARTITION_ROWS", 4)
    parts = {"part2.parquet": rows(0, 9), "part3.parquet": rows(9, 0), "part10": rows(9, 3)}
    for name, part in parts.items():
        part.rename_axis("row").to_parquet(tmp_path / name, row_group_size=2)
    (tmp_path / "_SUCCESS").touch()
    table = md.read_observations(tmp_path)
    assert table.map_partitions(len).compute().tolist() == [4, 4, 1, 3]
    expected = pd.concat([md.read_observations(tmp_path / name) for name in ("part2.parquet", "part10")])
    pd.testing.assert_frame_equal(table.compute(), expected.reset_index(drop=True))
    assert table.dtypes.astype(str).equals(expected.dtypes.astype(str))
    assert table.partitions[1].compute().attrs == expected.attrs


def test_the_names_of_subfolders_are_columns(tmp_path):
    rows(0, 4).assign(level=[850, 850, 1000, 1000]).to_parquet(tmp_path, partition_cols=["level", "id"])
    table = md.read_observations(tmp_path).compute()
    assert table[["level", "id", "t"]].to_numpy().tolist() == [[850 + n // 2 * 150, "01001", 280 + n] for n in range(4)]


def test_files_that_do_not_belong_in_a_folder_are_named(tmp_path):
    rows(0, 2).to_parquet(tmp_path / "a.parquet")
    rows(2, 2).drop(columns="id").to_parquet(tmp_path / "b.parquet")
    rows(4, 2).to_csv(tmp_path / "c.csv")
    with pytest.raises(ValueError, match=r"c\.csv is not Parquet"):
        md.read_observations(tmp_path)
    (tmp_path / "c.csv").rename(tmp_path / "README.txt")
    table = md.read_observations(tmp_path)
    with pytest.raises(ValueError, match=r"b.parquet: differs .* \['id'\]"):
        table.compute()
    rows(0, 3).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"a.parquet: has changed"):
        table.partitions[0].compute()
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").touch()
    with pytest.raises(ValueError, match="deleted rows"):
        md.read_observations(tmp_path)
