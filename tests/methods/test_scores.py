import shutil
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import mammoth_dask as md


def case(members=9, size=60, spread=1.0, seed=0):
    """The truth and the members are drawn alike, if `spread` is 1."""
    rng = np.random.default_rng(seed)
    ds = xr.Dataset({"t": (("member", "x"), 280 + spread * rng.normal(size=(members, size)))})
    values = 280 + rng.normal(size=size) + rng.normal(0, 0.5, size)
    table = pd.DataFrame({"x": np.arange(size), "value": values, "error": 0.5, "variable": "t"})
    return ds, table.assign(system=np.where(table.x % 2, "ship", "buoy"))


def by_pairs(members, values):
    return abs(members - values).mean(axis=0) - abs(members - members[:, None]).mean(axis=(0, 1)) / 2


def test_the_crps_is_that_of_all_pairs_for_eager_and_lazy_tables():
    ds, table = case()
    table.loc[3, "x"] = 500
    analysis = md.letkf(ds, table, radius=3).compute()
    found = md.diagnose(ds, analysis, table, radius=3)
    rows = found.observations
    for column, state in (("crps", ds), ("posterior_crps", analysis)):
        expected = by_pairs(state.t.values, table.value.values)
        expected[3] = np.nan
        np.testing.assert_allclose(rows[column], expected, rtol=1e-12)
    assert f"CRPS {rows.crps.mean():.4g}" in repr(found)

    lazy = md.diagnose(ds, analysis, dd.from_pandas(table, npartitions=3), radius=3)
    columns = ["crps", "posterior_crps", "members", "rank"]
    pd.testing.assert_frame_equal(lazy.observations[columns].compute(), rows[columns], check_exact=True)
    assert md.statistics([lazy]).rank_histogram().equals(md.statistics([found]).rank_histogram())


def test_the_crps_of_a_large_ensemble_is_the_gaussians_and_of_one_state_its_misfit():
    ds = xr.Dataset({"t": (("member", "x"), norm.ppf((np.arange(2000)[:, None] + 0.5) / 2000))})
    values = np.array([-2, 0, 0.7])
    table = {"x": [0, 0, 0], "value": values, "error": [1, 1, 1]}
    expected = values * (2 * norm.cdf(values) - 1) + 2 * norm.pdf(values) - np.pi**-0.5
    np.testing.assert_allclose(md.diagnose(ds, ds, table, radius=1).observations.crps, expected, atol=1e-4)

    one = ds.mean("member")
    found = md.diagnose(one, one + 1, table, radius=1)
    np.testing.assert_allclose(found.observations.posterior_crps, abs(values - 1))
    with pytest.raises(ValueError, match="must have members"):
        md.statistics([found]).rank_histogram()


def diagnosed(**keywords):
    ds, table = case(**keywords)
    return md.diagnose(ds, ds, table, radius=0.5, outlier=4).observations


def test_ranks_over_cycles_are_flat_if_calibrated_and_count_empty_ends():
    tables = [diagnosed(size=2000, seed=seed) for seed in range(2)]
    statistics = md.statistics(tables)
    used = pd.concat(tables).query("rejected == ''")
    counts = statistics.rank_histogram().loc["t"]
    assert counts.tolist() == np.bincount(used["rank"].astype(int)).tolist()
    np.testing.assert_allclose(counts, 400, rtol=0.15)
    assert statistics.rank_histogram(["system", "cycle", "level"]).shape == (4, 10)
    np.testing.assert_allclose(statistics.table("system").crps, used.groupby("system").crps.mean())

    wide = md.statistics([diagnosed(members=30, spread=50)]).rank_histogram().loc["t"]
    assert len(wide) == 31 and wide[30] == 0 and wide.sum() == 60
    panels = statistics.plot_ranks("system").axes
    assert [ax.get_title() for ax in panels] == ["system buoy", "system ship"]
    assert sum(bar.get_height() for ax in panels for bar in ax.patches) == len(used)


def test_ranks_in_ensembles_of_two_sizes_are_kept_apart():
    statistics = md.statistics([diagnosed(members=4), diagnosed(members=6)])
    with pytest.raises(ValueError, match=r"\[4, 6\] members.*by=\['variable', 'members'\]"):
        statistics.rank_histogram()
    assert [len(ax.patches) for ax in statistics.plot_ranks(["variable", "members"]).axes] == [5, 7]
    with pytest.raises(ValueError, match="must name some of"):
        statistics.rank_histogram("station")


def test_tables_without_the_scores_open_alone_and_among_new_ones(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "cycling/release-0.1.0.zip", tmp_path)
    folder = tmp_path / "cycle"
    old = md.statistics(folder / "tables")
    assert old.table("cycle").crps.isna().all() and "crps" in repr(old)
    with pytest.raises(ValueError, match=r"version 0\.1\.0"):
        old.rank_histogram()

    def forecast(ds):
        return ds.assign(t=ds.t.copy(data=ds.t.data + 0.5)).assign_coords(time=ds.time + np.timedelta64(6, "h"))

    (folder / "obs3.csv").write_text((folder / "obs2.csv").read_text().replace(" 12:00", " 18:00"))
    analysis = partial(md.letkf, radius="300 km", value="t", error=0.5)
    first = md.open_state(folder / "mem*.nc")
    sets = sorted(folder.glob("obs*"))
    list(md.cycle(first, sets, analysis, forecast, folder / "run.zarr", diagnostics=folder / "tables"))

    mixed = md.statistics(folder / "tables")
    new = pd.read_csv(folder / "tables/cycle-000002.csv")
    assert mixed.table("cycle").posterior_crps.notna().tolist() == [False, False, True]
    assert mixed.table("variable").crps.item() == pytest.approx(new.crps.mean())
    assert mixed.rank_histogram("cycle").sum(axis=1).to_dict() == {2: 2}
