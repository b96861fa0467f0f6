"""Every grid mapping of CF's appendix F, against PROJ's own description of the same map."""

import numpy as np
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md
from tests.conventions.cases import assert_changes, changed, priors

ORIGIN = {"latitude_of_projection_origin": 40.0, "longitude_of_projection_origin": -95.0}
CONE = {"latitude_of_projection_origin": 40.0, "longitude_of_central_meridian": -95.0}
MERIDIAN = {"longitude_of_central_meridian": -95.0}
POLE = {"latitude_of_projection_origin": 90.0, "straight_vertical_longitude_from_pole": -95.0}
SOUTH = ORIGIN | {"latitude_of_projection_origin": -90.0}
HEIGHT = {"perspective_point_height": 35786023.0}
SATELLITE = HEIGHT | {"longitude_of_projection_origin": -95.0}
MAPS = [
    ("albers_conical_equal_area", CONE | {"standard_parallel": [30, 45]}, "aea +lat_0=40 +lat_1=30 +lat_2=45"),
    ("albers_conical_equal_area", CONE | {"standard_parallel": 35}, "aea +lat_0=40 +lat_1=35 +lat_2=35"),
    ("azimuthal_equidistant", ORIGIN, "aeqd +lat_0=40"),
    ("geostationary", SATELLITE | {"sweep_angle_axis": "x"}, "geos +h=35786023 +sweep=x"),
    ("geostationary", SATELLITE | {"fixed_angle_axis": "x"}, "geos +h=35786023 +sweep=y"),
    ("lambert_azimuthal_equal_area", ORIGIN, "laea +lat_0=40"),
    ("lambert_azimuthal_equal_area", CONE, "laea +lat_0=40"),
    ("lambert_conformal_conic", CONE | {"standard_parallel": 35}, "lcc +lat_0=40 +lat_1=35 +lat_2=35"),
    ("lambert_conformal_conic", CONE | {"standard_parallel": 40}, "lcc +lat_0=40 +lat_1=40"),
    ("lambert_conformal_conic", ORIGIN | {"standard_parallel": "30 60"}, "lcc +lat_0=40 +lat_1=30 +lat_2=60"),
    ("lambert_cylindrical_equal_area", MERIDIAN | {"standard_parallel": 30}, "cea +lat_ts=30"),
    ("lambert_cylindrical_equal_area", MERIDIAN | {"scale_factor_at_projection_origin": 0.8}, "cea +k_0=0.8"),
    ("mercator", ORIGIN | {"standard_parallel": 40, "scale_factor_at_projection_origin": 1}, "merc +lat_ts=40"),
    ("mercator", MERIDIAN | {"scale_factor_at_projection_origin": 0.9}, "merc +k_0=0.9"),
    ("oblique_mercator", ORIGIN | {"azimuth_of_central_line": 30}, "omerc +lat_0=40 +lonc=-95 +alpha=30 +gamma=0"),
    ("orthographic", ORIGIN, "ortho +lat_0=40"),
    ("polar_stereographic", POLE | {"standard_parallel": 60}, "stere +lat_0=90 +lat_ts=60"),
    ("polar_stereographic", POLE | {"scale_factor_at_projection_origin": 0.97}, "stere +lat_0=90 +k_0=0.97"),
    ("polar_stereographic", SOUTH | {"standard_parallel": 70}, "stere +lat_0=-90 +lat_ts=-70"),
    ("sinusoidal", MERIDIAN, "sinu"),
    ("stereographic", ORIGIN | {"scale_factor_at_projection_origin": 0.9}, "stere +lat_0=40 +k_0=0.9"),
    ("transverse_mercator", ORIGIN | {"scale_factor_at_projection_origin": 0.9}, "tmerc +lat_0=40 +k_0=0.9"),
    ("vertical_perspective", ORIGIN | HEIGHT, "nsper +lat_0=40 +h=35786023"),
]


def numbered(y, x, unit, mapping):
    """A state whose every point has a value of its own."""
    values = np.arange(len(y) * len(x), dtype=float).reshape(len(y), len(x))
    coords = {"y": ("y", y, {"units": unit}), "x": ("x", x, {"units": unit}), "crs": ((), 0, mapping)}
    return xr.Dataset({"t": (("y", "x"), values, {"grid_mapping": "crs"})}, coords)


@pytest.mark.parametrize(("name", "attrs", "definition"), MAPS)
def test_a_row_finds_its_point(name, attrs, definition):
    x, y = pyproj.Proj(f"+proj={definition} +lon_0=-95 +R=6371229 +x_0=2e5 +y_0=-1e5 +units=km")(-88, 43)
    mapping = {"grid_mapping_name": name, "earth_radius": 6371229, "false_easting": 200, "false_northing": -100}
    ds = numbered(y + np.arange(-2, 2), x + np.arange(-1, 3), "km", mapping | attrs)
    assert priors(ds, {"lat": [43], "lon": [-88]}, "5 km") == pytest.approx(9, abs=0.01)


@pytest.mark.parametrize("earth", [{"earth_radius": 6371.229}, {"semi_major_axis": 6371229}])
def test_the_size_of_the_earth(earth):
    x, y = pyproj.Proj("+proj=laea +lat_0=40 +lon_0=-95 +R=6371229 +units=km")(-88, 43)
    mapping = {"grid_mapping_name": "lambert_azimuthal_equal_area"} | ORIGIN | earth
    ds = numbered(y + np.arange(-2, 2), x + np.arange(-1, 3), "km", mapping)
    assert priors(ds, {"lat": [43], "lon": [-88]}, "5 km") == pytest.approx(9, abs=0.01)


@pytest.mark.parametrize(
    ("name", "attrs", "cause"),
    [
        ("lambert_conformal_conic", MERIDIAN | {"standard_parallel": [30, 60]}, "lacks 'latitude_of_projection"),
        ("stereographic", {"latitude_of_projection_origin": 40}, "no longitude of its origin"),
        ("mercator", ORIGIN | {"standard_parallel": 40, "scale_factor_at_projection_origin": 0.9}, "both"),
    ],
)
def test_a_mapping_that_leaves_its_place_open_is_refused_if_it_is_needed(name, attrs, cause):
    ds = numbered(np.arange(3), np.arange(3), "km", {"grid_mapping_name": name} | attrs)
    with pytest.raises(ValueError, match=f"'crs' cannot be read.*{cause}"):
        priors(ds, {"lat": [40], "lon": [-95]}, "5 km")
    assert priors(ds, {"y": [1], "x": [2]}, "5 km") == 5


@pytest.mark.parametrize(("unit", "radians"), [("rad", 1), ("microradian", 1e-6), ("degrees", np.pi / 180), ("", 1)])
def test_scan_angles_out_to_the_limb(unit, radians):
    angles = np.arange(-20, 21) * 0.008
    mapping = {"grid_mapping_name": "geostationary", "sweep_angle_axis": "x", "earth_radius": 6371000} | SATELLITE
    ds = numbered(angles[::-1] / radians, angles / radians, unit, mapping)
    satellite = pyproj.Proj("+proj=geos +h=35786023 +lon_0=-95 +sweep=x +R=6371000")
    lon, lat = satellite(*np.meshgrid(angles * 35786023, angles[::-1] * 35786023), inverse=True)
    lat, lon = (xr.DataArray(np.where(np.isfinite(each), each, np.nan), dims=("y", "x")) for each in (lat, lon))
    assert_changes(changed(ds, "t", {"lat": [50], "lon": [-70]}, "2000 km"), lat, lon, 50, -70, 2000)


STRETCHED = [(3857, 1.2e7, 1e6), (6933, 6.9e6, 1e6), (3413, -8e6, 2e6)]


def stretched(code, y, x):
    """A state on a map that is stretched about this point, and the point's latitude and longitude."""
    steps, crs = 5e4 * np.arange(-7, 8), pyproj.CRS.from_epsg(code)
    lon, lat = pyproj.Proj(crs)(*np.meshgrid(x + steps, y + steps), inverse=True)
    return numbered(y + steps, x + steps, "m", crs.to_cf()), *(xr.DataArray(a, dims=("y", "x")) for a in (lat, lon))


@pytest.mark.parametrize(("code", "y", "x"), STRETCHED)
@pytest.mark.parametrize("by_latitude", [True, False])
def test_a_stretched_map_is_measured_on_the_sphere(code, y, x, by_latitude):
    ds, lat, lon = stretched(code, y, x)
    centre = lat[7, 7].item(), lon[7, 7].item()
    row = {"lat": [centre[0]], "lon": [centre[1]]} if by_latitude else {"y": [y], "x": [x]}
    assert_changes(changed(ds, "t", row, "90 km"), lat, lon, *centre, 90)
    assert "does not keep distances" in repr(md.plan(ds, radius="90 km", observations=row))


@pytest.mark.parametrize(("code", "y", "x"), STRETCHED)
def test_a_stretched_map_is_still_sampled_linearly_and_takes_a_radius_in_its_own_unit(code, y, x):
    ds, _, _ = stretched(code, y, x)
    lon, lat = pyproj.Proj(f"EPSG:{code}")(x + 2e4, y, inverse=True)
    row = {"lat": [lat], "lon": [lon]}
    assert priors(ds, row, "90 km") == pytest.approx(112.4, abs=0.02)
    np.testing.assert_array_equal(changed(ds, "t", row, 9e4), np.hypot(ds.y - y, ds.x - x - 2e4) <= 9e4)


def test_the_map_is_found_among_several_mappings():
    ds = numbered(5410.0 + np.arange(-1, 2), 452.0 + np.arange(-1, 2), "km", pyproj.CRS(32631).to_cf())
    ds.coords["wgs84"] = (), 0, {"grid_mapping_name": "latitude_longitude"}
    ds.t.attrs["grid_mapping"] = "wgs84: lat lon crs: x y"
    lon, lat = pyproj.Proj("EPSG:32631")(452e3, 5410e3, inverse=True)
    assert priors(ds, {"lat": [lat], "lon": [lon]}, "5 km") == pytest.approx(4)


# Cells of the grid with four to a side, as astropy-healpix places them.
HEALPIX = {
    "nested": [(6, 41.81, 56.25), (47, 78.284, 225.0), (70, 0.0, 11.25), (101, 0.0, 213.75), (189, -19.471, 326.25)],
    "ring": [(6, 66.444, 112.5), (47, 30.0, 157.5), (70, 19.471, 326.25), (101, 0.0, 303.75), (189, -78.284, 135.0)],
}


@pytest.mark.parametrize(
    ("scheme", "attrs"),
    [
        ("nested", {"refinement_level": 2, "indexing_scheme": "nested"}),
        ("nested", {"healpix_nside": 4, "healpix_order": "nest"}),
        ("ring", {"refinement_level": 2, "indexing_scheme": "ring"}),
    ],
)
def test_healpix(scheme, attrs):
    ds = xr.Dataset({"t": ("n", np.zeros(192))}, {"crs": ((), 0, {"grid_mapping_name": "healpix"} | attrs)})
    cells, lat, lon = zip(*HEALPIX[scheme])
    rows = {"lat": lat, "lon": lon, "value": 1.0}
    assert tuple(np.flatnonzero(md.cressman(ds, rows, radius="2 km").t)) == cells
    part = ds.assign_coords(n=("n", range(192), {"standard_name": "healpix_index"})).isel(n=slice(1, None))
    assert tuple(part.n[md.cressman(part, rows, radius="2 km").t.values != 0]) == cells
