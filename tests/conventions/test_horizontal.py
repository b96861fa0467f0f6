"""Models' ways of giving positions, on small made-up grids."""

import numpy as np
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.conventions.angles import is_reversed
from tests.conventions.cases import EAST, NOISE, NORTH, assert_changes, changed, columns, ensemble_of, priors

AT = {"lat": [73.0], "lon": [12.0]}
LON, LAT = (xr.DataArray(each, dims=("y", "x")) for each in np.meshgrid(np.arange(0.0, 25, 2), np.arange(66.0, 80)))


@pytest.mark.parametrize(
    ("north", "east", "attrs", "scale"),
    [
        ("grid_center_lat", "grid_center_lon", {"units": "radians"}, np.pi / 180),
        ("grid_center_lat", "grid_center_lon", {"units": "degrees"}, 1),
        ("face_lat", "face_lon", {}, 1),
        ("mesh2d_face_lat", "mesh2d_face_lon", {}, 1),
        ("latCell", "lonCell", {}, np.pi / 180),
        ("latCell", "lonCell", {}, 1),
        ("clat", "clon", {"units": "radian"}, np.pi / 180),
    ],
)
def test_meshes(north, east, attrs, scale):
    lat, lon = (xr.DataArray(each.values.ravel(), dims="n") for each in (LAT, LON))
    ds = xr.Dataset({"t": 0 * lat, north: (lat * scale).assign_attrs(attrs), east: (lon * scale).assign_attrs(attrs)})
    assert_changes(changed(ds, "t", AT, "250 km"), lat, lon, 73, 12, 250)


def test_a_globe_in_radians_without_a_unit_is_refused():
    rng = np.random.default_rng(0)
    ds = xr.Dataset(
        {"t": ("n", np.zeros(300))}, {"lat": ("n", rng.uniform(-1.5, 1.5, 300)), "lon": ("n", rng.uniform(0, 6.2, 300))}
    )
    with pytest.raises(ValueError, match="suggests radians.*attribute units"):
        changed(ds, "t", AT, "2000 km")
    ds.lat.attrs["units"] = ds.lon.attrs["units"] = "radians"
    assert_changes(changed(ds, "t", AT, "2000 km"), np.degrees(ds.lat), np.degrees(ds.lon), 73, 12, 2000)


def test_ugrid_faces_lie_amid_their_nodes():
    index = np.arange(LAT.size).reshape(LAT.shape) + 1
    corners = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:], 0 * index[1:, 1:] - 9], -1)
    mesh = {"cf_role": "mesh_topology", "node_coordinates": "a b", "face_node_connectivity": "corners"}
    ds = xr.Dataset(
        {"mesh": ((), 0, mesh), "corners": (("face", "corner"), corners.reshape(-1, 5), {"start_index": 1})}
    )
    ds = ds.assign(a=("node", LON.values.ravel(), EAST), b=("node", LAT.values.ravel(), NORTH))
    ds["t"] = "face", np.zeros(ds.sizes["face"]), {"mesh": "mesh", "location": "face"}
    lat, lon = (xr.DataArray(each.values[1:, 1:].ravel() - half, dims="face") for each, half in ((LAT, 0.5), (LON, 1)))
    assert_changes(changed(ds, "t", AT, "250 km"), lat, lon, 73, 12, 250)


def pop(**variables):
    coords = {"TLAT": LAT.assign_attrs(NORTH), "TLONG": LON.assign_attrs(EAST)}
    coords |= {"ULAT": (LAT + 0.5).assign_attrs(NORTH), "ULONG": (LON + 1).assign_attrs(EAST)}
    return xr.Dataset(
        {name: (0 * LAT).assign_attrs(attrs) for name, attrs in variables.items()}, dict(reversed(coords.items()))
    )


@pytest.mark.parametrize(
    ("name", "attrs", "grid"),
    [
        ("TEMP", {}, "T"),
        ("UVEL", {}, "U"),
        ("odd", {"grid_loc": "3221"}, "U"),
        ("odd", {"coordinates": "TLONG TLAT"}, "T"),
    ],
)
def test_pop(name, attrs, grid):
    ds = pop(SALT={}, unknown={}, **{name: attrs})
    assert_changes(changed(ds, name, AT, "250 km", "SALT"), ds[f"{grid}LAT"], ds[f"{grid}LONG"], 73, 12, 250)


def test_a_variable_that_could_lie_on_either_grid_is_refused():
    with pytest.raises(ValueError, match=r"'odd' could lie at.*ds\['odd'\].attrs\['coordinates'\]"):
        changed(pop(odd={}), "odd", AT, "250 km")


def test_nemo_velocities_lie_on_their_own_points():
    ds = xr.Dataset({"tn": 0 * LAT, "un": 0 * LAT, "nav_lat": LAT, "nav_lon": LON, "gphit": LAT, "glamt": LON})
    ds = ds.assign(gphiu=LAT, glamu=LON + 1).expand_dims("time_counter")
    ds = ds.assign({name: ds[name].squeeze() for name in ("nav_lat", "nav_lon")})
    assert_changes(changed(ds, "tn", AT, "250 km"), LAT, LON, 73, 12, 250)
    assert_changes(changed(ds, "un", AT, "250 km", "tn"), LAT, LON + 1, 73, 12, 250)


def test_true_positions_win_over_nominal_ones():
    lat, lon = (each.rename(y="yh", x="xh") for each in (LAT + LON / 4, LON))
    ds = xr.Dataset({"t": 0 * lat, "u": (("yh", "xq"), np.zeros(lat.shape)), "geolat": lat, "geolon": lon})
    ds = ds.assign_coords(
        yh=("yh", LAT.values[:, 0], NORTH), xh=("xh", LON.values[0], EAST), xq=("xq", LON.values[0] + 1, EAST)
    )
    assert_changes(changed(ds, "t", AT, "250 km"), lat, lon, 73, 12, 250)
    with pytest.raises(ValueError, match="'xq yh' are only nominal"):
        changed(ds, "u", AT, "250 km", "t")
    ds.yh.attrs["long_name"] = "h point nominal latitude"
    with pytest.raises(ValueError, match="call themselves nominal.*remove their attribute long_name"):
        changed(ds[["t"]], "t", AT, "250 km")


def test_true_positions_beside_a_rotated_pole():
    pole = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 40}
    ds = xr.Dataset({"t": 0 * LAT, "pole": ((), 0, pole | {"grid_north_pole_longitude": -170})})
    ds = ds.assign_coords(y=("y", LAT.values[:, 0], NORTH), x=("x", LON.values[0], EAST))
    with pytest.raises(ValueError, match="declare that they are true positions, but 'pole' has a rotated pole"):
        changed(ds, "t", AT, "250 km")
    ds.y.attrs["standard_name"] = "latitude"  # as after regridding, which leaves the old mapping behind
    assert_changes(changed(ds, "t", AT, "250 km"), ds.y, ds.x, 73, 12, 250)
    ds.t.attrs["grid_mapping"] = "pole"
    with pytest.raises(ValueError, match="has a rotated pole"):
        changed(ds, "t", AT, "250 km")


@pytest.mark.parametrize("unit", ["degrees_west", "degW", "W", "deg S", "W+/E-", "degrees (west positive)"])
def test_units_that_count_the_other_way(unit):
    assert is_reversed(unit)


@pytest.mark.parametrize("unit", [None, "degrees_east", "N+/S-", "deg N/S", "degE/W", "deg, west is negative", "S-"])
def test_units_that_count_the_usual_way(unit):
    assert not is_reversed(unit)


def test_repeating_a_regular_grids_coordinates_keeps_it_regular():
    ds = xr.Dataset({"t": LAT, "lat2d": LAT.assign_attrs(NORTH), "lon2d": LON.assign_attrs(EAST)})
    ds = ds.assign_coords(lat=LAT[:, 0], lon=LON[0])
    assert priors(ds, {"lat": [70.25], "lon": [3]}, "250 km", variable="t") == pytest.approx(70.25)


def test_a_fill_value_among_the_positions_places_no_point():
    ds = xr.Dataset(
        {"t": 0 * LAT}, {"lat": LAT.where(LON != 14, 9.969209968386869e36), "lon": LON.where(LON != 10, 1e20)}
    )
    assert_changes(changed(ds, "t", AT, "250 km"), LAT.where((LON != 14) & (LON != 10)), LON, 73, 12, 250)


LAMBERT = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [60, 75], "earth_radius": 6371000}
LAMBERT |= {"longitude_of_central_meridian": -10, "latitude_of_projection_origin": 70}


@pytest.mark.parametrize("radius", ["120 km", {"x": "120 km", "y": "120 km"}])
@pytest.mark.parametrize(("unit", "metres"), [("m", 1), ("km", 1000)])
def test_a_projection_in_the_unit_of_its_axes(radius, unit, metres):
    x, y = np.arange(2e5, 1.6e6, 4e4), np.arange(0, 9e5, 4e4)
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((len(y), len(x))), {"grid_mapping": "map"})})
    ds = ds.assign_coords(y=("y", y / metres, {"units": unit}), x=("x", x / metres, {"units": unit}))
    ds["map"] = (), 0, LAMBERT | {"false_easting": 3e5 / metres}
    at = pyproj.Proj("+proj=lcc +lat_1=60 +lat_2=75 +lat_0=70 +lon_0=-10 +R=6371000 +x_0=3e5")(12, 73)
    expected = np.hypot(x - at[0], y[:, None] - at[1]) <= 1.2e5
    np.testing.assert_array_equal(changed(ds, "t", AT, radius), expected)
    np.testing.assert_array_equal(
        changed(ds, "t", AT | {"x": [at[0] / metres], "y": [at[1] / metres]}, radius), expected
    )
    assert expected.any()


def test_a_geographic_crs_makes_x_and_y_angles():
    ds = xr.Dataset({"t": 0 * LAT}, {"y": LAT.values[:, 0], "x": LON.values[0]})
    ds.coords["spatial_ref"] = (), 0, {"spatial_ref": pyproj.CRS.from_epsg(4326).to_wkt()}
    assert_changes(changed(ds, "t", AT | {"x": [0], "y": [0]}, "250 km"), ds.y, ds.x, 73, 12, 250)


@pytest.mark.parametrize(
    "method",
    [
        lambda *args, **keywords: md.letkf(*args, error=1, **keywords),
        lambda *args, **keywords: md.letkf(*args, error=1, operator=lambda state: state.sfc, **keywords),
        lambda *args, **keywords: md.ensrf(*args, error=1, **keywords),
        lambda *args, **keywords: md.optimal_interpolation(
            *args, error=1, length_scale=99, background_error=1, **keywords
        ),
        md.cressman,
    ],
)
def test_a_dimension_of_length_one_and_members_under_any_name(method):
    ds, table = columns("z", [0], {})[["sfc"]], {"lat": [2.2], "lon": [2.0], "value": [1.0]}
    other = ds.expand_dims("time_counter").expand_dims("Time", -1).rename(member="run")
    other.coords["run"] = "run", range(len(NOISE)), {"standard_name": "realization"}
    np.testing.assert_array_equal(
        method(other, table, radius="200 km").sfc.squeeze(), method(ds, table, radius="200 km").sfc
    )


@pytest.mark.parametrize("dim", ["member", "Ensemble", "run"])
@pytest.mark.parametrize("labels", [[1, 1, 1], [4, 5, 6]])
def test_member_files_with_a_dimension_of_one_member(tmp_path, dim, labels):
    ds = ensemble_of(xr.Dataset({"t": ("x", [0.0, 1])})).rename(member=dim)
    for number, label in enumerate(labels):
        member = ds.isel({dim: [number]}).assign_coords({dim: (dim, [label], {"standard_name": "realization"})})
        member.to_netcdf(tmp_path / f"{number}.nc")
    table = {"x": [0], "value": [1], "error": [1]}
    result = md.letkf(md.open_state(tmp_path / "*.nc"), table, radius=2)
    np.testing.assert_array_equal(result.t, md.letkf(ds.isel({dim: range(3)}), table, radius=2, member=dim).t)
