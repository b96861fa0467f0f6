"""`md.Operator`: units, whole columns and footprints, against brute force."""

from functools import partial

import cloudpickle
import dask
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main
from mammoth_dask.functions.fingerprint import fingerprint
from mammoth_dask.functions.reading import names_read
from mammoth_dask.kernels.trigger import TriggerWork

MEMBERS = 5
DEPTHS = np.array([5.0, 20, 50, 120])
THICKNESS = np.array([10.0, 20, 40, 100])
RADIUS = {"horizontal": 25, "depth": 60}


def ocean(seed=0):
    """A sea on uneven axes in km, with levels below the floor, an island, a staggered current and a surface field."""
    rng = np.random.default_rng(seed)
    x = np.cumsum(rng.uniform(6, 14, 11))
    y = np.arange(9) * 10.0
    t = 10 + rng.normal(size=(MEMBERS, 4, 9, 11))
    t[:, 2:, :3, :4] = np.nan
    t[:, :, 5:7, 6:8] = np.nan
    variables = {
        "t": (("member", "depth", "y", "x"), t, {"units": "degC"}),
        "u": (("member", "depth", "y", "x_stag"), rng.normal(size=(MEMBERS, 4, 9, 12))),
        "ssh": (("member", "y", "x"), rng.normal(size=(MEMBERS, 9, 11)), {"units": "m"}),
    }
    coords = {
        "x": ("x", x, {"units": "km"}),
        "y": ("y", y, {"units": "km"}),
        "depth": ("depth", DEPTHS, {"units": "m", "positive": "down"}),
        "dz": ("depth", THICKNESS, {"units": "m"}),
    }
    return xr.Dataset(variables, coords)


def rows_in(ds, count, seed=1, **columns):
    rng = np.random.default_rng(seed)
    places = {name: rng.uniform(float(ds[name].min()), float(ds[name].max()), count) for name in ("x", "y")}
    return pd.DataFrame(places | {"value": rng.normal(size=count), "error": 1.0} | columns)


def priors_of(ds, table, **keywords):
    seen = md.observe(ds, table, outlier=np.inf, **keywords)
    return (seen if isinstance(seen, pd.DataFrame) else seen.compute()).filter(regex=r"^prior(_\d+)?$").to_numpy()


def bilinear(field, row):
    """Interpolate to a row, with the weights of missing corners given to the others."""
    at = {"x": row.x, "y": row.y}
    return field.fillna(0).interp(at) / field.notnull().astype(float).interp(at)


def in_footprint(field, row, size):
    areas = xr.DataArray(np.gradient(field.x), dims="x") * xr.DataArray(np.gradient(field.y), dims="y")
    is_within = np.hypot(field.x - row.x, field.y - row.y) <= size
    return field.weighted(areas * is_within).mean(["y", "x"]).fillna(bilinear(field, row))


def heat(state):
    return np.nansum(state.t * state.dz, axis=-1) / 100 + state.ssh


@numba.njit
def compiled_heat(state):
    total = np.zeros(len(state.t))
    for member in range(len(total)):
        total[member] = np.nansum(state.t[member] * state.dz)
    return total / 100 + state.ssh


@md.batched
def batched_heat(state):
    return np.nansum(state.t * state.dz[:, None], axis=-1) / 100 + state.ssh


def brute_heat(ds, table, sample=bilinear):
    columns = ((sample(ds.t, row), sample(ds.ssh, row)) for row in table.itertuples())
    return np.array([(t * ds.dz).sum("depth") / 100 + ssh for t, ssh in columns])


@pytest.mark.parametrize("function", [heat, batched_heat, pytest.param(compiled_heat, marks=pytest.mark.slow)])
@pytest.mark.parametrize("footprint", [None, 17])
def test_columns_equal_brute_force_at_each_speed(function, footprint):
    ds = ocean()
    table = rows_in(ds, 8, depth=[np.nan, 30] * 4)
    sample = partial(in_footprint, size=footprint) if footprint else bilinear
    operator = md.Operator(function, column=True, footprint=footprint)
    found = priors_of(ds, table, radius=RADIUS, operator=operator, blocks={"x": 4, "y": 3, "depth": 3})
    np.testing.assert_allclose(found, brute_heat(ds, table, sample), rtol=1e-12)


@pytest.mark.parametrize(
    ("radius", "depth"),
    [(25, {}), (25, {"depth": 20}), (25, {"depth": [np.nan, 33]}), (RADIUS, {}), ({"x": 20, "y": 30, "depth": 50}, {})],
)
def test_the_column_is_the_same_whatever_the_radius(radius, depth):
    ds = ocean().transpose("y", "depth", "x_stag", "x", "member").expand_dims(time=1)
    table = rows_in(ds, 2, **depth)

    def shapes(state):
        assert state.t.shape == state.u.shape == (MEMBERS, 4)
        assert state.ssh.shape == (MEMBERS,)
        assert state.depth.tolist() == DEPTHS.tolist()
        return heat(state)

    found = priors_of(ds, table, radius=radius, operator=md.Operator(shapes, column=True))
    np.testing.assert_allclose(found, brute_heat(ocean(), table), rtol=1e-12)


def test_a_coordinate_that_varies_from_column_to_column_is_sampled_too():
    ds = ocean()
    ds = ds.assign_coords(z=ds.depth * (1 + ds.x / 100 + ds.y / 300)).drop_vars("u")
    table = rows_in(ds, 4)
    operator = md.Operator(lambda state: state.z[2] + 0 * state.ssh, column=True)
    found = priors_of(ds, table, radius=25, operator=operator, blocks={"x": 3})
    np.testing.assert_allclose(found[:, 0], 50 * (1 + table.x / 100 + table.y / 300))


def mixed_table(ds):
    kinds = ["t", "heat", "swath", "wide heat", "u"]
    depths = [30, np.nan, 12, 40, 20]
    table = rows_in(ds, 40, variable=kinds * 8, depth=depths * 8, size=np.linspace(1000, 45_000, 40))
    table["value"] += np.tile([10, 15, 10, 15, 0], 8)
    table.attrs["units"] = {"size": "m"}
    return table


MIXED = {
    "heat": md.Operator(heat, column=True),
    "swath": md.Operator(lambda state: state.t + state.u, footprint="size"),
    "wide heat": md.Operator(batched_heat, column=True, footprint="30 km"),
}
SETTINGS = {"radius": RADIUS, "operator": MIXED, "outlier": np.inf}
quiet = pytest.mark.filterwarnings("ignore::UserWarning")


@quiet
@pytest.mark.parametrize("method", [md.letkf, md.ensrf])
def test_mixed_rows_give_the_same_bits_for_any_blocks_and_tables(method):
    ds = ocean()
    table = mixed_table(ds)
    whole = method(ds, table, **SETTINGS).compute()
    assert not whole.t.equals(ds.t)

    xr.testing.assert_identical(method(ds, table, blocks={"x": 3, "y": 4, "depth": 3}, **SETTINGS).compute(), whole)
    lazy = dd.from_pandas(table.assign(size_units="m"), npartitions=3)
    with dask.config.set({"mammoth.rows-per-task": 15}):
        xr.testing.assert_identical(method(ds.chunk(x=6, y=5), lazy, **SETTINGS).compute(), whole)


@quiet
def test_a_share_of_a_trigger_carries_its_stencils_samples_to_another_worker(monkeypatch):
    ds = ocean()
    table = mixed_table(ds)
    expected = priors_of(ds, table, radius=RADIUS, operator=MIXED)
    run = TriggerWork.run

    def elsewhere(work, start, stop):
        return run(cloudpickle.loads(cloudpickle.dumps(work.share(start, stop))), 0, stop - start)

    monkeypatch.setattr(TriggerWork, "run", elsewhere)
    monkeypatch.setattr(TriggerWork, "ceiling", 7)
    np.testing.assert_array_equal(priors_of(ds, table, radius=RADIUS, operator=MIXED), expected)


@quiet
def test_the_analysis_is_that_of_the_same_priors_given():
    ds = ocean()
    table = mixed_table(ds).fillna({"depth": 50})
    given = table.assign(hx=list(priors_of(ds, table, radius=RADIUS, operator=MIXED)))
    given = given[np.isfinite(np.stack(given.hx)).all(axis=1)]
    expected = md.letkf(ds, given, radius=RADIUS, prior="hx", outlier=np.inf)
    xr.testing.assert_identical(md.letkf(ds, table, **SETTINGS).compute(), expected.compute())


@quiet
@pytest.mark.parametrize("radius", [RADIUS, 25])
def test_given_priors_of_columns_are_localised_as_their_operators_are(radius):
    ds = ocean()
    table = mixed_table(ds)
    settings = SETTINGS | {"radius": radius}
    expected = md.letkf(ds, table, **settings).compute()
    seen = md.observe(ds, table, **settings)
    xr.testing.assert_identical(md.letkf(ds, seen, radius=radius, prior="prior", outlier=np.inf).compute(), expected)
    unmarked = seen.drop(columns="whole_column")
    xr.testing.assert_identical(md.letkf(ds, unmarked, prior="prior", **settings).compute(), expected)


def test_a_row_without_a_depth_has_no_vertical_limit_and_one_with_a_depth_has():
    ds = ocean()
    table = {"x": [90.0], "y": [20.0], "value": [17.0], "error": 1.0}
    keywords = {"operator": md.Operator(heat, column=True)}
    free = md.letkf(ds, table, radius=RADIUS, **keywords)
    xr.testing.assert_allclose(free, md.letkf(ds, table, radius=25, **keywords), rtol=1e-12)
    held = md.letkf(ds, table | {"depth": [5.0]}, radius=RADIUS, **keywords)
    assert (abs(held.t - ds.t) > 0).any(["member", "y", "x"]).values.tolist() == [True, True, True, False]


@quiet
def test_stencil_rows_have_posteriors_and_estimates():
    ds = ocean()
    table = mixed_table(ds)
    analysis = md.letkf(ds, table, **SETTINGS).compute()
    seen = md.diagnose(ds, analysis, table, **SETTINGS).observations
    expected = priors_of(analysis, table, radius=RADIUS, operator=MIXED).mean(axis=1)
    np.testing.assert_allclose(seen.posterior, expected)
    assert seen.posterior[table.variable == "wide heat"].notna().all()


def test_a_footprint_is_the_mean_by_area_at_the_rows_depth_or_else_the_ordinary_sample():
    ds = ocean()
    sizes = [0, 1, np.nan, 9, 14, 22, 40, 500]
    table = rows_in(ds, 8, depth=12.5, size=sizes)
    operator = md.Operator(lambda state: state.t, footprint="size")
    found = priors_of(ds, table, radius=RADIUS, operator=operator, blocks={"x": 2, "y": 2, "depth": 1})
    expected = [in_footprint(ds.t[:, :2], row, row.size).mean("depth") for row in table.itertuples()]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_footprint_leaves_out_masked_points_and_refuses_unmasked_land():
    salt = xr.DataArray([35.0, 34, 33, 0, 0, 0], {"x": np.arange(6.0)}, attrs={"standard_name": "sea_water_salinity"})
    ds = salt.to_dataset(name="salt")
    table = {"x": [1.0], "value": [35.0]}
    keywords = {"radius": 2, "operator": md.Operator(lambda state: state.salt, footprint=3)}
    assert priors_of(ds, table, mask=salt > 0, **keywords) == 34
    with pytest.raises(ValueError, match="land stored as 0"):
        priors_of(ds, table, **keywords)


def arcs(lat, lon, row):
    north, east, lat, lon = map(np.radians, (row.lat, row.lon, lat, lon))
    return 6371 * np.arccos(np.sin(north) * np.sin(lat) + np.cos(north) * np.cos(lat) * np.cos(lon - east))


ROUND_THE_GLOBE = pd.DataFrame({"lat": [0.3, 89, -90, 51], "lon": [179.0, 10, 0, -0.2], "value": 0.0, "error": 1.0})


def globe():
    coords = {"lat": np.arange(87.5, -90, -5), "lon": np.arange(0.0, 360, 5)}
    return xr.Dataset({"t": (("member", "lat", "lon"), np.random.default_rng(2).normal(size=(3, 36, 72)))}, coords)


def on_the_globe(ds, size):
    weights = (np.cos(np.radians(ds.lat)) * (arcs(ds.lat, ds.lon, row) <= size) for row in ROUND_THE_GLOBE.itertuples())
    return np.array([ds.t.weighted(each).mean(["lat", "lon"]) for each in weights])


@pytest.mark.parametrize("radius", ["800 km", "7 deg", {"lat": 8, "lon": 8}, {"east": "900 km", "north": "700 km"}])
def test_a_footprint_crosses_the_date_line_and_the_poles(radius):
    ds = globe()
    keywords = {"radius": radius, "operator": md.Operator(lambda state: state.t, footprint="1500 km")}
    found = priors_of(ds, ROUND_THE_GLOBE, **keywords)
    np.testing.assert_allclose(found, on_the_globe(ds, 1500), rtol=1e-10)
    np.testing.assert_array_equal(priors_of(ds, ROUND_THE_GLOBE, blocks={"lat": 5, "lon": 13}, **keywords), found)


@pytest.mark.parametrize("kind", ["curvilinear", "mesh", "mesh with areas"])
def test_other_grids_of_the_same_points_weigh_them_alike(kind):
    ds = globe()
    lat, lon = (each.values for each in xr.broadcast(ds.lat, ds.lon))
    if kind == "curvilinear":
        other = xr.Dataset(
            {"t": (("member", "j", "i"), ds.t.values)}, {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}
        )
    else:
        coords = {"lat": ("cell", lat.ravel()), "lon": ("cell", lon.ravel())}
        other = xr.Dataset({"t": (("member", "cell"), ds.t.values.reshape(3, -1))}, coords)
    if kind == "mesh with areas":
        other = other.assign_coords(size=("cell", np.cos(np.radians(lat.ravel()))))
        other.t.attrs["cell_measures"] = "area: size"
    found = priors_of(other, ROUND_THE_GLOBE, radius="800 km", operator=md.Operator(lambda s: s.t, footprint=1500))
    np.testing.assert_allclose(found, on_the_globe(ds, 1500), atol=1e-12 if kind == "mesh with areas" else 2e-3)


@pytest.mark.parametrize("names", [("lat", "lon"), ("y", "x")])
def test_the_rim_of_a_regional_mesh_weighs_no_more_than_its_inside(names):
    north, east = np.indices((8, 9)).reshape(2, -1) / 100
    values = np.random.default_rng(0).normal(size=72)
    mesh = xr.Dataset({"t": ("cell", values)}, {names[0]: ("cell", 40 + north), names[1]: ("cell", east)})
    size = "50 km" if "lat" in names else 1
    table = {names[0]: [40.03], names[1]: [0.03], "value": [0]}
    found = priors_of(mesh, table, radius=size, operator=md.Operator(lambda state: state.t, footprint=size))
    np.testing.assert_allclose(found, values.mean(), atol=1e-4)


def test_a_footprint_wraps_round_a_ring():
    ring = xr.Dataset({"u": ("x", np.arange(10.0))})
    operator = md.Operator(lambda state: state.u, footprint=1.5)
    found = priors_of(
        ring, {"x": [9.5], "value": [0]}, radius=2, periodic={"x": 10}, operator=operator, blocks={"x": 3}
    )
    assert found == (8 + 9 + 0 + 1) / 4


def test_directions_are_averaged_round_the_circle():
    ds = xr.Dataset({"t": ("x", np.zeros(3)), "wave_direction": ("x", [340.0, 10, 40], {"units": "degree"})})
    for settings in ({"footprint": 1}, {"column": True}):
        operator = md.Operator(lambda state: state.wave_direction, **settings)
        x = 1 if "footprint" in settings else 0.5
        found = priors_of(ds, {"x": [x], "value": [0]}, radius=2, variable="t", operator=operator)
        np.testing.assert_allclose(found, 10 if x == 1 else 355)


def polar_grid():
    """A wind of 7 m/s eastward and 2 m/s northward, along the axes of a grid that turns by 90 degrees."""
    y, x = np.meshgrid(np.linspace(-25, -3, 45), np.linspace(-15, 15, 61), indexing="ij")
    lon = np.arctan2(x, -y)
    lat = 90 - 2 * np.degrees(np.arctan(np.radians(np.hypot(x, y)) / 2))
    along = (7 + 2j) * np.exp(1j * lon) * np.ones((2, 1, 1))
    dims = ("member", "j", "i")
    variables = {"u": (dims, along.real, {"units": "m/s"}), "v": (dims, along.imag, {"units": "m/s"})}
    return xr.Dataset(variables, {"lat": (dims[1:], lat), "lon": (dims[1:], np.degrees(lon))})


@pytest.mark.parametrize("column", [False, True])
def test_winds_are_turned_at_each_point_of_a_footprint(column):
    ds = polar_grid()
    table = {"lat": [78.0, 78], "lon": [20.0, 20], "variable": ["east", "north"], "value": 0.0, "error": 1.0}
    operators = {"east": lambda state: state.u, "north": lambda state: state.v}
    operators = {name: md.Operator(each, column=column, footprint="700 km") for name, each in operators.items()}
    found = priors_of(ds, table, radius="300 km", operator=operators, winds=("u", "v"), blocks={"i": 25})
    np.testing.assert_allclose(found, [[7, 7], [2, 2]], atol=2e-3)


def test_a_wind_that_an_operator_declares_must_be_turned():
    table = {"lat": [78.0], "lon": [20.0], "variable": "radar", "value": 0.0, "error": 1.0}
    operator = {"radar": md.Operator(lambda state: state.u, reads={"u": "m/s"})}
    with pytest.raises(ValueError, match="system 'radar' reads 'u'.*winds="):
        md.letkf(polar_grid(), table, radius="300 km", operator=operator)


def test_stencils_follow_a_trajectory():
    later = ocean(3).assign_coords(x=ocean().x)
    ds = xr.concat([ocean(), later], pd.Index(pd.to_datetime(["2020-01-01T00", "2020-01-01T04"]), name="time"))
    table = rows_in(ds, 3, time=pd.Timestamp("2020-01-01T01"))
    operator = md.Operator(heat, column=True, footprint=17)
    found = priors_of(ds, table, radius=RADIUS, operator=operator, at=ds.time[1], blocks={"x": 4})
    expected = brute_heat(0.75 * ocean() + 0.25 * later, table, partial(in_footprint, size=17))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_static_members_are_seen_through_the_stencil():
    ds = ocean().drop_vars("u").fillna(10)
    table = rows_in(ds, 6).assign(value=17.0)
    mean = ds.mean("member", keep_attrs=True)
    keywords = {"radius": RADIUS, "operator": md.Operator(heat, column=True, footprint=17)}
    expected = md.letkf(ds, table, **keywords).mean("member")
    xr.testing.assert_allclose(md.letkf(mean, table, static=ds, **keywords), expected, rtol=1e-10)


def test_only_the_columns_that_are_read_travel():
    ds = ocean()
    table = {"x": [float(ds.x[5]) + 1], "y": [15.0], "value": [17.0], "error": 1.0}
    lazy = md.letkf(ds, table, radius=RADIUS, operator=md.Operator(heat, column=True), blocks={"x": 6})
    graph = dict(lazy.__dask_graph__())
    (strip,) = dask.get(graph, [key for key in graph if str(key[0]).startswith("strip")])
    assert {name: values.shape for name, values in strip.values.items()} == {"t": (8, MEMBERS), "ssh": (8, MEMBERS)}


def test_values_and_errors_are_converted_to_the_operators_unit():
    ds = ocean()
    table = rows_in(ds, 2, value=[283.15, 50], error=[0.5, 1.8], units=["K", "degF"], depth=5)
    seen = md.observe(ds, table, radius=RADIUS, operator=md.Operator(lambda state: state.t, units="degC"))
    np.testing.assert_allclose(seen[["value", "error"]], [[10, 0.5], [10, 1]])


def test_an_operator_in_another_unit_corrects_its_variable_in_that_ones():
    ds = xr.Dataset({"p": ("x", np.full(3, 1e5), {"units": "Pa"})})
    operator = md.Operator(lambda state: state.p / 100, units="hPa")
    analysis = md.cressman(ds, {"x": [1], "value": [100.2], "units": "kPa"}, radius=0.5, operator=operator)
    np.testing.assert_allclose(analysis.p, [1e5, 100_200, 1e5])
    undeclared = md.cressman(ds, {"x": [1], "value": [1002]}, radius=0.5, operator=operator)
    np.testing.assert_allclose(undeclared.p, analysis.p)


def test_inputs_come_in_the_units_that_are_asked_for():
    ds = globe()
    ds.t.attrs["units"] = "degC"
    table = pd.DataFrame({"site_lat": [2.5], "site_lon": [5.0], "elevation": [np.pi], "value": 0.0, "error": 1.0})
    table.attrs["units"] = {"elevation": "rad"}
    operator = md.Operator(
        lambda state, obs: state.t + obs.latitude + obs.elevation,
        reads={"t": "K"},
        columns={"latitude": None, "elevation": "degrees"},
    )
    found = priors_of(ds, table, radius="800 km", operator=operator)
    np.testing.assert_allclose(found[0], ds.t.sel(lat=2.5, lon=5) + 273.15 + 2.5 + 180)


def test_an_operator_sees_only_what_it_declares_under_the_names_that_it_gives():
    ds = ocean()
    table = rows_in(ds, 2)
    reads = {"kelvin": ("t", "K"), "thickness": ("dz", "km")}

    def declared(state):
        assert "ssh" not in state
        return (state.kelvin - state.t)[:, 0] + state.thickness.sum()

    found = priors_of(ds, table, radius=RADIUS, operator=md.Operator(declared, column=True, reads=reads))
    np.testing.assert_allclose(found, 273.15 + 0.17)
    with_others = md.Operator(heat, column=True, reads=reads | {"*": None})
    np.testing.assert_allclose(priors_of(ds, table, radius=RADIUS, operator=with_others), brute_heat(ds, table))


@pytest.mark.parametrize("radius", [RADIUS, 25])
def test_levels_of_which_each_member_has_a_copy_are_there_too(radius):
    ds = ocean()
    ds["copied"] = ds.dz.expand_dims(member=MEMBERS).T
    operator = md.Operator(lambda state: state.copied[:, 1], column=True)
    assert (priors_of(ds, rows_in(ds, 2), radius=radius, operator=operator) == THICKNESS[1]).all()


def test_a_single_level_leaves_no_dimension():
    ds = ocean().isel(depth=[0])
    table = rows_in(ds, 2)
    found = priors_of(ds, table, radius=RADIUS, operator=md.Operator(lambda state: state.t * state.dz, column=True))
    np.testing.assert_allclose(found, [10 * bilinear(ds.t[:, 0], row) for row in table.itertuples()])


def test_parameters_come_as_they_are():
    ds = ocean().assign(bias=("member", np.arange(5.0)), slope=(("channel", "member"), np.ones((2, 5))))
    table = rows_in(ds, 3)
    operator = md.Operator(lambda state: heat(state) + state.bias + state.slope[:, 1], column=True, footprint=17)
    found = priors_of(ds, table, radius=RADIUS, operator=operator, blocks={"x": 3})
    np.testing.assert_allclose(found, brute_heat(ds, table, partial(in_footprint, size=17)) + np.arange(1, 6))


@pytest.mark.parametrize("speed", [lambda function: function, md.batched])
def test_each_system_has_its_own_length_of_kernel(speed):
    ds = ocean().fillna(0)
    table = rows_in(ds, 4, variable=["deep", "top"] * 2, kernel=[THICKNESS, [1.0, 2]] * 2)

    def weighed(state, obs):
        return (state.t[..., : obs.kernel.shape[-1]] * np.expand_dims(obs.kernel, -2)).sum(axis=-1)

    operator = md.Operator(speed(weighed), column=True)
    found = priors_of(ds, table, radius=RADIUS, operator={"deep": operator, "top": operator})
    expected = [bilinear(ds.t, row).values[:, : len(row.kernel)] @ row.kernel for row in table.itertuples()]
    np.testing.assert_allclose(found, expected)


def failing(state):
    raise ValueError("the kernel has 3 levels")


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (md.Operator(lambda state: state.t, column=True), r"returned the shape \(5, 4\)"),
        (md.Operator(md.batched(lambda state: state.t.sum()), column=True), "shape"),
        (md.Operator(failing), "the kernel has 3 levels"),
        (md.Operator(heat, units="wibbles"), "'wibbles' is not a known unit"),
        (md.Operator(heat, units="K"), "they measure different things"),
        (md.Operator(heat, footprint=-3), "must be positive"),
        (md.Operator(heat, footprint=np.inf), "finite"),
        (md.Operator(heat, footprint="3 s"), "cannot convert"),
        (md.Operator(heat, footprint="width"), "neither a distance"),
        (md.Operator(heat, footprint="bad"), "not negative"),
        (md.Operator(heat, footprint="400 km"), "points, past the limit of 50"),
        (md.Operator(heat, reads={"salt": None}), "reads 'salt'"),
        (md.Operator(heat, reads={"t": "m"}), "cannot convert 't'"),
        (md.Operator(heat, columns={"azimuth": "degrees"}), "no column 'azimuth'"),
    ],
)
def test_an_error_names_the_system_and_the_cause(operator, cause):
    ds = ocean()
    table = rows_in(ds, 2, variable="content", system="altimeter", depth=5, units="m", bad=-1)
    with dask.config.set({"mammoth.limits.footprint": 50}), pytest.raises(ValueError, match=cause) as raised:
        md.letkf(ds, table, radius=RADIUS, operator={"content": operator}).compute()
    assert "'altimeter'" in str(raised.value)


def test_an_operator_takes_over_the_settings_of_one_that_it_wraps():
    wider = md.Operator(md.Operator(heat, units="m", column=True), footprint=3)
    assert (wider.function, wider.units, wider.column, wider.footprint) == (heat, "m", True, 3)
    with pytest.raises(ValueError, match="contradicts"):
        md.Operator(wider, units="cm")


def test_the_fingerprint_follows_the_function_and_every_setting():
    def scaled(factor, **settings):
        return fingerprint(md.Operator(lambda state: factor * state.t, **settings))

    others = [scaled(2), scaled(1, units="K"), scaled(1, column=True), scaled(1, footprint=3)]
    assert scaled(1) == scaled(1)
    assert len({scaled(1), *others}) == 5


JOB = """
members = "members.nc"
observations = "rows*.csv"
store = "cycles.zarr"

[method]
name = "letkf"
radius = 25

[method.operator]
top = "instruments.py:top"
sum = {function = "instruments.py:total", units = "K", column = true, footprint = 17}
"""
INSTRUMENTS = """
import mammoth_dask as md
top = md.Operator(lambda state: state.t[:, 0], column=True)
def total(state):
    return state.t[:, :2].sum(axis=1)
"""


@pytest.mark.slow
def test_a_job_takes_operators_and_resumes_only_with_the_same(tmp_path):
    ds = ocean()[["t"]].fillna(10)
    table = rows_in(ds, 4, variable=["top", "sum"] * 2, value=[10.5, 21] * 2).round(3)
    ds.to_netcdf(tmp_path / "members.nc")
    table.to_csv(tmp_path / "rows1.csv", index=False)
    (tmp_path / "instruments.py").write_text(INSTRUMENTS)

    def run(job):
        (tmp_path / "job.toml").write_text(job)
        return CliRunner().invoke(main, ["cycle", str(tmp_path / "job.toml")])

    assert run(JOB).exit_code == 0
    table.to_csv(tmp_path / "rows2.csv", index=False)
    assert run(JOB.replace("17", "18")).exit_code == 1
    assert run(JOB).exit_code == 0

    operators = {
        "top": md.Operator(lambda state: state.t[:, 0], column=True),
        "sum": md.Operator(lambda state: state.t[:, :2].sum(axis=1), column=True, footprint=17),
    }
    for _ in range(2):
        ds = md.letkf(ds, table, radius=25, operator=operators).compute()
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "cycles.zarr", consolidated=False).t[-1], ds.t)


def test_the_names_that_a_function_reads_are_known_only_where_its_code_settles_them():
    name = "q"
    assert names_read(lambda state, obs: state.t + state["a b"] * state[name] + obs.z) == {"t", "a b", "q"}
    assert names_read(batched_heat) == names_read(compiled_heat) == {"t", "dz", "ssh"}
    assert names_read(lambda state: heat(state) + state.u) == {"t", "dz", "ssh", "u"}
    assert names_read(lambda state: getattr(state, name)) is None
    assert names_read(lambda state: max(heat, state)) is None
    assert names_read(lambda state: heat([state])) is None
    assert names_read(lambda state: sum(state[each] for each in "tu")) is None
    assert names_read(lambda state, obs: state[obs.variable]) is None
    assert names_read(lambda state, obs: (state if obs.z else obs).t) is None
