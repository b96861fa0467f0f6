"""Write the small, made-up files that a how-to page of the manual starts from, into the current folder.

    python sample_files.py ocean|wrf|stations|radar|swath|filter|cycle|cloud

The names, dimensions and attributes are those of real files. The values are random waves: each member is one draw,
and the observations are noisy readings of one more draw, the truth.
"""

import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyproj
import xarray as xr

TRUTH = 0  # the seed of the truth; members count from 1
NORTH = {"units": "degrees_north"}
EAST = {"units": "degrees_east"}


def waves(seed, *positions):
    """Return a smooth random field with a variance of 1, whose features are about one unit of position wide."""
    rng = np.random.default_rng(seed)
    phases = np.stack(np.broadcast_arrays(*positions), axis=-1) @ rng.normal(size=(len(positions), 32))
    return np.cos(phases + rng.uniform(0, 2 * np.pi, 32)).sum(axis=-1) / 4


def write_volume(path, site, angles, step, quantity, measure):
    """Write a radar's volume in ODIM. `measure(lon, lat, z, bearing, angle)` gives each gate a value, or NaN."""

    def describe(group, **attrs):
        group.attrs.update({key: np.bytes_(each) if isinstance(each, str) else each for key, each in attrs.items()})

    lon, lat, height = site
    azimuth, slant = np.meshgrid(np.arange(1.0, 360, 2), step * np.arange(0.5, 80), indexing="ij")
    with h5py.File(path, "w") as file:
        describe(file, Conventions="ODIM_H5/V2_2")
        describe(file.create_group("what"), object="PVOL", date="20240601", time="120000", source="PLC:sample")
        describe(file.create_group("where"), lon=lon, lat=lat, height=height)
        for number, angle in enumerate(angles, 1):
            ground = slant * np.cos(np.radians(angle))
            z = height + slant * np.sin(np.radians(angle)) + ground**2 / (2 * 4 / 3 * 6371000)
            start = np.full(slant.shape, lon), np.full(slant.shape, lat)
            east, north, back = pyproj.Geod(ellps="WGS84").fwd(*start, azimuth, ground)
            values = measure(east, north, z, np.radians(back + 180), np.radians(angle))
            sweep = file.create_group(f"dataset{number}")
            times = {"startdate": "20240601", "starttime": "120000", "enddate": "20240601", "endtime": "120030"}
            describe(sweep.create_group("what"), product="SCAN", **times)
            shape = {"nrays": 180, "nbins": 80, "rscale": step, "rstart": 0.0, "a1gate": 0}
            describe(sweep.create_group("where"), elangle=angle, **shape)
            sweep["data1/data"] = np.nan_to_num(2 * (values + 32)).round().astype("u1")
            packing = {"gain": 0.5, "offset": -32.0, "nodata": 255.0, "undetect": 0.0}
            describe(sweep.create_group("data1/what"), quantity=quantity, **packing)


def ocean(rng):
    """Write 20 NEMO restarts and their mesh, a GHRSST level 3 file, an Argo profile file, and an altimeter's tracks."""

    def water(seed, lon, lat, depth):
        eddies = waves([seed, 0], lon / 1.5, lat / 1.5, depth / 500) * np.exp(-depth / 700)
        temperature = 4 + (14 - 0.4 * (lat - 40)) * np.exp(-depth / 500) + eddies
        return temperature, 35 + np.exp(-depth / 800) + 0.12 * eddies

    def floor(lon, lat):
        return 1200 * (-10 + np.sin(lat / 1.5) - lon)  # its depth, which is negative on land

    def sea_level(seed, lon, lat):
        """Warm water stands higher. The mean is left out, as if the mean dynamic topography were flat."""
        depth = np.arange(25.0, 1300, 50)
        eddies = waves([seed, 0], lon[..., None] / 1.5, lat[..., None] / 1.5, depth / 500) * np.exp(-depth / 700)
        return 2e-4 * 50 * eddies.sum(axis=-1)

    j, i = np.mgrid[:36, :44]
    lon = -21 + 0.3 * i + 0.02 * j
    lat = 36 + 0.25 * j + 0.01 * i
    levels = np.array([0.5, 10, 30, 60, 100, 170, 260, 380, 530, 720, 950, 1250], "f4")
    sea = levels[:, None, None] < floor(lon, lat)
    dims = ("time_counter", "nav_lev", "y", "x")
    grid = xr.Dataset({"nav_lon": (dims[2:], lon.astype("f4")), "nav_lat": (dims[2:], lat.astype("f4"))})
    grid = grid.assign_coords(nav_lev=levels, time_counter=[0.0])
    grid.assign(tmask=(dims, sea[None].astype("i1"))).to_netcdf("mesh_mask.nc")
    for member in range(1, 21):
        tn, sn = (np.where(sea, field, 0)[None] for field in water(member, lon, lat, levels[:, None, None]))
        # NEMO keeps two time steps, now and before. The eddies drift a little between them.
        tb, sb = (np.where(sea, field, 0)[None] for field in water(member, lon + 0.002, lat, levels[:, None, None]))
        fields = {"tn": (dims, tn), "sn": (dims, sn), "tb": (dims, tb), "sb": (dims, sb)}
        for name, drift in (("sshn", 0), ("sshb", 0.002)):
            fields[name] = ("time_counter", "y", "x"), np.where(sea[0], sea_level(member, lon + drift, lat), 0)[None]
        grid.assign(**fields, kt=2160.0).to_netcdf(f"restart_{member:03}.nc")

    lat, lon = np.meshgrid(np.arange(37, 44.5, 0.1), np.arange(-20, -8, 0.1), indexing="ij")
    clear = (floor(lon, lat) > 100) & (waves(99, lon, lat) < 0.6)
    dims = ("time", "lat", "lon")
    hazy = rng.random(lon.shape) < 0.1
    sst = water(TRUTH, lon, lat, 0)[0] + 273.15 - 0.1 - 2 * hazy + rng.normal(0, 0.4, lon.shape)
    fields = {"sea_surface_temperature": sst, "sses_bias": -0.1, "sses_standard_deviation": 0.4}
    satellite = xr.Dataset(
        {name: (dims, np.where(clear, values, np.nan)[None], {"units": "kelvin"}) for name, values in fields.items()},
        {"time": pd.to_datetime(["2024-06-01"]), "lat": ("lat", lat[:, 0], NORTH), "lon": ("lon", lon[0], EAST)},
    )
    satellite["quality_level"] = dims, np.where(clear, np.where(hazy, 2, 5), 0).astype("i1")[None]
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
    satellite.to_netcdf("sst.nc", encoding={"sea_surface_temperature": packing})

    lon = rng.uniform(-19.5, -12, (40, 1))
    lat = rng.uniform(37, 44, (40, 1))
    pressure = np.geomspace(5, 1100, 16) * rng.uniform(0.9, 1.1, (40, 1))
    dims = ("N_PROF", "N_LEVELS")
    temperature, salinity = water(TRUTH, lon, lat, 0.99 * pressure)
    argo = xr.Dataset(
        {
            "PLATFORM_NUMBER": ("N_PROF", (6900001 + np.arange(40)).astype("S8")),
            "DATA_MODE": ("N_PROF", np.full(40, b"R")),
            "JULD": ("N_PROF", np.full(40, 27180.0), {"standard_name": "time", "units": "days since 1950-01-01"}),
            "LATITUDE": ("N_PROF", lat[:, 0], NORTH),
            "LONGITUDE": ("N_PROF", lon[:, 0], EAST),
            "PRES": (dims, pressure, {"units": "decibar"}),
            "TEMP": (dims, rng.normal(temperature, 0.2), {"units": "degree_Celsius"}),
            "PSAL": (dims, rng.normal(salinity, 0.03), {"units": "psu"}),
        }
    )
    flags = {f"{name}_QC": (dims, np.full(pressure.shape, b"1")) for name in ("PRES", "TEMP", "PSAL")}
    argo.assign(flags).to_netcdf("argo_prof.nc")

    track, lat = (each.ravel() for each in np.meshgrid(np.arange(16), np.arange(37, 44.5, 0.2), indexing="ij"))
    lon = -19 + track // 2 + 0.3 * (lat - 40.7) * (-1) ** track
    height = rng.normal(sea_level(TRUTH, lon, lat), 0.02)
    tracks = pd.DataFrame({"lat": lat, "lon": lon, "adt [cm]": 100 * height})
    tracks[(lon > -19.9) & (floor(lon, lat) > 1000)].round(2).to_csv("altimeter.csv", index=False)


def wrf(rng):
    """Write 20 WRF files on a staggered Lambert grid, and stations, soundings, a radar and precipitable water."""
    lambert = pyproj.Proj(proj="lcc", lat_1=30, lat_2=60, lat_0=40, lon_0=-98, R=6370000)

    def terrain(x, y):
        return 900 * np.exp(-((x - 6e5) ** 2 + y**2) / 1e11)

    def air(seed, x, y, pressure):
        """Return the temperature, the eastward and northward winds, and the mixing ratio."""
        t, u, v = (waves([seed, each], x / 2e5, y / 2e5, 2 * np.log(pressure)) for each in range(3))
        ratio = pressure / 1e5
        return 295 * ratio**0.19 + 1.5 * t, 25 - 20 * ratio + 3 * u, 3 * v, 0.01 * ratio**3 * np.exp(0.2 * t)

    def ground_pressure(height):
        return 1e5 * (1 - 0.0065 * height / 295) ** (1 / 0.19)

    def height_of(pressure):
        return 295 / 0.0065 * (1 - (pressure / 1e5) ** 0.19)

    def grid_winds(seed, x, y, pressure):
        _, east, north, _ = air(seed, x, y, pressure)
        angle = np.radians(lambert.get_factors(*lambert(x, y, inverse=True)).meridian_convergence)
        return east * np.cos(angle) - north * np.sin(angle), east * np.sin(angle) + north * np.cos(angle)

    def pressures(x, y, at_edges=False):
        edges = np.array([1, 0.99, 0.93, 0.87, 0.73, 0.63, 0.47, 0.37, 0.23, 0.17])
        eta = edges if at_edges else (edges[1:] + edges[:-1]) / 2
        return 5000 + np.multiply.outer(eta, ground_pressure(terrain(x, y)) - 5000)

    def variable(dims, values, units, at=""):
        attrs = {"units": units, "coordinates": f"XLONG{at} XLAT{at}", "stagger": {"_U": "X", "_V": "Y"}.get(at, "")}
        return ("Time", *dims), np.asarray(values, "f4")[None], attrs

    x_edges = 3e5 + 4e4 * np.arange(29)
    y_edges = -4.8e5 + 4e4 * np.arange(25)
    x, y = np.meshgrid(x_edges[1:] - 2e4, y_edges[1:] - 2e4)
    at_u = np.meshgrid(x_edges, y[:, 0])
    at_v = np.meshgrid(x[0], y_edges)
    mass = ("south_north", "west_east")
    on_u = ("south_north", "west_east_stag")
    on_v = ("south_north_stag", "west_east")
    fixed = {"Times": ("Time", [b"2024-06-01_12:00:00"]), "HGT": variable(mass, terrain(x, y), "m")}
    for at, dims, position in (("", mass, (x, y)), ("_U", on_u, at_u), ("_V", on_v, at_v)):
        lon, lat = lambert(*position, inverse=True)
        fixed[f"XLONG{at}"] = variable(dims, lon, "degree_east", at)
        fixed[f"XLAT{at}"] = variable(dims, lat, "degree_north", at)
    pressure = pressures(x, y)
    surface = ground_pressure(terrain(x, y))
    column = ("bottom_top", *mass)
    geopotential = 9.81 * height_of(pressures(x, y, at_edges=True))
    for member in range(1, 21):
        temperature, _, _, vapour = air(member, x, y, pressure)
        u10, v10 = grid_winds(member, x, y, surface)
        potential = temperature * (1e5 / pressure) ** (2 / 7)
        fields = {
            "U": variable(("bottom_top", *on_u), grid_winds(member, *at_u, pressures(*at_u))[0], "m s-1", "_U"),
            "V": variable(("bottom_top", *on_v), grid_winds(member, *at_v, pressures(*at_v))[1], "m s-1", "_V"),
            "T": variable(column, potential - 300, "K"),
            "THM": variable(column, potential * (1 + 461.6 / 287 * vapour) - 300, "K"),
            "QVAPOR": variable(column, vapour, "kg kg-1"),
            "P": variable(column, 0.002 * pressure, "Pa"),
            "PB": variable(column, 0.998 * pressure, "Pa"),
            "PH": variable(("bottom_top_stag", *mass), 0.002 * geopotential, "m2 s-2"),
            "PHB": variable(("bottom_top_stag", *mass), 0.998 * geopotential, "m2 s-2"),
            "PSFC": variable(mass, surface, "Pa"),
            "T2": variable(mass, air(member, x, y, surface)[0], "K"),
            "U10": variable(mass, u10, "m s-1"),
            "V10": variable(mass, v10, "m s-1"),
        }
        ds = xr.Dataset(fixed | fields, attrs={"TITLE": " OUTPUT FROM WRF V4.5 MODEL", "MAP_PROJ": 1, "USE_THETA_M": 1})
        encoding = {"Times": {"char_dim_name": "DateStrLen"}}
        ds.to_netcdf(f"wrfout_d01_{member:03}.nc", encoding=encoding, unlimited_dims="Time")

    def reports(number, x, y, pressure, more):
        t, u, v, _ = (rng.normal(each, error) for each, error in zip(air(TRUTH, x, y, pressure), (0.7, 1, 1, 0)))
        lon, lat = lambert(x, y, inverse=True)
        columns = {"station": number, "lat": lat, "lon": lon} | more
        return pd.DataFrame(columns | {"temperature [degC]": t - 273.15, "u [m/s]": u, "v [m/s]": v}).round(3)

    x = rng.uniform(3.5e5, 1.37e6, 100)
    y = rng.uniform(-4.3e5, 4.3e5, 100)
    height = abs(terrain(x, y) + rng.normal(0, 100, 100))
    stations = reports(72000 + np.arange(100), x, y, ground_pressure(height), {"elevation [m]": height})
    stations.to_csv("surface.csv", index=False)
    site = np.repeat(np.arange(30), 6)
    levels = np.tile([850, 700, 600, 500, 400, 300], 30)
    soundings = reports(72000 + site, x[site], y[site], 100.0 * levels, {"pressure [hPa]": levels})
    soundings.to_csv("soundings.csv", index=False)

    def doppler(lon, lat, z, bearing, angle):
        _, east, north, _ = air(TRUTH, *lambert(lon, lat), ground_pressure(z))
        velocity = (east * np.sin(bearing) + north * np.cos(bearing)) * np.cos(angle)
        return np.where(z < 8000, rng.normal(velocity, 1), np.nan)

    write_volume("radar.h5", (*lambert(1e6, 0, inverse=True), 30.0), [0.5, 1.5, 3.0], 3000.0, "VRADH", doppler)

    x = rng.uniform(3.5e5, 1.37e6, 300)
    y = rng.uniform(-4.3e5, 4.3e5, 300)
    vapour = air(TRUTH, x, y, pressures(x, y))[3]
    water = -(vapour * np.diff(pressures(x, y, at_edges=True), axis=0)).sum(axis=0) / 9.81
    lon, lat = lambert(x, y, inverse=True)
    pixels = pd.DataFrame({"lat": lat, "lon": lon, "water [cm]": rng.normal(water, 1) / 10})
    pixels.round(3).to_csv("water.csv", index=False)


def stations(rng):
    """Write a day's hourly forecast of temperature over hills, and the reports of 80 stations. One is faulty."""

    def hills(lon, lat):
        return 700 + 250 * waves(7, lon / 0.25, lat / 0.2)

    def forecast(hour, height):
        return 288 - 5 * np.cos((hour - 3) * np.pi / 12) - 0.0065 * height

    hours = np.arange(24)
    times = pd.date_range("2024-05-01", periods=24, freq="h")
    lat = np.linspace(47, 49, 41)
    lon = np.linspace(8, 11, 46)
    height = hills(lon, lat[:, None])
    fields = {
        "t2m": (("time", "latitude", "longitude"), forecast(hours[:, None, None], height), {"units": "K"}),
        "orog": (("latitude", "longitude"), height, {"units": "m", "standard_name": "surface_altitude"}),
    }
    coords = {"time": times, "latitude": ("latitude", lat, NORTH), "longitude": ("longitude", lon, EAST)}
    xr.Dataset(fields, coords).to_netcdf("forecast.nc")

    station = np.tile(np.arange(80), 24)
    hour = np.repeat(hours, 80)
    lat = rng.uniform(47, 49, 80)[station]
    lon = rng.uniform(8, 11, 80)[station]
    height = hills(lon, lat) + rng.normal(0, 120, 80)[station]
    truth = forecast(hour, height) + 1.5 * waves(TRUTH, lon * 74 / 40, lat * 111 / 40, hour / 4)
    measured = rng.normal(truth, 0.5) - 273.15 + 7 * (station == 7)
    table = {"time": times[hour], "station": 10700 + station, "lat": lat, "lon": lon, "elevation [m]": height.round()}
    table = pd.DataFrame(table | {"temperature [degC]": measured.round(1)})
    table[rng.random(len(table)) > 0.03].to_csv("stations.csv", index=False)  # some reports are missing


def radar(rng):
    """Write the ODIM volumes of three radars that see one band of rain. The last reads 3 dB too high."""

    def rain(bias, lon, lat, z, *_):
        x = 68 * (lon - 5)
        y = 111 * (lat - 52)
        dbz = 38 - ((y - 0.5 * x) / 11) ** 2 + 6 * waves(TRUTH, x / 9, y / 9) - (z / 1500) ** 2
        return np.where(dbz > 5, rng.normal(dbz, 1) + bias, np.nan)

    sites = {"north": (5.0, 52.5, 50.0), "west": (4.3, 51.8, 20.0), "east": (5.7, 51.8, 140.0)}
    for name, site in sites.items():
        measure = partial(rain, 3 if name == "east" else 0)
        write_volume(f"radar_{name}.h5", site, [0.5, 1.5, 3.0, 5.0, 9.0], 1000.0, "DBZH", measure)


def swath(rng):
    """Write a granule of GPM's product 2AKu, with the height of the bright band."""
    along, across = np.mgrid[-68:69, -24:25] * 0.045
    lat = -27.7 - 0.9 * along + 0.42 * across
    lon = 153.1 + 0.48 * along + across
    rain = waves(TRUTH, lon * 1.5, lat * 1.5)
    height = rng.normal(3900 + 100 * (lat + 28), 120)
    height = np.select([rain < 0, rng.random(lat.shape) < 0.3], [-1111.1, 0], height)  # no rain, or no bright band
    arrays = {"Latitude": (lat, "degrees"), "Longitude": (lon, "degrees"), "CSF/heightBB": (height, "m")}
    with h5py.File("2A.GPM.Ku.sample.HDF5", "w") as file:
        for name, (values, unit) in arrays.items():
            stored = file.create_dataset(f"NS/{name}", data=values, dtype="f4")
            stored.attrs.update(DimensionNames=np.bytes_("nscan,nray"), units=np.bytes_(unit))
            stored.attrs["_FillValue"] = np.float32(-9999.9)


def own_filter(rng):
    """Write an ensemble of sea-level pressure as ECMWF stores it, and ships' reports. A tenth are far off."""

    def pressure(seed, lon, lat):
        return 101300 - 80 * (lat - 50) + 300 * waves(seed, lon / 6, lat / 4)

    lat = np.arange(62.0, 37, -1)
    lon = np.arange(-45.0, -9)
    members = [pressure(member, lon, lat[:, None]) for member in range(1, 21)]
    coords = {"number": np.arange(1, 21), "latitude": ("latitude", lat, NORTH), "longitude": ("longitude", lon, EAST)}
    xr.Dataset({"msl": (list(coords), members, {"units": "Pa"})}, coords).to_netcdf("ensemble.nc")
    lat = rng.uniform(38, 62, 400)
    lon = rng.uniform(-45, -10, 400)
    measured = rng.normal(pressure(TRUTH, lon, lat), 50) + rng.choice([0, -1000, 1000], 400, p=[0.9, 0.05, 0.05])
    pd.DataFrame({"lat": lat, "lon": lon, "pressure_msl [hPa]": measured / 100}).round(2).to_csv(
        "ships.csv", index=False
    )


MODEL = '''"""Advance the Lorenz-96 model by 0.1 units of time: python model.py INPUT.nc OUTPUT.nc"""

import shutil
import sys

import netCDF4
import numpy as np


def advance(u):
    for _ in range(50):
        u = u + 0.002 * ((np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + 8)
    return u


if __name__ == "__main__":
    with netCDF4.Dataset(shutil.copy(*sys.argv[1:]), "r+") as restart:
        restart["u"][:] = advance(restart["u"][:].data)
        restart["time"][:] += 12
'''


def cycle(rng):
    """Write a model that is a program, the restart files of 6 members, and 4 files of observations."""
    Path("model.py").write_text(MODEL)
    model = {"__name__": "model"}
    exec(MODEL, model)
    truth = rng.normal(2, 3, 80)
    x = np.arange(80)
    for _ in range(50):
        truth = model["advance"](truth)
    for folder in ("first", "observations"):
        Path(folder).mkdir(exist_ok=True)
    guess = rng.normal(truth, 1.5)
    for member in range(1, 7):
        coords = {"time": ("time", [0.0], {"units": "hours since 2024-06-01"}), "x": x}
        restart = xr.Dataset({"u": (("time", "x"), rng.normal(guess, 1.5)[None], {"units": "m s-1"})}, coords)
        restart.to_netcdf(f"first/mem{member}.nc")
    for time in pd.date_range("2024-06-01 12:00", periods=4, freq="12h"):
        truth = model["advance"](truth)
        table = {"time": time, "x": x, "value": rng.normal(truth, 0.5).round(2), "error": 0.5}
        pd.DataFrame(table).to_csv(f"observations/{time:%Y%m%d%H}.csv", index=False)


def cloud(rng):
    """Write an ensemble of temperature that drifts east round the globe, and 3 folders of Parquet files."""

    def temperature(seed, lon, lat):
        east = np.radians(lon)
        return 290 - 0.5 * (lat - 30) + 3 * waves(seed, 2 * np.cos(east), 2 * np.sin(east), lat / 20)

    lat = np.arange(20.0, 72, 2.5)
    lon = np.arange(0.0, 360, 5)
    members = [temperature(member, lon, lat[:, None]) for member in range(1, 21)]
    coords = {"latitude": ("latitude", lat, NORTH), "longitude": ("longitude", lon, EAST)}
    xr.Dataset({"t": (("member", *coords), members, {"units": "K"})}, coords).to_netcdf("ensemble.nc")
    for day in (1, 2, 3):
        folder = Path(f"observations/day{day}")
        folder.mkdir(parents=True, exist_ok=True)
        for part in (1, 2):
            lat = rng.uniform(20, 70, 150)
            lon = rng.uniform(0, 360, 150)
            measured = rng.normal(temperature(TRUTH, lon - 10 * day, lat), 0.5) - 273.15
            table = pd.DataFrame({"lat": lat, "lon": lon, "temperature [degC]": measured})
            table.to_parquet(folder / f"part{part}.parquet")


JOBS = {"ocean": ocean, "wrf": wrf, "stations": stations, "radar": radar, "filter": own_filter}
JOBS |= {"swath": swath, "cycle": cycle, "cloud": cloud}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](np.random.default_rng(0))
