import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from examples import (
    argo_into_ostia,
    grib_and_bufr,
    hdf4_layers,
    particle_filter,
    radar_volume,
    rain_gauges,
    stations,
    withheld_member,
    wrf,
    wrf_instruments,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("forecast", "gain"), [("t2m_fc_europe_0p5.nc", 1.1), ("t2m_fc_native_O160.nc", 1.01)])
def test_stations_improve_the_forecast_where_they_are_withheld(data, forecast, gain):
    """The native grid is sampled at the nearest point, which adds noise of its own."""
    errors = stations.main(data / "pair-t2m-synop" / forecast, data / "pair-t2m-synop/synop_2018112012.csv")
    assert errors.pop("forecast") > gain * max(errors.values())


@pytest.mark.parametrize("file", ["ens-ifs-z500/z500_ens.nc", "ens-era5/era5_members.nc"])
def test_the_letkf_moves_towards_a_withheld_member(data, file):
    before, after = withheld_member.main(data / file)
    assert after < 0.95 * before


def test_a_particle_filter_does_too(data):
    before, after = particle_filter.main(data / "ens-ifs-z500/z500_ens.nc")
    assert after < 0.5 * before


def test_radar(data, tmp_path):
    echo = radar_volume.main(data / "radar-brisbane/IDR66_20100206_111233.vol.h5", tmp_path / "a.png")
    assert 45 < echo.max() < 60
    assert echo.sel(z=2).count() > 2 * echo.sel(z=11).count() > 0


def test_argo_is_converted_to_kelvin_and_land_stays_land(data, tmp_path):
    folder = data / "pair-ostia-argo"
    rows = argo_into_ostia.main(
        folder / "ostia_monthly.nc", folder / "2901623_prof.nc", tmp_path / "a.png"
    ).observations
    used = rows[rows.rejected == ""]
    np.testing.assert_allclose(used.value, used.TEMP + 273.15, atol=1e-4)
    assert len(used) > 5
    assert abs(used.value - used.posterior).mean() < abs(used.innovation).mean()


def test_wrf(data, tmp_path):
    errors, (before, after) = wrf.main(data / "wrf-katrina/wrfout_katrina.nc", tmp_path / "a.png")
    assert errors["Analysis"] < 0.6 * errors["Forecast"]
    assert after < 0.7 * before


def test_each_instrument_lowers_the_error_alone_and_beside_the_others(data):
    errors = wrf_instruments.main(data / "wrf-katrina/wrfout_katrina.nc").mean(axis=1)
    for system in ("radar", "satellite", "soundings"):
        assert errors[system] < 0.95
        assert errors["all"] < errors[f"all but {system}"]


def test_hdf4(tmp_path):
    before, after = hdf4_layers.main(tmp_path, tmp_path / "a.png")
    assert after < 0.2 * before


def test_grib_and_bufr_agree_with_the_decoded_files(data, tmp_path):
    folder = data / "pair-t2m-synop"
    analysis = grib_and_bufr.main(folder / "t2m_grib.grib", folder / "obs_3day.bufr", tmp_path / "a.png")
    forecast, table = (
        md.open_state(folder / "t2m_fc_native_O160.nc"),
        md.read_observations(folder / "synop_2018112012.csv"),
    )
    expected = md.optimal_interpolation(forecast, table.dropna(subset="t2m_K"), value="t2m_K", **grib_and_bufr.SETTINGS)
    np.testing.assert_allclose(analysis.t2m, expected.t2m, atol=1e-3)
    assert abs(analysis.t2m - forecast.t2m).max() > 3


@pytest.mark.filterwarnings("ignore:observations lie over")
def test_the_buddy_check_improves_maps_of_rain(data, tmp_path):
    with xr.open_dataset(data / "obs-netatmo/test_dataset.nc") as gauges:
        gauges.sel(time="2017-09").drop_encoding().to_netcdf(tmp_path / "september.nc")
    before, after = rain_gauges.main(tmp_path / "september.nc", tmp_path / "a.png")
    assert after < 0.95 * before
