"""A global analysis: one matrix from exact sums, by which every block is multiplied."""

from fractions import Fraction
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.kernels.aggregate import Aggregated, AggregateWork
from mammoth_dask.methods.filtering.sums import Sums

from .test_parameters import SIZE, biased, ensemble, etkf, priors_of, rows

FAR = {"radius": 1e4, "taper": "box"}


def own_transform(local):
    """No Kalman filter, so the rows' sums would not do for it."""
    return np.eye(SIZE) / 2 + np.tanh(np.median(local.perturbations * local.innovation[:, None], axis=0))[:, None]


def test_it_is_the_dense_kalman_filter():
    ds, table = ensemble(), rows()
    members = ds.t.values.reshape(SIZE, -1).T
    picking = np.eye(len(members))[table.y * 24 + table.x]
    covariance = np.cov(members)
    gain = covariance @ picking.T @ np.linalg.inv(picking @ covariance @ picking.T + np.diag(table.error**2))
    mean = members.mean(axis=1) + gain @ (table.value - picking @ members.mean(axis=1))

    result = md.letkf(ds, table, radius=np.inf, outputs=["count", "dfs"], blocks={"x": 7}).compute()
    new = result.t.values.reshape(SIZE, -1).T
    np.testing.assert_allclose(new.mean(axis=1), mean, atol=1e-12)
    np.testing.assert_allclose(np.cov(new), covariance - gain @ picking @ covariance, atol=1e-12)
    np.testing.assert_allclose(result.degrees_of_freedom, np.trace(picking @ gain))
    assert (result.observation_count == len(table)).all()


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        ("letkf", {"inflation": 1.3, "rtps": 0.4, "bounds": (-1, None), "k_factor": 1}),
        ("letkf", {"buddy": 1.5, "rtpp": 0.5, "update": {"a": "t", "b": "bias"}, "outputs": ["count"]}),
        ("letkf", {"max_observations": 5}),
        ("denkf", {"stride": 2, "outputs": ["dfs"]}),
        ("ensrf", {"operator": biased, "update": ["t", "bias"]}),
        ("ensemble_filter", {"transform": own_transform}),
    ],
)
def test_it_is_a_huge_radius_with_a_box_taper(method, keywords):
    ds = ensemble()
    ds["t"][:, 2, 3:9] = np.nan
    table = rows().assign(system=["a", "b", "c"] * 20)
    keywords = keywords | {"mask": {"t": ds.x != 20}, "blocks": {"x": 9}}
    analyse = getattr(md, method)
    result = analyse(ds, table, radius=np.inf, **keywords).compute()
    xr.testing.assert_allclose(result, analyse(ds, table, **FAR, **keywords).compute(), rtol=0, atol=1e-11)
    assert not result.t.equals(ds.t)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_are_the_same_for_any_blocks_and_partitions(dtype):
    ds, table = ensemble(dtype)[["t"]], rows(200)
    whole = md.letkf(ds, table, radius=np.inf, rtps=0.5).compute()
    assert whole.t.dtype == dtype
    streamed = md.letkf(ds.chunk(x=3, y=2), table, radius=np.inf, rtps=0.5, blocks={"x": 3, "y": 2})
    xr.testing.assert_identical(streamed.compute(), whole)
    turned = md.letkf(ds.transpose(..., "member"), dd.from_pandas(table[::-1], 3, sort=False), radius=np.inf, rtps=0.5)
    xr.testing.assert_identical(turned.compute().transpose("member", ...), whole)


def run_as_two_parts(work, start, stop):
    """Do a batch as the parts of a split task would."""
    pieces = []
    for first, last in pairwise([start, (start + stop) // 2 + 1, stop]):
        part = work.share(first, last)
        pieces.append(part.update(part.arrivals, part.state, 0, last - first))
    values = {name: np.concatenate([piece.values[name] for piece in pieces]) for name in pieces[0].values}
    return Aggregated(np.concatenate([piece.points for piece in pieces]), values)


def test_each_layer_has_its_own_matrix(monkeypatch):
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=3)
    ds = xr.Dataset({"t": (("member", "time", "x"), rng.normal(size=(SIZE, 3, 1000)))}, {"time": days})
    table = rows().drop(columns="y").assign(time=days[[0, 2] * 30])
    result = md.letkf(ds, table, radius=np.inf, outputs=["count"], blocks={"x": 300, "time": 2})
    assert not any("halo" in layer for layer in result.t.data.dask.layers)
    whole = result.compute()
    monkeypatch.setattr(AggregateWork, "run", run_as_two_parts)
    result = md.letkf(ds, table, radius=np.inf, outputs=["count"], blocks={"time": 3}).compute()
    xr.testing.assert_identical(result, whole)
    for day, own in table.groupby("time"):
        members = ds.t.sel(time=day).values.T
        np.testing.assert_allclose(result.t.sel(time=day).T, etkf(members, members[own.x], own), atol=1e-12)
    xr.testing.assert_identical(result.t[:, 1], ds.t[:, 1])
    assert result.observation_count[:, 0].values.tolist() == [30, 0, 30]


def test_it_has_no_pairs_to_limit():
    ds, table = ensemble(), rows()
    with dask.config.set({"mammoth.limits.pairs": 10, "mammoth.limits.halos": 1}):
        result = md.letkf(ds, table, radius=np.inf, blocks={"x": 4}).t.values
    np.testing.assert_allclose(result.T, etkf(ds.t.values.T, priors_of(ds, table), table), atol=1e-12)


def exact_shift(members, priors, values, errors):
    """The Kalman filter's increment of the mean, in fractions."""
    exact = np.vectorize(Fraction, otypes=[object])
    x, y = (each - each.sum(axis=1, keepdims=True) / SIZE for each in (exact(members), exact(priors)))
    weights = 1 / exact(errors) ** 2
    misfits = exact(values) - exact(priors).sum(axis=1) / SIZE
    system = np.column_stack([(y.T * weights) @ y + (SIZE - 1) * np.eye(SIZE, dtype=int), (y.T * weights) @ misfits])
    for pivot in range(SIZE):
        system[pivot] /= system[pivot, pivot]
        for row in set(range(SIZE)) - {pivot}:
            system[row] -= system[row, pivot] * system[pivot]
    return (x @ system[:, -1]).astype(float)


@pytest.mark.parametrize("tiny", [1e-4, 1e-9, 1e-12])
def test_very_precise_rows_do_not_drown_the_others(tiny):
    ds, table = ensemble(), rows(20)
    table.loc[:2, "error"] = tiny
    result = md.letkf(ds, table, radius=np.inf, update=["t", "bias"]).compute()
    expected = exact_shift(ds.bias.values, priors_of(ds, table), table.value, table.error)
    np.testing.assert_allclose((result.bias - ds.bias).mean("member"), expected, atol=max(1e-12, 1e-29 / tiny**2))
    np.testing.assert_allclose(priors_of(result, table)[:3].mean(axis=1), table.value[:3], atol=10 * tiny)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_sums_are_exact_at_any_scale(scale):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(9000, 5))
    seen -= seen.mean(axis=1, keepdims=True)
    missed = rng.normal(size=9000) * 10.0 ** rng.integers(-9, 9, 9000)
    errors = 10.0 ** rng.uniform(-8, 8, 9000)
    fields = {"perturbations": seen * scale, "innovation": missed * scale, "error": errors * scale}
    few = Sums.of(fields).equivalent_rows()
    parts = [
        Sums.of({name: fields[name][part] for name in fields}) for part in np.split(rng.permutation(9000), [1, 70])
    ]
    np.testing.assert_equal(Sums.joined(parts).equivalent_rows(), few)

    assert len(few["error"]) == 4
    factor = few["perturbations"] / few["error"][:, None]
    np.testing.assert_allclose(factor.T @ factor, (seen.T / errors**2) @ seen, rtol=1e-10)
    np.testing.assert_allclose(factor.T @ (few["innovation"] / few["error"]), (seen.T / errors**2) @ missed, rtol=1e-10)


def deep():
    """Levels that follow the terrain, a variable between them, one at the surface, and a sea floor."""
    rng = np.random.default_rng(0)
    ds = ensemble()[["t"]].rename(t="surface")
    ds["t"] = ("member", "level", "y", "x"), rng.normal(size=(SIZE, 4, 6, 24))
    ds["w"] = ("member", "level_stag", "y", "x"), rng.normal(size=(SIZE, 5, 6, 24))
    ds["t"][:, 3, :2] = np.nan
    depths = np.arange(4.0)[:, None, None] * rng.uniform(9, 11, (6, 24))
    return ds.assign_coords(depth=(("level", "y", "x"), depths, {"positive": "down", "units": "m"}))


@pytest.mark.parametrize("keywords", [{"max_observations": 5}, {"inflation": md.AdaptiveInflation(), "buddy": 2}])
def test_an_infinite_vertical_entry_is_a_huge_one(keywords):
    ds, table = deep(), rows().assign(depth=np.linspace(0, 17, 60), variable="t")
    keywords = keywords | {"outputs": ["count"], "blocks": {"x": 9, "level": 2}}
    result = md.letkf(ds, table, radius={"horizontal": 3.3, "depth": np.inf}, **keywords).compute()
    expected = md.letkf(ds, table, radius={"horizontal": 3.3, "depth": 1e15}, **keywords).compute()
    xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-10)


def test_an_infinite_vertical_entry_takes_one_solve_for_a_column():
    ds, table = deep(), rows().assign(depth=5, variable="t")
    plan = md.plan(ds, observations=table, radius={"horizontal": 3, "depth": np.inf}, method=md.letkf)
    assert plan.pairs == md.plan(ds[["surface"]], observations=rows(), radius=3, method=md.letkf).pairs
