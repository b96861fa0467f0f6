"""For seeded methods and keywords: the tools agree with the analysis on every row, and blocks change no bit."""

from collections import Counter
from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import etkf

pytestmark = pytest.mark.filterwarnings("ignore:dropped")

HOURS = pd.date_range("2024-01-01", periods=3, freq="h")


def ensemble(rng, members=6):
    fields = {name: (("member", "y", "x"), rng.normal(10, 1, (members, 8, 13))) for name in ("t", "q")}
    ds = xr.Dataset(fields, {"y": np.arange(8.0), "x": np.arange(13.0)})
    ds.t[:, :2, :2] = np.nan
    return ds.assign_coords(elevation=(("y", "x"), rng.uniform(0, 200, (8, 13))))


def observations(rng, count=60):
    """A table with a row or two for each reason, and an index that is not the rows' numbers."""
    table = pd.DataFrame({"y": rng.uniform(0, 7, count), "x": rng.uniform(0, 12, count)})
    table["variable"] = rng.choice(["t", "q"], count)
    table["system"] = rng.choice(["ships", "buoys"], count)
    table["value"] = rng.normal(10, 1, count)
    table["error"] = rng.uniform(0.5, 1, count)
    table["elevation"] = rng.uniform(0, 200, count)
    table["monitored"] = rng.random(count) < 0.1
    table.loc[0, "value"] = np.nan
    table.loc[1, "value"] = -999
    table.loc[2:3, "value"] = 19
    table.loc[4, "x"] = np.nan
    table.loc[5, "x"] = 40
    table.loc[6, "x"] = -0.5
    table.loc[7, ["y", "x", "variable"]] = 0.5, 0.5, "t"
    table.loc[8, "error"] = np.nan
    table.loc[9, "elevation"] = np.nan
    return table.sample(frac=1, random_state=0).set_axis(rng.permutation(count) + 100)


def slow_taper(transitions, state):
    return (1 - transitions.scaled_distance) * (1 + 0 * state.x)


SHARED = {
    "lapse_rate": -0.0065,
    "operator": {"q": lambda state: (state.t + state.q) / 2},
    "bounds": {"t": (9, 11)},
    "max_observations": 4,
    "outputs": ["count"],
    "sample": "nearest",
    "periodic": {"x": 13},
    "mask": xr.DataArray(np.arange(13) != 6, dims="x"),
}
CHECKS = {"outlier": 3, "buddy": 3}
FILTERS = SHARED | CHECKS
FILTERS |= {
    "inflation": 1.2,
    "rtps": 0.5,
    "rtpp": 0.3,
    "taper": slow_taper,
    "update": {"q": "q", "ships": ["t", "q"]},
    "static": ensemble(np.random.default_rng(99), members=4).drop_vars("elevation"),
    "stride": 2,
}
METHODS = {
    "letkf": (md.letkf, {}, FILTERS),
    "ensrf": (md.ensrf, {}, FILTERS),
    "own": (md.ensemble_filter, {"transform": etkf}, FILTERS),
    "adaptive": (md.letkf, {"inflation": md.AdaptiveInflation()}, SHARED | CHECKS | {"update": FILTERS["update"]}),
    "oi": (md.optimal_interpolation, {"length_scale": 1.5, "background_error": 1}, SHARED | CHECKS),
    "cressman": (md.cressman, {}, SHARED),
    "barnes": (md.barnes, {"length_scale": [2, 1], "radius": [3, 2]}, SHARED),
}


def drawn(name, seed):
    """Return a method, a state, a table, and some of its keywords, such that all seeds together try most pairs."""
    rng = np.random.default_rng(seed)
    method, needed, optional = METHODS[name]
    keywords = {"radius": 3, **needed} | {key: value for key, value in optional.items() if rng.random() < 0.5}
    ds = ensemble(rng)
    if name in ("oi", "cressman", "barnes") and seed % 2:
        ds = ds.mean("member")
    return method, ds, observations(rng), keywords


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", METHODS)
def test_the_tools_agree_with_the_analysis_on_every_row(name, seed):
    method, ds, table, keywords = drawn(name, seed)
    with md.monitor(progress=False) as report:
        analysis = method(ds, table, **keywords).compute()

    tables = [
        md.observe(ds, table, method=method, **keywords),
        md.diagnose(ds, analysis, table, method=method, **keywords).observations,
    ]
    if name != "cressman" or "member" not in ds.dims:  # of an ensemble, the tools would suppose a filter
        tables.append(md.observe(ds, table, **keywords))
    if name not in ("ensrf", "barnes"):
        tables.append(md.cross_validate(method, ds, table, **keywords))

    verdicts = tables[0].rejected
    for each in tables:
        assert each.index.equals(table.index)
        assert each.rejected.equals(verdicts)
    counts = Counter(verdicts)
    assert (report.used, report.dropped) == (counts.pop(""), counts)
    assert {"no value", "gross error" if "outlier" not in keywords else "outlier", "monitored"} <= counts.keys()

    planned = md.plan(ds, observations=table, method=method, **keywords)
    assert planned.dropped.items() <= counts.items()

    if name != "ensrf":  # there, a row that reaches no point still acts on the others
        unchecked = {key: value for key, value in keywords.items() if key not in CHECKS} | {"outlier": np.inf}
        kept = table[verdicts == ""]
        expected = method(ds, kept, **unchecked).compute()
        xr.testing.assert_equal(analysis[["t", "q"]], expected[["t", "q"]])


@pytest.mark.parametrize("seed", range(4, 9))
@pytest.mark.parametrize("name", METHODS)
def test_any_keywords_give_the_same_bits_for_any_blocks_and_chunks(name, seed):
    method, ds, table, keywords = drawn(name, seed)
    rng = np.random.default_rng(seed)
    if seed % 2 and name != "barnes":
        ds = xr.concat([ds + hour / 10 for hour in range(3)], pd.Index(HOURS, name="time"), coords="minimal")
        table["time"] = HOURS[0] + pd.to_timedelta(rng.integers(0, 120, len(table)), "min")
        keywords["at"] = HOURS[:2]

    whole = method(ds, table, **keywords).compute()
    blocks = {"y": int(rng.integers(3, 8)), "x": int(rng.integers(3, 9))}
    xr.testing.assert_identical(method(ds, table, blocks=blocks, **keywords).compute(), whole)
    chunks = {dim: int(rng.integers(size // 2, size)) for dim, size in ds.sizes.items()}
    xr.testing.assert_identical(method(ds.chunk(chunks), table, **keywords).compute(), whole)


def test_those_seeds_try_nearly_every_pair_of_a_filters_keywords():
    tried = {pair for seed in range(9) for pair in combinations(drawn("letkf", seed)[3], 2)}
    pairs = set(combinations(FILTERS, 2))
    assert len(pairs & tried) > 0.85 * len(pairs)


@pytest.mark.parametrize(("name", "seed"), [("letkf", 0), ("letkf", 3), ("oi", 1), ("cressman", 2)])
def test_the_tools_give_a_lazy_table_the_same_rows(name, seed):
    method, ds, table, keywords = drawn(name, seed)
    lazy = dd.from_pandas(table, 3, sort=False)
    analysis = method(ds, table, **keywords).compute()
    eager = md.diagnose(ds, analysis, table, method=method, **keywords)
    found = md.diagnose(ds, analysis, lazy, method=method, **keywords)

    assert isinstance(found.observations, dd.DataFrame)
    pd.testing.assert_frame_equal(found.observations.compute(), eager.observations, check_dtype=False)
    xr.testing.assert_equal(found.count, eager.count)
    assert repr(found) == repr(eager)
    pd.testing.assert_frame_equal(md.statistics([found]).table("system"), md.statistics([eager]).table("system"))
    estimated = md.cross_validate(method, ds, lazy, **keywords).compute()
    pd.testing.assert_frame_equal(estimated, md.cross_validate(method, ds, table, **keywords), check_dtype=False)


def test_a_row_is_used_if_any_pass_reaches_a_point_with_it():
    ds = xr.Dataset({"t": ("x", np.zeros(5))})
    table = {"x": [1.0, 2.5], "value": [1.0, 1.0]}
    with md.monitor(progress=False) as report:
        analysis = md.cressman(ds, table, radius=[0.2, 1]).compute()
    assert analysis.t[3] > 0
    assert (report.used, report.dropped) == (2, {})
    assert md.observe(ds, table, radius=[0.2, 1]).rejected.tolist() == ["", ""]
