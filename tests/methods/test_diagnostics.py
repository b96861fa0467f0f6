import numpy as np
import pytest
import xarray as xr
from numpy import nan

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, case


@pytest.mark.filterwarnings("ignore:dropped")
def test_diagnostics_say_what_became_of_each_observation_and_point():
    ds, table = case()
    table.loc[0, "value"], table.loc[1, "value"], table.loc[2, "x"], table.loc[3, "x"] = np.nan, 50, 99, -1
    analysis = md.letkf(ds, table, radius=3, outlier=4).compute()
    found = md.diagnose(ds, analysis, table, radius=3, outlier=4, taper="box")
    rows, used = found.observations, table[4:]
    assert rows.rejected.tolist() == ["no value", "outlier", "out of reach", "no prior"] + [""] * len(used)
    for stage, state in (("prior", ds), ("posterior", analysis)):
        members = oracle.linear(state.t.values, AXES, used)
        np.testing.assert_allclose(rows[stage][4:], members.mean(1))
        np.testing.assert_allclose(rows[f"{stage}_spread"][4:], members.std(1, ddof=1))
    exact = md.diagnose(ds, analysis, used.assign(error=1e-12), radius=3).observations
    np.testing.assert_array_equal(exact["rank"], (used.value.values > oracle.linear(ds.t.values, AXES, used).T).sum(0))
    np.testing.assert_array_equal(found.count, (oracle.euclidean(AXES, used) <= 3).sum(-1))
    assert "1 outlier" in repr(found)
    assert sum(bar.get_height() for bar in found.plot().axes[3].patches) == len(used)


def test_a_calibrated_ensemble_has_a_flat_rank_histogram():
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("member", "x"), rng.normal(size=(9, 5000)))})
    table = {"x": np.arange(5000), "value": rng.normal(size=5000) + rng.normal(0, 2, 5000), "error": 2.0}
    ranks = md.diagnose(ds, ds, table, radius=0.5).observations["rank"]
    np.testing.assert_allclose(np.bincount(ranks.astype(int)), 500, rtol=0.15)
    assert ranks.equals(md.diagnose(ds, ds, table, radius=0.5, blocks={"x": 700}).observations["rank"])


def test_diagnostics_reject_what_optimal_interpolation_does():
    ds = xr.Dataset({"t": ("x", [0.0, 0.0]), "sigma": ("x", [0.1, 9.0])})
    keywords = {"radius": 3, "length_scale": 1, "background_error": "sigma", "outlier": 3, "error": 1, "variable": "t"}
    table = {"x": [0, 1], "value": [5, 5]}
    found = md.diagnose(ds, md.optimal_interpolation(ds, table, **keywords), table, **keywords)
    assert found.observations.rejected.tolist() == ["outlier", ""]


def test_diagnostics_without_members():
    ds, table = case()
    ds = ds[["t"]].mean("member")
    found = md.diagnose(ds, md.cressman(ds, table, radius=2), table.drop(columns="error"), radius=2)
    rows = found.observations
    assert (rows.value - rows.posterior).std() < rows.innovation.std()
    assert found.plot().axes[1].get_title() == "Observations that reach each point"


@pytest.mark.filterwarnings("ignore:dropped")
def test_diagnostics_take_the_keywords_of_elevation_and_the_background_error():
    ds = xr.Dataset({"t": ("x", np.zeros(3)), "sigma": ("x", [1, 0, nan]), "elevation": ("x", np.zeros(3))})
    table = {"x": [0, 0, 1, 2], "value": 1.0, "error": 1.0, "elevation": [0, nan, 0, 0]}
    keywords = {"radius": 3, "length_scale": 1, "background_error": "sigma", "elevation_scale": 100}
    with md.monitor(progress=False) as report:
        analysis = md.optimal_interpolation(ds, table, **keywords).compute()
    rejected = md.diagnose(ds, analysis, table, **keywords).observations.rejected
    assert rejected.tolist() == ["", "no elevation", "no background error", "no background error"]
    assert report.dropped == rejected[1:].value_counts().to_dict()


def test_diagnostics_of_several_passes():
    ds, table = xr.Dataset({"t": ("x", np.zeros(5))}), {"x": [0], "value": [1]}
    found = md.diagnose(ds, md.cressman(ds, table, radius=[3, 1]), table, radius=[3, 1])
    assert found.count.values.tolist() == [1, 1, 1, 1, 0]
