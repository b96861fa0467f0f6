"""MOM6, ICON, FVCOM and CICE, in small files with the names and attributes that those models write."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.conventions.cases import EAST, NOISE, NORTH, assert_changes, changed, priors
from tests.conventions.test_small_grids import AT, HILL, assert_ellipsoid, midway, tilted

METRES = {"units": "m"}
SPEED = {"units": "m s-1"}


def members(folder, ds, *perturbed):
    """Write a file for each member, and open them."""
    for number, noise in enumerate(NOISE):
        member = ds.assign({name: ds[name].copy(data=ds[name].values + noise) for name in perturbed})
        member.to_netcdf(folder / f"member{number}.nc")
    return md.open_state(folder / "member*.nc")


THICKNESS = np.array([10.0, 40, 200])[:, None, None] * (1 + HILL / 400)
MIDDLES = THICKNESS.cumsum(axis=0) - THICKNESS / 2


def mom6_restart(long_name="Layer z-rho", north=0):
    """Its axes are the positions along one row and one column. `Layer` says that it counts up."""
    lat, lon = tilted(7, 8)
    dims = "Time", "Layer", "lath", "lonh"
    layer = {"long_name": long_name, "units": "meter", "cartesian_axis": "Z", "positive": "up"}
    fields = {
        "Temp": (dims, np.array([20.0, 12, 4])[:, None, None] + np.zeros((1, 3, 7, 8)), {"units": "degC"}),
        "Salt": (dims, np.full((1, 3, 7, 8), 35.0), {"units": "PPT"}),
        "h": (dims, THICKNESS[None], METRES),
        "u": ((*dims[:3], "lonq"), np.zeros((1, 3, 7, 8)), SPEED | {"long_name": "Zonal velocity"}),
        "Kd_shear": (("Time", "Interface", *dims[2:]), np.zeros((1, 4, 7, 8))),
        "sfc": (("Time", *dims[2:]), np.zeros((1, 7, 8)), {"units": "meter"}),
    }
    axes = {
        "Layer": ("Layer", [5.0, 30, 150], layer),
        "Interface": ("Interface", [0.0, 10, 50, 250], layer),
        "lath": ("lath", lat[:, 0] + north, NORTH | {"long_name": "Latitude"}),
        "lonh": ("lonh", lon[0], EAST | {"long_name": "Longitude"}),
        "lonq": ("lonq", lon[0] + 0.175, EAST | {"long_name": "Longitude"}),
    }
    return xr.Dataset(fields, axes)


def mom6_static(restart):
    (lat, lon), (lat_u, lon_u) = tilted(7, 8), tilted(7, 8, 0, 0.5)
    fields = {"geolat": (("yh", "xh"), lat, NORTH), "geolon": (("yh", "xh"), lon, EAST)}
    fields |= {"geolat_u": (("yh", "xq"), lat_u, NORTH), "geolon_u": (("yh", "xq"), lon_u, EAST)}
    axes = {"yh": ("yh", restart.lath.values, NORTH | {"long_name": "h point nominal latitude"})}
    axes |= {"xh": ("xh", restart.lonh.values, EAST), "xq": ("xq", restart.lonq.values, EAST)}
    return xr.Dataset(fields, axes)


@pytest.mark.parametrize(("name", "east", "depths"), [("Temp", 0, MIDDLES), ("sfc", 0, MIDDLES[0]), ("u", 0.5, None)])
def test_mom6_takes_depths_from_h_and_positions_from_the_static_file(name, east, depths):
    ds = mom6_restart()
    ds = xr.merge([ds, mom6_static(ds)])
    if depths is None:  # the mean of the cells on either side, and the last cell's own at the edge
        depths = np.concatenate([midway(MIDDLES, 2), MIDDLES[..., -1:]], axis=2)
    found = changed(ds, name, AT | {"depth": [60.0]}, {"horizontal": "80 km", "depth": "70 m"}, "Temp")
    assert_ellipsoid(found, *tilted(7, 8, 0, east), AT, 80, (depths - 60) / 70)


@pytest.mark.parametrize(("unit", "factor"), [("m", 1), ("kg m-2", 1035)])
def test_mom6_from_restarts_to_restarts(tmp_path, unit, factor):
    restart = mom6_restart()
    restart["h"] = (restart.h * factor).assign_attrs(units=unit)
    ds = xr.merge([members(tmp_path, restart, "Temp", "Salt", "h", "Kd_shear"), mom6_static(restart)])
    lat, lon = tilted(7, 8)
    place = {"lat": lat[3, 4], "lon": lon[3, 4], "depth": MIDDLES[1, 3, 4], "error": 0.1}
    rows = pd.DataFrame(place | {"variable": ["Temp", "Salt"], "value": [286.15, 36], "units": ["K", "psu"]})
    settings = {"radius": {"horizontal": "80 km", "depth": "70 m"}, "update": ["Temp", "Salt", "Kd_shear"]}
    assert md.observe(ds, rows, **settings).filter(like="prior_").mean(axis=1).values == pytest.approx(
        [12, 35], abs=0.2
    )

    analysis = md.letkf(ds, rows, **settings)
    md.io.write_members(analysis[["Temp", "Salt"]], tmp_path / "member*.nc", tmp_path / "new{member}.nc")
    new = md.open_state(tmp_path / "new*.nc")
    assert new.Salt[:, 0, 1, 3, 4].mean().compute() == pytest.approx(36, abs=0.1)
    np.testing.assert_array_equal(new.h, ds.h)


def test_mom6s_land_does_not_lift_the_layers_beside_it():
    ds, (lat, lon) = mom6_restart(), tilted(7, 8, 0, 0.4)
    ds = xr.merge([ds, mom6_static(ds)])
    ds["h"][..., 5:], ds["Temp"][..., 5:] = 1e-3, np.nan
    rows = {"lat": lat[3, 4], "lon": lon[3, 4], "depth": MIDDLES[:, 3, 4]}
    radius = {"horizontal": "80 km", "depth": "70 m"}
    assert priors(ds, rows, radius, variable="Temp", sample="linear") == pytest.approx([20, 12, 4], abs=0.01)


def test_mom6s_zonal_velocity_follows_its_grid():
    ds = mom6_restart()
    ds = xr.merge([ds, mom6_static(ds)]).isel(Layer=0)
    with pytest.raises(ValueError, match="'u' is a component along one of the grid's axes.*winds="):
        priors(ds, AT, "80 km", variable="u")


def test_mom6_without_h_has_depths_only_on_z_star_layers():
    rows = pd.DataFrame({"lat": 44.5, "lon": 10, "depth": [5, 90]})
    rows.attrs["positive"] = {"depth": "down"}
    radius = {"horizontal": "80 km", "depth": "70 m"}
    ds = mom6_restart("Layer pseudo-depth, -z*")[["Temp"]]
    assert priors(ds, rows, radius) == pytest.approx([20, 8])
    for long_name in ("Layer z-rho", "Layer hybrid", "Layer Target Potential Density"):
        with pytest.raises(ValueError, match=r"MOM6's conventions, but ds lacks \['h'\]"):
            priors(mom6_restart(long_name)[["Temp"]], rows, radius)


def test_mom6s_diagnostics_on_fixed_depths_keep_them():
    ds = mom6_restart().rename(Layer="zl")[["h", "Temp"]]
    ds["thetao"] = ds.Temp.rename(zl="z_l").assign_coords(z_l=("z_l", [5.0, 30, 150], METRES))
    row = {"lat": [44.5], "lon": [10], "depth": [90]}
    assert priors(ds, row, {"horizontal": "80 km", "depth": "70 m"}, variable="thetao") == pytest.approx(8)


def test_mom6s_nominal_positions_are_refused_where_they_may_be_false():
    arctic, row = mom6_restart(north=30)[["sfc"]], {"lat": [75], "lon": [10]}
    with pytest.raises(ValueError, match="'lonh lath' are nominal.*geolat"):
        priors(arctic, row, "80 km")
    arctic.lath.attrs["standard_name"] = "latitude"
    assert priors(arctic, row, "80 km") == 0

    restart = mom6_restart()
    other_static = mom6_static(restart).isel(yh=slice(1, None))
    with pytest.raises(ValueError, match="'lonh lath' are nominal"):
        priors(xr.merge([restart, other_static]), AT, "80 km", variable="sfc")


INTERFACES = HILL.ravel() + np.array([1, 0.5, 0.2, 0])[:, None] * (6000 - HILL.ravel())


def icon():
    """The levels are numbered from the top, by a coordinate that is called a height."""
    (lat, lon), radian = tilted(7, 8), {"units": "radian"}
    number = {"standard_name": "height", "long_name": "generalized_height", "axis": "Z"}
    cells = {"CDI_grid_type": "unstructured"}
    fields = {
        "temp": (("time", "height", "ncells"), np.array([250.0, 270, 285])[:, None] + np.zeros((1, 3, 56)), cells),
        "pres": (("time", "height", "ncells"), 1e5 * np.exp(-midway(INTERFACES, 0) / 8000)[None], {"units": "Pa"}),
        "w": (("time", "height_2", "ncells"), np.zeros((1, 4, 56)), SPEED | {"standard_name": "upward_air_velocity"}),
        "vn": (("time", "height", "ncells_2"), np.zeros((1, 3, 49)), SPEED | {"standard_name": "normal_velocity"}),
        "pres_sfc": (("time", "ncells"), np.zeros((1, 56)), cells),
        "z_ifc": (("height_2", "ncells"), INTERFACES, METRES),
    }
    coords = {"height": ("height", [1.0, 2, 3], number), "height_2": ("height_2", [1.0, 2, 3, 4], number)}
    for letter, dim, north, east in (("c", "ncells", lat, lon), ("e", "ncells_2", midway(lat, 1), midway(lon, 1))):
        coords[f"{letter}lat"] = dim, np.radians(north).ravel(), radian | {"standard_name": "latitude"}
        coords[f"{letter}lon"] = dim, np.radians(east).ravel(), radian | {"standard_name": "longitude"}
    return xr.Dataset(fields, coords)


@pytest.mark.parametrize("name", ["temp", "w", "vn", "pres_sfc"])
def test_icon_by_altitude(tmp_path, name):
    icon().to_netcdf(tmp_path / "icon.nc")
    ds, heights, (lat, lon) = md.open_state(tmp_path / "icon.nc"), midway(INTERFACES, 0), tilted(7, 8)
    if name == "vn":
        lat, lon, heights = midway(lat, 1), midway(lon, 1), midway(heights.reshape(3, 7, 8), 2).reshape(3, 49)
    heights = {"w": INTERFACES, "pres_sfc": INTERFACES[-1]}.get(name, heights)
    found = changed(ds, name, AT | {"altitude": [1500.0]}, {"horizontal": "80 km", "altitude": "1400 m"}, "temp")
    assert_ellipsoid(found, lat.ravel(), lon.ravel(), AT, 80, (heights - 1500) / 1400)


def test_icon_by_pressure_and_by_number():
    ds, (lat, lon) = icon(), tilted(7, 8)
    row = {"lat": [lat[3, 4]], "lon": [lon[3, 4]]}
    between = row | {"pressure": [ds.pres[0, :2, 28].mean().item()]}
    assert priors(ds, between, {"horizontal": "80 km", "pressure": "100 hPa"}, variable="temp") == pytest.approx(260)

    numbered = ds[["temp", "pres_sfc"]].rename(height="level")
    for level, is_by_the_ground in ((1, False), (3, True)):
        found = changed(numbered, "pres_sfc", row | {"level": [level]}, {"horizontal": "80 km", "level": 1}, "temp")
        assert found.any() == is_by_the_ground


@pytest.mark.parametrize("radius", ["80 km", {"horizontal": "80 km", "height": 2000}])
def test_icons_level_numbers_are_never_taken_for_heights(radius):
    with pytest.raises(ValueError, match="'height' only numbers the levels.*'altitude'"):
        priors(icon()[["temp"]], AT | {"height": [2.0]}, radius)


def test_icons_wind_across_the_edges_is_not_observed_as_it_is():
    with pytest.raises(ValueError, match="'vn' is the component across the edges"):
        priors(icon().isel(height=0), AT, "80 km", variable="vn")


def test_icon_takes_a_column_height_with_a_radius_in_altitude():
    lat, lon = tilted(7, 8)
    row = {"lat": [lat[3, 4]], "lon": [lon[3, 4]], "height": [INTERFACES[1:3, 28].mean()]}
    assert priors(icon(), row, {"horizontal": "80 km", "altitude": "1 km"}, variable="temp") == pytest.approx(270)


def fvcom():
    """Its sigma varies from node to node, and has the name of its own dimension."""
    (lat, lon), floor = tilted(7, 8), 40 + HILL.ravel() / 5
    sigma = -(np.array([1 / 6, 1 / 2, 5 / 6])[:, None] ** (1 + HILL.ravel() / 800))
    layers = {"standard_name": "ocean_sigma/general_coordinate", "positive": "up"}
    fields = {
        "temp": (("time", "siglay", "node"), np.zeros((1, 3, 56))),
        "u": (("time", "siglay", "nele"), np.zeros((1, 3, 49)), {"standard_name": "eastward_sea_water_velocity"}),
        "zeta": (("time", "node"), np.full((1, 56), 0.5), {"units": "meters"}),
        "h": ("node", floor, METRES | {"standard_name": "sea_floor_depth_below_geoid", "positive": "down"}),
    }
    coords = {"siglay": (("siglay", "node"), sigma, layers | {"formula_terms": "sigma: siglay eta: zeta depth: h"})}
    coords |= {"lat": ("node", lat.ravel(), NORTH), "lon": ("node", lon.ravel(), EAST)}
    coords |= {"latc": ("nele", midway(lat, 1).ravel(), NORTH), "lonc": ("nele", midway(lon, 1).ravel(), EAST)}
    return xr.Dataset(fields, coords), -(0.5 + sigma * (floor + 0.5))


@pytest.mark.parametrize("name", ["temp", "u"])
def test_fvcom(tmp_path, name):
    ds, depths = fvcom()
    ensemble = members(tmp_path, ds, "temp", "u")
    row = AT | {"depth": [30.0], "value": [3.0], "error": [1.0]}
    result = md.letkf(ensemble, row, variable="temp", radius={"horizontal": "80 km", "depth": "25 m"}, taper="box")
    found = (result[name] != ensemble[name]).any("member")
    if name == "u":
        depths = midway(depths.reshape(3, 7, 8), 2).reshape(3, 49)
    lat, lon = (ds.lat, ds.lon) if name == "temp" else (ds.latc, ds.lonc)
    assert_ellipsoid(found, lat.values, lon.values, AT, 80, (depths - 30) / 25)


def test_fvcom_on_a_plane_has_no_latitudes():
    ds, _ = fvcom()
    with pytest.raises(ValueError, match="'lon lat' are zero everywhere"):
        priors(ds.assign_coords(lat=0 * ds.lat, lon=0 * ds.lon), AT, "80 km", variable="zeta")


def test_a_real_fvcom_file(data):
    ds = md.open_state(data / "grids/tri_grid_example-FVCOM.nc").isel(time=[3]).compute()
    depths = -(ds.zeta[0].values + ds.siglay.values * (ds.h + ds.zeta[0]).values)
    node = int(ds.h.values.argmax())
    wanted = np.array([0.3, 0.6]) * ds.h[node].item()
    rows = {"lat": ds.lat[node].item(), "lon": ds.lon[node].item(), "depth": wanted}
    radius = {"horizontal": "2 km", "depth": "5 m"}
    expected = np.interp(wanted, depths[:, node], ds.salinity[0, :, node])
    assert priors(ds, rows, radius, variable="salinity") == pytest.approx(expected)

    found = changed(ds, "u", rows | {"depth": wanted[:1]}, radius, "salinity")
    across = oracle.great_circle(ds.latc.values, ds.lonc.values, rows["lat"], rows["lon"])
    assert found.any() and not found.values[..., across > 2].any()


@pytest.mark.parametrize("with_text", [True, False])
def test_fvcoms_exact_times_win_over_its_rounded_ones(with_text):
    exact = pd.date_range("2024-05-23", periods=3, freq="h")
    ds = xr.Dataset({"zeta": (("time", "x"), np.arange(3.0)[:, None] + np.zeros(2))})
    ds["time"] = exact - pd.Timedelta("112 s")
    if with_text:
        ds["Times"] = "time", exact.strftime("%Y-%m-%dT%H:%M:%S.%f").to_numpy("S26")
    else:
        ds = ds.assign(Itime=("time", exact.floor("D")), Itime2=("time", 3600000 * np.arange(3)))
    assert priors(ds, {"x": 0, "time": exact[1:]}, 1, variable="zeta", window="ending").tolist() == [1, 2]


@pytest.mark.parametrize("attrs", [{}, {"climatology": "edges"}])
def test_bounds_of_time_that_nothing_links(attrs):
    edges = pd.date_range("2021-01-01", periods=4, freq="MS")
    ds = xr.Dataset(
        {"t": (("time", "x"), np.arange(1.0, 4)[:, None] + np.zeros(2))}, {"time": ("time", edges[1:], attrs)}
    )
    ds["edges"] = ("time", "side"), np.stack([edges[:-1], edges[1:]], axis=1)
    row = {"x": 0, "time": ["2021-02-10"]}
    assert priors(ds, row, 1, variable="t") == 2
    ds["others"] = ds.edges + np.timedelta64(1, "D")
    with pytest.raises(ValueError, match=r"any of \['edges', 'others'\] could be the bounds"):
        priors(ds, row, 1, variable="t")


@pytest.mark.parametrize(("name", "north", "east"), [("aicen", 0, 0), ("uvel", 0.5, 0.5), ("uvelE", 0, 0.5)])
def test_cice_restarts_with_the_positions_of_a_history_file(tmp_path, name, north, east):
    dims = "ncat", "nj", "ni"
    restart = xr.Dataset(
        {"aicen": (dims, np.zeros((2, 7, 8)))} | dict.fromkeys(("uvel", "uvelE"), (dims[1:], 0 * HILL))
    )
    ds = members(tmp_path, restart, "aicen", "uvel", "uvelE")
    for letter, shift in {"T": (0, 0), "U": (0.5, 0.5), "E": (0, 0.5)}.items():
        lat, lon = tilted(7, 8, *shift)
        ds = ds.assign_coords({f"{letter}LAT": (dims[1:], lat, NORTH), f"{letter}LON": (dims[1:], lon, EAST)})
    row = AT | {"value": [1.0], "error": [1.0]}
    result = md.letkf(ds, row, radius="60 km", operator=lambda state: state.aicen.sum(axis=-1), taper="box")
    lat, lon = (xr.DataArray(each, dims=dims[1:]) for each in tilted(7, 8, north, east))
    assert_changes((result[name] != ds[name]).any("member"), lat, lon, 45.02, 10.03, 60)
