import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.cases import GRID, SPARSE

AXES = {"y": np.arange(40.0), "x": np.arange(50.0)}
WEIGHTS = {
    "cressman": ({}, lambda d, r: (r * r - d * d) / (r * r + d * d)),
    "barnes": ({"length_scale": 2}, lambda d, r: np.exp(-d * d / 8)),
}


def case(count=70):
    rng = np.random.default_rng(0)
    table = {"y": rng.uniform(0, 39, count), "x": rng.uniform(0, 49, count), "value": rng.normal(size=count)}
    field = np.where(rng.random((40, 50)) < 0.05, np.nan, rng.normal(size=(40, 50)))
    return xr.Dataset({"t": (("y", "x"), field)}, AXES), table


def mean(name, table, values, radius):
    distances = oracle.euclidean(AXES, table)
    weights = np.where((distances <= radius) & ~np.isnan(values), WEIGHTS[name][1](distances, radius), 0)
    with np.errstate(invalid="ignore"):
        return weights @ np.nan_to_num(values) / weights.sum(-1)


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("radii", [[5], [9, 5, 3]])
@pytest.mark.parametrize("creating", [False, True])
def test_passes_equal_brute_force_and_blocks_change_no_bit(name, radii, creating):
    ds, table = case()
    field = mean(name, table, table["value"], radii[0]) if creating else ds.t.values
    for radius in radii[creating:]:
        field = field + np.nan_to_num(mean(name, table, table["value"] - oracle.linear(field, AXES, table), radius))
    ds, keywords = ds.drop_vars(["t"] * creating), {"radius": radii, "variable": "t"} | WEIGHTS[name][0]
    result = getattr(md, name)(ds, table, **keywords).compute()
    np.testing.assert_allclose(result.t, field, atol=1e-11)
    xr.testing.assert_identical(getattr(md, name)(ds, table, blocks={"y": 7, "x": 13}, **keywords).compute(), result)


def test_points_exactly_on_the_cut_off_keep_their_value():
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((11, 11)))})
    result = md.cressman(ds, {"y": [5], "x": [5], "value": [2]}, radius=5)
    np.testing.assert_allclose(result.t, 2.0 * (np.hypot(*np.mgrid[-5:6, -5:6]) < 5))


def test_members_and_variables_are_corrected_one_by_one():
    ds, table = case()
    many = xr.concat([ds, 2 * ds], "member").assign(u=ds.t + 1)
    table["variable"] = np.resize(["t", "u"], 70)
    result = md.cressman(many, table, radius=5)
    rows = lambda start: {name: values[start::2] for name, values in table.items()}
    np.testing.assert_array_equal(result.t[1], md.cressman(2 * ds, rows(0), radius=5).t)
    np.testing.assert_array_equal(result.u, md.cressman(many[["u"]], rows(1), radius=5).u)


def test_a_length_scale_may_have_another_unit_than_the_radius():
    grid = xr.Dataset(coords={"lat": np.arange(5.0), "lon": np.arange(5.0)})
    table = {"lat": [1, 3], "lon": [1, 2], "rain": [0, 1]}
    results = [md.barnes(grid, table, radius="300 km", length_scale=each, value="rain") for each in (90, "90000 m")]
    xr.testing.assert_allclose(*results)
    assert 0 < results[0].rain[2, 1] < 0.5


def test_a_grid_with_only_a_mask_gains_the_variable():
    ds = GRID.drop_vars("t").assign(land=GRID.t > 0)
    xr.testing.assert_equal(md.cressman(ds, SPARSE, radius=1, variable="rain").compute(), ds.assign(rain=SPARSE))


def test_a_new_variable_takes_the_unit_of_its_first_row():
    table = {"x": 0, "variable": list("ttp"), "value": [10, 293.15, 1000], "units": ["degC", "K", "hPa"]}
    result = md.cressman(xr.Dataset(coords={"x": [0]}), table, radius=1).compute()
    assert (result.t.item(), result.t.units, result.p.item(), result.p.units) == (
        pytest.approx(15),
        "degC",
        1000,
        "hPa",
    )


def test_a_new_variable_replaces_none_off_the_grid():
    with pytest.raises(ValueError, match="already has 'value'"):
        md.cressman(xr.Dataset({"value": 3.0}, {"x": [0, 1]}), {"x": [0], "value": [1]}, radius=2)
