"""Land that is stored as 0 is masked by the dataset's own mask, or refused. Other zeros are values."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore:dropped")

SEA = xr.DataArray(np.arange(8) < 4, dims="x")
WOBBLE = xr.DataArray(np.linspace(-0.5, 0.5, 5), dims="member")
CUTS = [{}, {"x": 4}, {"x": 1}]

interpolate = partial(md.optimal_interpolation, length_scale=2, background_error=1, error=0.5)
letkf = partial(md.letkf, error=0.5)


def coast(name, level, members=False, **attrs):
    values = (level + WOBBLE) * SEA if members else level * SEA
    return values.astype(float).assign_attrs(attrs).to_dataset(name=name)


def nudge(ds, table, variable, **keywords):
    return md.run(
        ds.rename({variable: "t"}), oracle.nudge_trigger, oracle.nudge_aggregate, observations=table, **keywords
    )


def analyse(method, ds, x=3.4, value=None, chunks=None, **keywords):
    name = next(iter(ds.data_vars))
    value = float(ds[name].max()) + 0.25 if value is None else value
    ds = ds.chunk(chunks) if chunks else ds
    return method(
        ds, {"x": [x], "value": [value]}, radius=3, variable=name, blocks=chunks or None, **keywords
    ).compute()


@pytest.mark.parametrize("chunks", CUTS)
@pytest.mark.parametrize(
    ("method", "ds"),
    [
        (md.cressman, coast("a", 35, standard_name="sea_water_practical_salinity")),
        (md.cressman, coast("SALT", 35)),
        (md.cressman, coast("a", 18, standard_name="sea_surface_temperature", units="degC")),
        (interpolate, coast("a", 290, units="kelvin")),
        (nudge, coast("a", 35, units="PSU")),
        (md.ensrf, coast("a", 0.7, members=True, standard_name="sea_surface_height_above_geoid")),
        (letkf, coast("a", 3, members=True, long_name="Ocean temperature", units="deg C")),
        (letkf, coast("a", 15, members=True)),
    ],
)
def test_land_without_a_mask_is_refused(method, ds, chunks):
    method = partial(method, error=0.5) if method is md.ensrf else method
    with pytest.raises(ValueError, match="land stored as 0.*mask="):
        analyse(method, ds, chunks=chunks)


@pytest.mark.parametrize("chunks", CUTS)
def test_land_that_would_only_be_changed_is_refused(chunks):
    with pytest.raises(ValueError, match="mask="):
        analyse(md.cressman, coast("salt", 35), x=2, chunks=chunks)


@pytest.mark.parametrize("chunks", [{}, {"x": 6}])
def test_land_at_the_nearest_point_is_refused(chunks):
    with pytest.raises(ValueError, match="mask="):
        analyse(letkf, coast("a", 290, members=True, units="K"), x=3.6, chunks=chunks, sample="nearest")


@pytest.mark.parametrize("chunks", CUTS)
def test_land_that_the_call_leaves_alone_is_no_fault(chunks):
    assert (
        analyse(md.cressman, coast("salt", 35), x=0, chunks=chunks).salt.values.tolist() == [35.25] * 3 + [35] + [0] * 4
    )

    ds = coast("t", 1).assign(coast("salt", 35))
    result = analyse(nudge, ds, chunks=chunks)
    xr.testing.assert_equal(result.t, analyse(nudge, ds[["t"]]).t)


@pytest.mark.parametrize("chunks", CUTS[:2])
@pytest.mark.parametrize(
    ("method", "ds"),
    [
        (md.cressman, coast("a", 40, units="mm")),
        (md.cressman, coast("a", 280)),
        (md.cressman, coast("a", 30, units="K")),
        (md.cressman, coast("a", 12, standard_name="air_temperature", units="degC")),
        (md.cressman, coast("a", 0.5, standard_name="sea_surface_temperature", units="degC")),
        (letkf, coast("rain", 20, members=True)),
        (letkf, coast("a", 20, members=True, standard_name="wind_speed")),
        (letkf, coast("a", 9, members=True, standard_name="sea_ice_area_fraction", units="%")),
        (letkf, coast("a", 1, members=True)),
    ],
)
def test_other_zeros_are_values(method, ds, chunks):
    everywhere = xr.ones_like(SEA)
    xr.testing.assert_identical(analyse(method, ds, chunks=chunks), analyse(method, ds, mask=everywhere))


@pytest.mark.parametrize("chunks", CUTS)
@pytest.mark.parametrize("attrs", [{"units": "K"}, {"standard_name": "sea_water_salinity"}])
def test_a_first_guess_may_be_zero(attrs, chunks):
    result = analyse(nudge, coast("a", 0, **attrs), value=280, chunks=chunks)
    np.testing.assert_allclose(result.t, analyse(nudge, coast("a", 0), value=280).t)
    assert (result.t[1:7] > 50).all()


def test_false_makes_every_point_valid():
    ds = coast("salt", 35).assign(tmask=SEA)
    np.testing.assert_allclose(analyse(md.cressman, ds, x=3.5, value=18.5, mask=False).salt[3:5], [36, 1])


@pytest.mark.parametrize("chunks", CUTS[:2])
@pytest.mark.parametrize("method", [md.cressman, interpolate, letkf, nudge])
@pytest.mark.parametrize(
    "own",
    [
        {"lsm": (~SEA).astype("f4").assign_attrs(standard_name="land_binary_mask")},
        {"m": SEA.astype("i1").assign_attrs(standard_name="sea_binary_mask")},
        {"mask_rho": SEA.astype(float)},
    ],
)
def test_the_datasets_own_mask_is_used(method, own, chunks):
    ds = coast("t", 35, members=method is letkf, standard_name="sea_water_salinity")
    xr.testing.assert_equal(analyse(method, ds.assign(own), chunks=chunks).t, analyse(method, ds, mask=SEA).t)


@pytest.mark.parametrize("attrs", [{"units": "mm"}, {"standard_name": "air_temperature", "units": "degC"}])
def test_a_mask_of_the_sea_leaves_the_air_alone(attrs):
    ds = coast("a", 5, **attrs)
    own = {"m": SEA.assign_attrs(standard_name="sea_binary_mask"), "tmask": SEA}
    xr.testing.assert_equal(analyse(md.cressman, ds.assign(own)).a, analyse(md.cressman, ds).a)


def test_a_restart_with_no_attributes_takes_its_models_masks():
    """NEMO has a mask for each grid, on the same dimensions. POP counts the wet levels of each column."""
    wet = xr.DataArray(np.arange(3), dims="k") < xr.DataArray([3, 3, 2, 1, 0, 0, 0, 0], dims="x")
    between = wet & wet.shift(x=-1, fill_value=False)
    ds = xr.Dataset({"tn": (12 + WOBBLE) * wet, "un": (1 + WOBBLE) * between})
    call = partial(md.letkf, observations={"x": [2.5], "k": 1, "value": [13.0]}, radius={"x": 3, "k": 3}, error=0.5)
    call = partial(call, variable="tn", bounds={"un": (0.1, 5)})
    expected = call(ds, mask={"tn": wet, "un": between})
    xr.testing.assert_equal(call(ds.assign(tmask=wet, umask=between))[["tn", "un"]], expected)
    xr.testing.assert_equal(call(ds.assign(KMT=wet.sum("k"), KMU=between.sum("k")))[["tn", "un"]], expected)
    assert ((expected.tn != ds.tn).any("member") <= wet).all() and (expected.tn != ds.tn).any()


@pytest.mark.parametrize("speed", [lambda function: function, md.batched])
def test_a_mapping_must_name_only_the_variables_that_are_used(speed):
    ds = coast("t", 1).assign(coast("u", 2))
    run = partial(md.run, ds, radius=1, observations={"x": [3.5]}, mask={"t": SEA})
    read_t, read_u = speed(lambda state, obs: {"a": state.t}), speed(lambda state, obs: {"a": state.u})
    write_t, write_u = (lambda t, s: {"t": 5 + t.a[0]}), (lambda t, s: {"u": t.a[0]})
    assert run(read_t, write_t).t.values.tolist() == [1, 1, 1, 6, 0, 0, 0, 0]
    for functions in [(read_u, write_t), (read_t, write_u), (read_t, lambda t, s: {"t": s.u})]:
        with pytest.raises(ValueError, match="no entry for 'u'"):
            run(*functions).compute()
