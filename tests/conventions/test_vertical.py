import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.conventions.cases import NOISE, columns, priors

HYBRID = {"standard_name": "atmosphere_hybrid_sigma_pressure_coordinate", "positive": "down"}
DOWN, UP = {"units": "m", "positive": "down"}, {"units": "m", "positive": "up"}
pytestmark = pytest.mark.filterwarnings("ignore:dropped|every observation")


def moves_the_surface(ds, name, at):
    table, step = {"lat": [2.0], "lon": 2.0, name: at, "value": 2.0}, abs(np.diff(ds[name])).min()
    result = md.letkf(ds, table, variable="T", error=0.5, radius={"horizontal": "300 km", name: float(step) / 2})
    return bool((result.sfc != ds.sfc).any())


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("name", "levels", "attrs"),
    [
        ("lev", [992, 500, 3.0], HYBRID | {"units": "level"}),
        ("lev", [0.99, 0.5, 0.1], {"units": "sigma_level", "positive": "down"}),
        ("level", [1000, 500, 100], {"units": "millibars"}),
        ("level", [1, 2, 3], {"positive": "up"}),
        ("level", [1, 2, 3], {"standard_name": "depth"}),
        ("z", [0, -10, -50], UP),
        ("z_t", [500, 1500, 2500], {"units": "centimeters", "positive": "down"}),
        ("pres", [5, 50, 500], {"units": "dbar"}),
        ("s", [-0.1, -0.5, -0.9], {"standard_name": "ocean_sigma_coordinate", "positive": "up"}),
        ("height", [10, 500, 900], {}),
    ],
)
def test_surface_variables_follow_the_surface(name, levels, attrs, way):
    ds = columns(name, levels[::way], attrs)
    assert [moves_the_surface(ds, name, at) for at in levels] == [True, False, False]


def test_depth_finds_nemos_levels_where_they_are_a_data_variable():
    ds = columns("nav_lev", [5.0, 50, 500], {}).rename(lat="nav_lat", lon="nav_lon")
    restart = ds.swap_dims(nav_lev="z").reset_coords("nav_lev")
    restart["nav_lev"] = restart.nav_lev.expand_dims(member=ds.sizes["member"])  # as open_state stacks it
    table = {"lat": [2.0], "lon": 2.0, "depth": 40.0, "value": 2.0}
    settings = {"variable": "T", "error": 0.5, "radius": {"horizontal": "300 km", "depth": "100 m"}}
    expected, result = (md.letkf(each, table, **settings).compute() for each in (ds, restart))
    assert (expected["T"] != ds["T"]).any()
    np.testing.assert_allclose(result["T"], expected["T"])
    np.testing.assert_allclose(result.nav_lev, restart.nav_lev)


def test_wrfs_eta_starts_at_the_ground():
    ds = columns("ZNU", [0.99, 0.5, 0.1], {"units": ""}).swap_dims(ZNU="bottom_top")
    assert [moves_the_surface(ds, "ZNU", at) for at in (0.99, 0.1)] == [True, False]


@pytest.mark.parametrize("levels", [[100, 500, 1000], [1, 2, 3]])
def test_where_nothing_says_a_surface_variable_is_refused(levels):
    unlabelled, row = columns("level", levels, {}), {"lat": [2], "lon": 2, "level": levels[0], "value": 1, "error": 1}
    with pytest.raises(ValueError, match="at which end of 'level' the surface is.*positive='up'"):
        moves_the_surface(unlabelled, "level", levels[0])
    result = md.letkf(unlabelled, row, variable="T", update=["T"], radius={"horizontal": "300 km", "level": 1})
    assert (result["T"] != unlabelled["T"]).any()
    ds = columns("level", levels, {}).assign_coords(p=("level", [300, 900, 1000], {"units": "hPa"}))
    assert moves_the_surface(ds, "level", levels[-1])


def at(ds, name, values, radius_name=None, **attrs):
    table = pd.DataFrame({"lat": 2.0, "lon": 2.0, name: values})
    table.attrs = attrs
    return priors(ds, table, {"horizontal": "300 km", radius_name or name: 1e4}, variable="T")


def test_positive_is_obeyed_on_both_sides(tmp_path):
    up, down = columns("z", [0, -10, -50], UP, [20, 18, 10]), columns("altitude", [0, 10, 50], DOWN, [20, 18, 10])
    assert at(up, "z", [5, 30], positive={"z": "down"}) == pytest.approx([19, 14])
    assert at(up, "depth", [5, 30], "z") == pytest.approx([19, 14])
    assert at(up, "depth", [5, 30]) == pytest.approx([19, 14])
    assert at(up, "z", [-5, -30]) == pytest.approx([19, 14])
    assert at(down, "altitude", [5, 30]) == pytest.approx([19, 14])
    assert at(down, "altitude", [-5, -30]) == pytest.approx([19, 14])
    assert at(up, "z", [5, 30]) == pytest.approx([19, 14])
    with pytest.raises(ValueError, match="has both signs"):
        at(up, "z", [-5, 20, 30])
    cast = xr.Dataset({"t": ("n", [0.0, 0]), "lat": ("n", [2, 2]), "lon": ("n", [2, 2])})
    cast["altitude"] = "n", [10, 50], DOWN | {"standard_name": "altitude"}
    cast.to_netcdf(tmp_path / "cast.nc")
    ds = up.rename(z="altitude")
    for table in (cast, md.read_observations(tmp_path / "cast.nc")):
        assert priors(ds, table, {"horizontal": "300 km", "altitude": 9}, variable="T") == pytest.approx([18, 10])
        assert priors(ds, table, "300 km", variable="T") == pytest.approx([18, 10])  # as layers


@pytest.mark.parametrize("varying", [False, True])
def test_the_ends_of_a_column(varying):
    def sea(levels, profile):
        ds = columns("deptht", levels, DOWN, profile)
        return ds.assign_coords(depth=(ds.deptht + 0 * ds.lat).assign_attrs(DOWN)) if varying else ds

    np.testing.assert_allclose(at(sea([5, 6, 10], [20, 18, 10]), "depth", [0, 4, 12, 12.1]), [20, 20, 10, np.nan])
    shelf = sea([5, 50, 200, 1000], [25, 20, 15, np.nan])
    np.testing.assert_allclose(at(shelf, "depth", [125, 600, 601, 999]), [17.5, 15, np.nan, np.nan])


def test_bounds_say_how_far_a_cell_reaches():
    ds = columns("height", [10, 20], UP | {"bounds": "edges"}, [1, 2]).assign(
        edges=(("height", "side"), [[0, 15], [15, 22]])
    )
    np.testing.assert_allclose(at(ds, "height", [-1, 1, 22, 23]), [np.nan, 1, 2, np.nan])


def test_a_slope_does_not_mix_the_levels():
    ds = columns("depth", [0, 100], DOWN, [20, 10])
    ds["T"][:, 1, :, 3:] = np.nan
    table = {"lat": 2.0, "lon": 2.7, "depth": [30, 70]}
    assert priors(ds, table, {"horizontal": "300 km", "depth": 90}, variable="T") == pytest.approx([17, 13])


@pytest.mark.parametrize("sample", [None, "nearest"])
@pytest.mark.parametrize("declared", [True, False])
def test_each_member_is_sampled_on_its_own_levels(sample, declared):
    a, b = np.array([0.1, 0.2, 0.15, 0.1, 0.05, 0]), np.array([0, 0.2, 0.5, 0.7, 0.85, 1])
    ds = columns("lev", 1000 * (a + b), HYBRID | {"formula_terms": "a: hyam b: hybm p0: P0 ps: PS"} if declared else {})
    ds = ds.assign(hyam=("lev", a), hybm=("lev", b), P0=((), 1e5, {"units": "Pa"}))
    ds["PS"] = (900 + 80 * ds.sfc + ds.lon).assign_attrs(units="hPa")
    pressure = (ds.hyam * 1000 + ds.hybm * ds.PS).transpose("member", "lev", ...)
    ds["T"] = np.sqrt(pressure).transpose("lev", ..., "member")
    table = pd.DataFrame(
        {"lat": 2.0, "lon": [1.0, 2, 3, 4], "pressure": [200.0, 600, 690, 720], "value": 20.0, "error": 9.0}
    )
    keywords = {"radius": {"horizontal": "300 km", "pressure": "200 hPa"}, "variable": "T", "sample": sample}
    seen = md.observe(ds, table, **keywords, blocks={"lev": 1, "lon": 2}).filter(like="prior_").values
    for row, (lon, wanted) in enumerate(zip(table.lon, table.pressure)):
        own = pressure.sel(lat=2, lon=lon).values
        nearest = own[range(len(NOISE)), abs(own - wanted).argmin(axis=1)] ** 0.5
        np.testing.assert_allclose(
            seen[row], nearest if sample else [np.interp(wanted, each, each**0.5) for each in own]
        )
    xr.testing.assert_identical(
        md.letkf(ds, table, **keywords, blocks={"lev": 1, "lon": 2}), md.letkf(ds, table, **keywords)
    )


S, C = np.array([-0.9, -0.5, -0.1]), np.array([-0.8, -0.3, -0.05])
TERMS = {
    "s": ("k", S),
    "C": ("k", C),
    "eta": 1.0,
    "depth": 100.0,
    "hc": 20.0,
    "a": 3.0,
    "b": 0.4,
    "top": 5e3,
    "ps": 1e5,
}


@pytest.mark.parametrize(
    ("standard", "terms"),
    [
        ("ocean_sigma_coordinate", "sigma: s eta: eta depth: depth"),
        ("ocean_s_coordinate_g2", "s: s C: C eta: eta depth: depth depth_c: hc"),
        ("atmosphere_sigma_coordinate", "sigma: up ps: ps ptop: top"),
        ("atmosphere_ln_pressure_coordinate", "p0: ps lev: up"),
    ],
)
def test_formulas_agree_with_cf_xarrays(standard, terms):
    import cf_xarray  # noqa: F401

    ds = columns("k", S, {"standard_name": standard, "formula_terms": terms}, [1, 2, 3]).assign(
        TERMS | {"up": ("k", -S)}
    )
    ds["depth"] = (ds.depth + 0 * ds.lat * ds.lon).assign_attrs(standard_name="sea_floor_depth_below_geoid")
    ds.eta.attrs["standard_name"] = "sea_surface_height_above_geoid"
    theirs = ds.copy()
    theirs.cf.decode_vertical_coords(outnames={"k": "result"})
    levels = theirs.result.isel(lat=2, lon=2, missing_dims="ignore").values
    name, sign = ("depth", -1) if standard.startswith("ocean") else ("pressure", 1)
    assert at(ds, name, sign * levels) == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("standard", ["ocean_s_coordinate", "ocean_s_coordinate_g1", "ocean_s_coordinate_g2"])
def test_s_levels_run_from_the_floor_to_the_surface(standard):
    terms = "s: k C: k eta: eta depth: depth a: a b: b depth_c: hc"
    ds = columns("k", [-1.0, 0], {"standard_name": standard, "formula_terms": terms}, [0, 101]).assign(
        {name: TERMS[name] for name in ("eta", "depth", "a", "b", "hc")}
    )
    assert at(ds, "depth", [100, 49, -1]) == pytest.approx([0, 51, 101])


@pytest.mark.parametrize(
    ("terms", "a", "a_unit", "p0", "p0_unit", "ps", "ps_unit"),
    [
        ("a: hyam b: hybm p0: P0 ps: PS", 100, "hPa", 1000, "hPa", 1000, "hPa"),
        ("a: hyam b: hybm p0: P0 ps: PS", 1e4, "Pa", 1e5, "Pa", 1000, "mb"),
        ("a: hyam b: hybm p0: P0 ps: PS", 0.1, "1", 1e5, None, 1000, "hPa"),
        ("a: hyam b: hybm p0: P0 ps: PS", 0.1, None, 1000, None, 1e5, "Pa"),
        ("ap: hyam b: hybm ps: PS", 1e4, None, 0, None, 1000, "hPa"),
        ("ap: hyam b: hybm ps: PS", 10, "kPa", 0, None, 1e5, None),
        ("", 100, "hPa", 1000, "hPa", 1e5, "Pa"),
    ],
)
def test_a_terms_unit_is_obeyed(terms, a, a_unit, p0, p0_unit, ps, ps_unit):
    ds = columns("lev", [0.99, 0.5], HYBRID | {"formula_terms": terms}, [1, 2])
    ds = ds.assign(hyam=("lev", [0.0, a]), hybm=("lev", [0.99, 0.4]), P0=p0, PS=ps + 0.0 * ds.lat * ds.lon)
    for name, unit in (("hyam", a_unit), ("P0", p0_unit), ("PS", ps_unit)):
        ds[name].attrs = {"units": unit} if unit else {}
    assert at(ds, "pressure", [990, 745, 500], units={"pressure": "hPa"}) == pytest.approx([1, 1.5, 2])


def test_cdos_coefficients_lie_along_a_dimension_of_their_own():
    ds = columns("lev", [1, 2], HYBRID | {"formula_terms": "ap: hyam b: hybm ps: aps"}, [2, 1])
    ds = ds.assign(hyam=("nhym", [1e4, 0]), hybm=("nhym", [0.4, 0.99]), aps=1e5 + 0 * ds.lat * ds.lon)
    assert at(ds, "pressure", [99000, 74500]) == pytest.approx([1, 1.5])


def test_fields_on_pressure_levels_keep_them_beside_hybrid_coefficients():
    ds = columns("plev", [1000, 500], {"units": "hPa"}, [1, 2])
    ds = ds.assign(hyam=("lev", [0, 0.1, 0.1]), hybm=("lev", [1, 0.4, 0]), P0=1e5, PS=8e4 + 0 * ds.lat * ds.lon)
    assert at(ds, "pressure", [750], units={"pressure": "hPa"}) == pytest.approx([1.5])


@pytest.mark.parametrize(("count", "fixed"), [("nsigma: n", [0, 0, -60]), ("", [np.nan, np.nan, -60])])
def test_sigma_levels_over_fixed_ones(count, fixed):
    terms = f"sigma: s eta: eta depth: depth depth_c: hc zlev: fixed {count}"
    ds = columns("k", [1, 2, 3], {"standard_name": "ocean_sigma_z_coordinate", "formula_terms": terms}, [1, 2, 3])
    ds = ds.assign(s=("k", [-0.25, -0.75, np.nan]), fixed=("k", fixed), eta=1.0, depth=100.0, hc=19.0, n=2)
    assert at(ds, "depth", [4, 14, 60]) == pytest.approx([1, 2, 3])


def test_a_formula_of_an_unknown_kind_is_refused():
    ds = columns("lev", [5, 50], DOWN | {"standard_name": "ocean_double_sigma_coordinate", "formula_terms": "z1: top"})
    with pytest.raises(ValueError, match="no kind that can be computed.*nominal levels name 'lev'"):
        at(ds, "depth", [20])


def test_nominal_levels_never_stand_in_for_a_formula():
    ds = columns("lev", [100, 900], HYBRID | {"units": "hPa", "formula_terms": "a: hyam b: hybm p0: P0 ps: PS"})
    with pytest.raises(ValueError, match="lacks.*for the nominal levels name 'lev'"):
        at(ds, "pressure", [500])


def test_a_plain_depth_needs_a_unit_where_the_state_is_not_in_metres():
    ds = columns("z_t", [500, 2e4], {"units": "centimeters", "positive": "down"}, [25, 12])
    ds["depth"] = 0 * ds.lat * ds.lon + 4000  # of the sea floor
    with pytest.raises(ValueError, match="declares no unit, and could be in m"):
        at(ds, "depth", [5, 200])
    assert at(ds, "depth", [5, 200], units={"depth": "m"}) == pytest.approx([25, 12])


@pytest.mark.parametrize("given", [{}, {"depth": np.nan}])
def test_a_surface_variable_is_observed_at_the_surface(given):
    ds, table = columns("depth", [500, 50, 5], DOWN), {"lat": [2], "lon": 2, "value": 1, "error": 1, "variable": "sfc"}
    results = (
        md.letkf(ds, table | each, radius={"horizontal": "300 km", "depth": 99}) for each in (given, {"depth": 5})
    )
    xr.testing.assert_identical(*results)
