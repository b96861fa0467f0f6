"""The GETKF against its peers, against brute force, and in the limits where it is another filter."""

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from threadpoolctl import threadpool_limits

import mammoth_dask as md
from mammoth_dask.methods.filtering.getkf.modes import leading_modes
from mammoth_dask.methods.filtering.tapers import gaspari_cohn
from tests import oracle

RADIUS = {"horizontal": 3.0, "level": 4.0}


def correlation(positions, radius):
    return oracle.gaspari_cohn(np.minimum(abs(positions - positions[:, None]) / radius, 1))


def modes_of(positions, radius, share=0.95):
    values, vectors = np.linalg.eigh(correlation(positions, radius))
    count = min(np.searchsorted(np.cumsum(values[::-1]) / values.sum(), share) + 1, len(values))
    kept = values[::-1][:count]
    modes = vectors[:, ::-1][:, :count] * np.sqrt(kept * values.sum() / kept.sum())
    return modes * np.sign([mode[abs(mode) > 0.6 * abs(mode).max()][0] for mode in modes.T])


def case(count=30, members=6, seed=0):
    """A state with a variable staggered across, one staggered upwards, and one at the surface."""
    rng = np.random.default_rng(seed)
    axes = {"level": np.array([0.0, 1, 2.5, 3, 5, 6]), "y": np.arange(4.0), "x": np.arange(5.0)}
    axes |= {"x_stag": np.arange(6) - 0.5, "level_stag": np.array([-0.5, 0.5, 1.75, 2.75, 4, 5.5, 6.5])}
    dims = {"t": ("level", "y", "x"), "u": ("level", "y", "x_stag"), "w": ("level_stag", "y", "x"), "ps": ("y", "x")}
    ds = xr.Dataset(coords=axes)
    for name, own in dims.items():
        ds[name] = ("member", *own), rng.normal(10, 1, (members, *(len(axes[dim]) for dim in own)))
    ds["t"] += 0.3 * ds.level
    ds.level.attrs["positive"] = ds.level_stag.attrs["positive"] = "up"
    table = pd.DataFrame({dim: rng.uniform(0, axes[dim][-1], count) for dim in dims["t"]})
    table = table.assign(value=rng.normal(10, 1, count), error=rng.uniform(0.5, 1, count))
    table["variable"] = rng.choice(list(dims), count)
    table.loc[table.variable == "ps", "level"] = np.nan
    return ds, table


def modes_by_name(ds, share=0.95):
    """Return the modes of the state of `case`, at each variable's own levels."""
    positions = np.union1d(ds.level, ds.level_stag)
    modes = xr.DataArray(modes_of(positions, RADIUS["level"], share), {"at": positions}, ("at", "mode"))
    on_levels = modes.sel(at=ds.level).drop_vars("at")
    staggered = modes.sel(at=ds.level_stag).drop_vars("at")
    return {"t": on_levels, "u": on_levels, "w": staggered, "ps": on_levels.isel(level=0, drop=True)}


def priors_of(ds, table, radius=RADIUS, **keywords):
    seen = md.observe(ds, table, radius=radius, outlier=np.inf, **keywords)
    return seen.filter(regex=r"prior_\d").to_numpy()


def centred(values):
    return values - values.mean(axis=-1, keepdims=True)


class Brute:
    """The GETKF with its modulated ensemble in memory. The LETKF's own sampling gives that one's priors."""

    def __init__(self, ds, table, modes, inflation=1.0, **observing):
        self.ds = ds
        self.table = table
        self.factor = np.sqrt(inflation)
        mean = ds.mean("member", keep_attrs=True)
        self.z = xr.Dataset({name: (ds[name] - mean[name]) * own for name, own in modes.items()})
        priors = priors_of(ds, table, **observing)
        self.prior = priors.mean(axis=1)
        self.y = centred(priors)
        by_mode = []
        for mode in range(self.z.sizes["mode"]):
            new = {name: (mean[name] + self.z[name].isel(mode=mode)).transpose(*ds[name].dims) for name in modes}
            modulated = ds.assign({name: ds[name].copy(data=values.values) for name, values in new.items()})
            by_mode.append(centred(priors_of(modulated, table, **observing)))
        self.modulated = np.concatenate(by_mode, axis=1)
        self.is_used = np.isfinite(self.modulated).all(axis=1) & np.isfinite(self.prior)
        self.errors = table.error.values

    def weights(self, y, x, acting=True):
        """Return the matrix of one place, or None if no row reaches it, and its degrees of freedom."""
        scaled = np.hypot(self.table.y.values - y, self.table.x.values - x) / RADIUS["horizontal"]
        rows = np.flatnonzero((scaled <= 1) & self.is_used & acting)
        if not len(rows):
            return None, 0.0
        roots = np.sqrt(gaspari_cohn(scaled[rows]) / (self.y.shape[1] - 1)) / self.errors[rows]
        s = self.factor * self.modulated[rows] * roots[:, None]
        left, singular, right = np.linalg.svd(s, full_matrices=False)
        gamma = singular[:, None] ** 2
        shift = left.T @ (roots * (self.table.value.values - self.prior)[rows])
        seen = left.T @ (self.factor * self.y[rows] * roots[:, None])
        solved = shift[:, None] / (1 + gamma) - seen / (1 + gamma + np.sqrt(1 + gamma))
        return right.T @ (singular[:, None] * solved), (gamma / (1 + gamma)).sum()

    def analysis(self, name, acting=True):
        old = self.ds[name]
        across = "x_stag" if "x_stag" in old.dims else "x"
        members = old.transpose("y", across, ..., "member")
        z = self.z[name].transpose("y", across, ..., "mode", "member").values
        new = members.values.copy()
        for j, i in np.ndindex(new.shape[:2]):
            weights, _ = self.weights(old.y.values[j], old[across].values[i], acting)
            if weights is not None:
                increments = self.factor * z[j, i].reshape(*z.shape[2:-2], -1) @ weights
                new[j, i] += (self.factor - 1) * centred(new[j, i]) + increments
        return members.copy(data=new).transpose(*old.dims)

    def check(self, found, atol=1e-10):
        for name in self.z:
            np.testing.assert_allclose(found[name], self.analysis(name), rtol=0, atol=atol, err_msg=name)


def column_case(x, h, values, errors):
    """One column whose members are the columns of `x`, and an instrument for each row of `h`."""
    ds = xr.Dataset({"t": (("level", "member", "x"), x[:, :, None])})
    table = {"x": np.zeros(len(h)), "channel": np.arange(len(h)), "value": values, "error": errors}
    return ds, table, md.Operator(lambda state, obs: state.t @ h[obs.channel], column=True)


@pytest.mark.parametrize(("peer", "tolerance"), [("whitaker", 1e-9), ("jedi", 1e-5)])
def test_a_column_equals_that_of_a_peer(data, peer, tolerance):
    data = np.load(data / "filters" / "getkf.npz")
    ds, table, operator = column_case(data["x"], data["h"], data["d"], np.sqrt(data["r"]))
    found = md.getkf(ds, table, radius={"horizontal": 1, "level": 12}, operator=operator).t.values[..., 0]
    np.testing.assert_allclose(found.mean(axis=1), data[f"{peer}_shift"], rtol=0, atol=tolerance)
    np.testing.assert_allclose(centred(found), data[f"{peer}_x"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("count", [5, 70])
def test_with_all_modes_the_mean_is_that_of_the_schur_product(count):
    rng = np.random.default_rng(1)
    x = rng.normal(280, 1, (12, 5))
    h = rng.dirichlet(np.ones(12), count)
    values = rng.normal(280, 1, count)
    ds, table, operator = column_case(x, h, values, np.full(count, 0.3))
    found = md.getkf(ds, table, radius={"horizontal": 1, "level": 5}, operator=operator, modes=1)

    covariance = np.cov(x) * correlation(np.arange(12.0), 5)
    gain = covariance @ h.T @ np.linalg.inv(h @ covariance @ h.T + 0.09 * np.eye(count))
    expected = x.mean(axis=1) + gain @ (values - h @ x.mean(axis=1))
    np.testing.assert_allclose(found.t.mean("member")[:, 0], expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("count", "scale"), [(3, 1), (30, 1), (90, 1), (12, 1e-5), (90, 1e-5)])
def test_it_equals_brute_force_with_few_many_and_precise_rows(count, scale):
    ds, table = case(count)
    table["error"] *= scale
    found = md.getkf(ds, table, radius=RADIUS, inflation=1.1, outputs=["dfs"]).compute()
    brute = Brute(ds, table, modes_by_name(ds), inflation=1.1)
    brute.check(found, atol=1e-10 if scale == 1 else 1e-8)
    freedom = [[brute.weights(y, x)[1] for x in ds.x.values] for y in ds.y.values]
    np.testing.assert_allclose(found.degrees_of_freedom, freedom, atol=1e-9)


SETTINGS = [
    {"inflation": 1.2, "rtps": 0.5, "rtpp": 0.3, "bounds": {"t": (9, 12)}, "k_factor": 1},
    {"stride": 2, "inflation": 1.1, "taper": "box"},
    {"max_observations": 4, "update": {"t": ["t", "ps"]}},
    {"inflation": md.AdaptiveInflation(), "k_factor": 1},
    {"static": case(members=4, seed=5)[0], "taper": lambda transitions, state: 1 - transitions.scaled_distance},
    {"buddy": 1.5},
]


@pytest.mark.filterwarnings("ignore:.*dropped")
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: ",".join(settings))
def test_with_no_vertical_limit_it_is_the_letkf(settings):
    ds, table = case()
    keywords = {"radius": RADIUS | {"level": np.inf}, **settings}
    xr.testing.assert_allclose(md.getkf(ds, table, **keywords), md.letkf(ds, table, **keywords), rtol=0, atol=1e-10)


@pytest.mark.filterwarnings("ignore:.*dropped")
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: ",".join(settings))
def test_blocks_change_no_bit(settings):
    ds, table = case(count=60)
    keywords = {"radius": RADIUS, "outputs": ["dfs", "count"], **settings}
    whole = md.getkf(ds, table, **keywords).compute()
    in_blocks = md.getkf(ds.chunk(level=4), table, blocks={"x": 2, "y": 3, "level": 2}, **keywords)
    xr.testing.assert_identical(in_blocks.compute(), whole)


def test_a_lazy_table_and_the_order_of_dimensions_change_no_bit():
    ds, table = case()
    ds = ds.astype(np.float32)
    whole = md.getkf(ds, table, radius=RADIUS).compute()
    assert whole.t.dtype == np.float32
    xr.testing.assert_identical(md.getkf(ds, dd.from_pandas(table, npartitions=3), radius=RADIUS).compute(), whole)
    turned = md.getkf(ds.transpose("x", "x_stag", "member", "y", ...).copy(), table, radius=RADIUS)
    xr.testing.assert_allclose(turned.transpose("member", "level", "level_stag", "y", ...), whole, rtol=1e-6)


def at_a_point(state):
    return state.t * state.u / 10


def of_a_column(state):
    return np.sqrt((state.t**2).sum(axis=-1) / 6) + state.ps - state.w[..., 3]


@pytest.mark.parametrize(
    "operator",
    [
        at_a_point,
        md.Operator(of_a_column, column=True),
        md.Operator(md.batched(of_a_column), column=True, footprint=1.5),
        md.Operator(md.batched(at_a_point), footprint=1.5),
        pytest.param(md.Operator(numba.njit(of_a_column), column=True), marks=pytest.mark.slow),
    ],
)
def test_operators_see_the_mean_plus_each_modulated_perturbation(operator):
    ds, table = case()
    table = table.dropna().drop(columns="variable")
    found = md.getkf(ds, table, radius=RADIUS, operator=operator, blocks={"x": 3}).compute()
    Brute(ds, table, modes_by_name(ds), operator=operator).check(found)


def test_a_column_needs_no_vertical_position_and_ignores_one():
    ds, table = case()
    table = table.dropna().drop(columns="variable")
    keywords = {"radius": RADIUS, "operator": md.Operator(of_a_column, column=True)}
    without = md.getkf(ds, table.drop(columns="level"), **keywords).compute()
    xr.testing.assert_identical(md.getkf(ds, table, **keywords).compute(), without)


def test_a_row_is_dropped_if_a_modulated_member_has_no_prior():
    members = np.array([1.0, 1.0, 1.0, 9.0])[:, None, None] * np.ones((5, 1))
    ds = xr.Dataset({"q": (("member", "level", "x"), members)})
    table = pd.DataFrame({"x": 0, "level": np.arange(5), "value": 1.0, "error": 1.0})
    keywords = {"radius": {"horizontal": 1, "level": 3}, "operator": lambda state: np.log(state.q), "modes": 0.9}
    reasons = md.observe(ds, table, **keywords).rejected
    assert set(reasons) == {"", "no prior"}
    with pytest.warns(UserWarning, match="3 no prior"):
        found = md.getkf(ds, table, **keywords).compute()
    xr.testing.assert_identical(found, md.getkf(ds, table[reasons == ""], **keywords).compute())
    assert np.isfinite(found.q).all()


def terrain_case(by_member):
    ds, table = case()
    rng = np.random.default_rng(2)
    ds = ds[["t", "u", "ps"]].drop_vars("level")
    surface = xr.DataArray(rng.uniform(950, 1000, (4, 5)), dims=("y", "x"))
    if by_member:
        surface = surface + 10 * (ds.ps - 10)
    sigma = xr.DataArray([0.2, 0.3, 0.5, 0.7, 0.9, 1], dims="level")
    ds["pressure"] = (sigma * surface).assign_attrs(units="hPa")
    table = table[table.variable != "w"]
    return ds, table.assign(pressure=250 + 100 * table.level).drop(columns="level")


def test_terrain_following_levels_are_localised_on_their_mean():
    ds, table = terrain_case(by_member=False)
    radius = {"horizontal": 3.0, "pressure": "1.2 scale heights"}
    modes = xr.DataArray(modes_of(np.log(ds.pressure.mean(["y", "x"]).values), 1.2), dims=("level", "mode"))
    found = md.getkf(ds, table, radius=radius, blocks={"x": 2}).compute()
    Brute(ds, table, {"t": modes, "u": modes, "ps": modes[-1]}, radius=radius).check(found)


def test_with_each_member_on_its_own_levels_no_vertical_limit_is_still_the_letkf():
    ds, table = terrain_case(by_member=True)
    radius = {"horizontal": 3.0, "pressure": np.inf}
    xr.testing.assert_allclose(md.getkf(ds, table, radius=radius), md.letkf(ds, table, radius=radius), atol=1e-10)


def test_the_chunks_of_the_members_own_levels_change_no_bit():
    ds, table = terrain_case(by_member=True)
    radius = {"horizontal": 3.0, "pressure": "1 log"}
    in_chunks = md.getkf(ds.chunk(member=2, x=2), table, radius=radius)
    xr.testing.assert_identical(in_chunks.compute(), md.getkf(ds, table, radius=radius).compute())


def test_the_variance_from_the_members_own_levels_counts_once():
    """Here the members differ at the row only because their levels do."""
    shifts = np.array([-0.3, -0.1, 0.1, 0.3])[:, None, None]
    heights = np.arange(8.0)[:, None] + shifts
    dims = ("member", "level", "x")
    ds = xr.Dataset({"t": (dims, np.broadcast_to(np.arange(8.0)[:, None], heights.shape)), "height": (dims, heights)})
    table = {"x": [0], "height": [4.0], "variable": "t", "value": [4.1], "error": 0.2}
    found = md.getkf(ds, table, radius={"horizontal": 1, "height": 6}, modes=1, outputs=["dfs"])
    variance = shifts.var(ddof=1)
    assert found.degrees_of_freedom.values.item() == pytest.approx(variance / (variance + 0.04), rel=0.05)


def test_levels_may_form_a_ring():
    ds, table = case()
    ds = ds[["t"]].assign_coords(level=np.arange(6.0))
    table = table[table.variable == "t"]
    keywords = {"radius": RADIUS | {"level": 3}, "periodic": {"level": 6}}
    turned = md.getkf(ds.roll(level=2), table.assign(level=table.level + 2), **keywords)
    np.testing.assert_allclose(turned.t, md.getkf(ds, table, **keywords).t.roll(level=2), atol=1e-10)


def test_a_row_cannot_have_its_own_vertical_radius():
    ds, table = case()
    with pytest.raises(ValueError, match="alike for all rows"):
        md.getkf(ds, table.assign(radius_level=2.0), radius=RADIUS)
    with pytest.raises(ValueError, match="alike for all rows"):
        md.getkf(ds, table.assign(radius=2.0), radius={"level": 4, "y": 3, "x": 3})


def test_land_stays_and_the_sea_floor_is_not_sampled():
    ds, table = case()
    ds.t[:, 3:, 1:3, 1:4] = np.nan
    found = md.getkf(ds, table, radius=RADIUS).compute()
    Brute(ds, table, modes_by_name(ds)).check(found)
    masked = md.getkf(
        ds.fillna(0), table, radius=RADIUS, mask={"t": ds.t[0].notnull(), "u": None, "w": None, "ps": None}
    )
    xr.testing.assert_identical(masked.compute(), found.fillna(0))


@pytest.mark.parametrize("filler", [0, -999, 1e20])
def test_a_filler_in_the_depths_of_land_moves_no_level(filler):
    rng = np.random.default_rng(0)
    depths = np.array([5.0, 15, 30, 60, 100, 200, 400])[:, None] * rng.uniform(0.9, 1.1, 8)
    is_wet = np.arange(7)[:, None] < [0, 0, 4, 4, 6, 6, 7, 7]
    ds = xr.Dataset({"t": (("member", "k", "x"), np.where(is_wet, rng.normal(size=(8, 7, 8)), np.nan))})
    table = {"x": [6, 7, 3], "depth": [300, 20, 20], "value": [1, 2, 1], "error": 0.5}

    def analysis(on_land):
        filled = ds.assign_coords(depth=(("k", "x"), np.where(is_wet, depths, on_land), {"positive": "down"}))
        return md.getkf(filled, table, radius={"horizontal": 3, "depth": 150}).t.values

    np.testing.assert_array_equal(analysis(filler), analysis(np.nan))


def test_each_system_updates_only_its_own_variables():
    ds, table = case()
    found = md.getkf(ds, table, radius=RADIUS, update={"u": ["u"]})
    brute = Brute(ds, table, modes_by_name(ds))
    np.testing.assert_allclose(found.u, brute.analysis("u"), atol=1e-10)
    np.testing.assert_allclose(found.t, brute.analysis("t", acting=table.variable.values != "u"), atol=1e-10)


def test_a_trajectory_is_updated_at_the_chosen_times():
    ds, table = case()
    times = pd.date_range("2024-01-01", periods=2, freq="6h")
    trajectory = xr.concat([ds, 2 * ds], xr.DataArray(times, dims="time", name="time"))
    keywords = {"radius": RADIUS, "inflation": md.AdaptiveInflation()}
    found = md.getkf(trajectory, table.assign(time=times[0]), at=list(times), **keywords).compute()
    expected = md.getkf(ds, table, **keywords).compute()
    for name in ds:
        np.testing.assert_allclose(found[name], [expected[name], 2 * expected[name]], atol=1e-10)
        np.testing.assert_allclose(found[f"{name}_inflation"], expected[f"{name}_inflation"], atol=1e-10)


def test_a_stride_is_exact_at_its_nodes():
    ds, table = case()
    nodes = {"y": [0, 2, 3], "x": [0, 2, 4]}
    strided = md.getkf(ds, table, radius=RADIUS, stride=2, inflation=1.1).t.isel(nodes)
    np.testing.assert_allclose(strided, md.getkf(ds, table, radius=RADIUS, inflation=1.1).t.isel(nodes), atol=1e-12)


def test_adaptive_inflation_learns_only_within_the_vertical_radius():
    members = np.array([-1.0, 0.0, 1.0])[:, None, None] * np.ones((6, 1))
    ds = xr.Dataset({"t": (("member", "level", "x"), members)})
    table = {"x": [0], "level": [0], "value": [3.0], "error": 1.0}
    keywords = {"radius": {"horizontal": 1, "level": 3}, "inflation": md.AdaptiveInflation()}
    factors = md.getkf(ds, table, modes=1, **keywords).t_inflation.values[:, 0]
    assert factors[0] > factors[2] > 1
    np.testing.assert_allclose(factors, md.letkf(ds, table, **keywords).t_inflation[:, 0], atol=1e-9)


def test_a_parameter_is_updated_as_by_the_letkf_and_its_variance_counts_once():
    ds, table = case(count=1)
    ds["bias"] = "member", np.linspace(-1, 1, 6)
    table = table.assign(variable="biased", x=2.0, y=2.0, level=1.0, error=1.0)
    keywords = {"radius": RADIUS, "operator": {"biased": lambda state: 10 + state.bias}, "update": ["t", "bias"]}
    found = md.getkf(ds, table, outputs=["dfs"], **keywords).compute()
    np.testing.assert_allclose(found.bias, md.letkf(ds, table, **keywords).bias, atol=1e-12)
    variance = ds.bias.values.var(ddof=1)
    assert found.degrees_of_freedom[2, 2] == pytest.approx(variance / (variance + 1))


def test_cross_validation_leaves_each_row_out():
    ds, table = case()
    found = md.cross_validate(md.getkf, ds, table, radius=RADIUS, inflation=1.1)
    brute = Brute(ds, table, modes_by_name(ds), inflation=1.1)
    for row in range(len(table)):
        weights, _ = brute.weights(table.y[row], table.x[row], acting=table.index != row)
        members = brute.prior[row] + brute.factor * (brute.y[row] + brute.modulated[row] @ weights)
        assert found.estimate[row] == pytest.approx(members.mean(), abs=1e-10)
        assert found.estimate_error[row] == pytest.approx(members.std(ddof=1), abs=1e-10)


def test_the_tools_take_its_keywords():
    ds, table = case()
    table.loc[3, "value"] += 8
    keywords = {"radius": RADIUS, "modes": 0.95, "buddy": 4}
    assert "vertical modes" in str(md.plan(ds, observations=table, **keywords))
    analysis = md.getkf(ds, table, **keywords).compute()
    report = md.diagnose(ds, analysis, table, **keywords).observations
    assert np.flatnonzero(report.rejected == "buddy").tolist() == [3]
    np.testing.assert_allclose(report.posterior, priors_of(analysis, table).mean(axis=1), atol=1e-12)
    xr.testing.assert_identical(analysis, md.getkf(ds, table.drop(3), radius=RADIUS).compute())


def test_a_level_is_left_out_only_by_a_share_that_is_stated():
    levels = np.r_[np.arange(39.0), 500]
    ds = xr.Dataset({"t": ("member", [-1.0, 0.0, 1.0])}).expand_dims(level=levels, x=1)
    keywords = {"observations": {"x": [0], "level": [500], "value": [2.0], "error": 1.0}}
    keywords["radius"] = {"horizontal": 1, "level": 400}
    with pytest.raises(ValueError, match=r"the level at 500 only 0%.*give modes=0\.99,"):
        md.getkf(ds, **keywords)
    with pytest.warns(UserWarning, match="the level at 500 only 0%"):
        md.getkf(ds, modes=0.95, **keywords)
    assert md.getkf(ds, modes=0.99, **keywords).t.values[-1].mean() == pytest.approx(1, abs=0.01)


def test_with_an_infinite_radius_it_is_the_letkf():
    ds, table = case()
    rows = table.dropna().drop(columns=["variable", "level"])
    keywords = {"radius": np.inf, "operator": md.Operator(lambda state: state.t.mean(axis=-1), column=True)}
    xr.testing.assert_identical(md.getkf(ds, rows, **keywords).compute(), md.letkf(ds, rows, **keywords).compute())


def test_the_threads_of_blas_change_no_bit():
    """LAPACK's decompositions of matrices this large would."""
    rng = np.random.default_rng(0)
    h = rng.normal(size=(256, 256))
    ds, table, _ = column_case(rng.normal(size=(256, 20)), h, rng.normal(size=256), np.full(256, 1e-5))
    operator = md.Operator(lambda state, obs: (state.t * h[obs.channel]).sum(axis=-1), column=True)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(md.getkf(ds, table, radius={"horizontal": 1, "level": 40}, operator=operator).compute())
    xr.testing.assert_identical(*results)


@pytest.mark.parametrize("radius", [8, 20])
def test_the_modes_of_a_ring_are_those_with_positive_eigenvalues(radius):
    apart = abs(np.arange(24) - np.arange(24)[:, None])
    matrix = oracle.gaspari_cohn(np.minimum(np.minimum(apart, 24 - apart) / radius, 1))
    values, vectors = np.linalg.eigh(matrix)
    values = values.clip(0)
    modes = leading_modes(matrix, share=1)
    np.testing.assert_allclose(modes @ modes.T, vectors * values @ vectors.T * 24 / values.sum(), atol=1e-12)


def test_levels_that_nothing_correlates_keep_all_their_modes():
    modes = leading_modes(np.eye(40), share=0.95)
    np.testing.assert_allclose(modes @ modes.T, np.eye(40), atol=1e-14)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"prior": "hx"}, TypeError, "modulated members"),
        ({"modes": 10}, ValueError, "no count"),
        ({"modes": 0}, ValueError, "share"),
        ({"radius": 3}, ValueError, "no vertical entry"),
        ({"radius": "cell"}, ValueError, "no vertical entry"),
    ],
)
def test_refusals(keywords, error, message):
    ds, table = case()
    with pytest.raises(error, match=message):
        md.getkf(ds, table, **{"radius": RADIUS} | keywords)


def test_it_beats_the_letkf_on_observations_of_whole_columns():
    rng = np.random.default_rng(0)
    levels = np.arange(24.0)
    smooth = np.linalg.cholesky(correlation(levels, 5))
    fields = np.einsum("lk,mkx->mlx", smooth, rng.normal(size=(9, 24, 30)))
    ds = xr.Dataset({"t": (("member", "level", "x"), fields[1:])})
    peaks = levels[1::3]
    h = np.exp(-0.5 * ((levels - peaks[:, None]) / 4) ** 2) / 10
    channel, x = np.indices((len(h), 30)).reshape(2, -1)
    values = (h @ fields[0]).ravel() + rng.normal(0, 0.05, len(x))
    table = {"x": x, "level": peaks[channel], "channel": channel, "value": values, "error": 0.05}
    operator = md.Operator(lambda state, obs: state.t @ h[obs.channel], column=True)

    def error(method, vertical):
        analysis = method(ds, table, radius={"horizontal": 0.5, "level": vertical}, operator=operator)
        return (analysis.t.values.mean(axis=0) - fields[0]).std()

    assert error(md.getkf, 8) < 0.95 * min(error(md.letkf, vertical) for vertical in (2, 4, 8, 16, 32))
