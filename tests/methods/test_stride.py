import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, case


def nodes(size, stride):
    return np.unique([*range(0, size, stride), size - 1])


def interpolated(ds, table, radius, stride, inflation=1.0):
    """Brute force on the identity gives each point's matrix. Those at the nodes are interpolated and applied."""
    size, distances = ds.sizes["member"], oracle.euclidean(AXES, table)
    given = oracle.linear(ds.t.values, AXES, table), table.value.values, table.error.values
    weights, identity = oracle.gaspari_cohn(distances / radius), np.tile(np.eye(size), (9, 11, 1, 1))
    matrices = oracle.letkf(identity, weights, distances <= radius, *given, inflation)
    for axis, length in enumerate((9, 11)):
        at = nodes(length, stride)
        matrices = np.apply_along_axis(lambda v, at=at: np.interp(np.arange(len(v)), at, v[at]), axis, matrices)
    mean = ds.u.values.mean(-1, keepdims=True)
    return mean + (ds.u.values - mean) @ matrices


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize(("count", "inflation"), [(25, 1.0), (25, 1.3), (2, 1.3)])
def test_matrices_are_interpolated_between_nodes(stride, count, inflation):
    ds, table = case(count=count)
    result = md.letkf(ds, table, radius=4, stride=stride, inflation=inflation).compute()
    np.testing.assert_allclose(result.u, interpolated(ds, table, 4, stride, inflation), atol=1e-11)
    at = {"y": nodes(9, stride), "x": nodes(11, stride)}
    xr.testing.assert_allclose(result.isel(at), md.letkf(ds, table, radius=4, inflation=inflation).isel(at), atol=1e-12)


def test_points_between_uncovered_nodes_keep_their_bits():
    ds, _ = case()
    table = {"y": [0], "x": [0], "value": [1], "error": 1, "variable": "t"}
    result = md.letkf(ds, table, radius=3.5, stride=3, inflation=2, rtps=0.5, bounds={"t": (0, 0.1)}).compute()
    changed = (result.t != ds.t).any("member")
    assert changed[:6, :3].all()
    assert changed.sum() == 27


def test_a_users_taper_reads_the_state_at_nodes_in_other_blocks():
    ds, table = case()
    ds["depth"] = ("y", "x"), np.random.default_rng(1).uniform(0.2, 1, (9, 11))
    call = lambda **more: md.letkf(
        ds, table, radius=4, taper=lambda t, state: (1 - t.scaled_distance) * state.depth / (1 + state.x), **more
    ).compute()
    ds["x"] = AXES["x"]
    result, at = call(stride=3), {"y": nodes(9, 3), "x": nodes(11, 3)}
    xr.testing.assert_allclose(result.isel(at), call().isel(at), atol=1e-12)
    xr.testing.assert_identical(call(stride=3, blocks={"y": 2, "x": 1}), result)


def test_levels_and_layers_are_not_strided():
    ds, table = case(levels=5)
    table = table.assign(variable="u", level=np.arange(len(table)) % 5)
    at = {"y": nodes(9, 2), "x": nodes(11, 2)}
    for radius in (4, {"horizontal": 4, "level": 1.5}):
        full, strided = (md.letkf(ds[["u"]], table, radius=radius, stride=stride).isel(at) for stride in (1, 2))
        xr.testing.assert_allclose(strided, full, atol=1e-12)


def test_an_unstructured_grid_is_refused():
    rng = np.random.default_rng(0)
    mesh = xr.Dataset({"t": (("member", "cell"), rng.normal(size=(4, 30)))})
    mesh = mesh.assign_coords(lat=("cell", rng.uniform(0, 5, 30)), lon=("cell", rng.uniform(0, 5, 30)))
    with pytest.raises(ValueError, match="stride=2.*'cell' is unstructured; expected a structured grid"):
        md.letkf(mesh, {"lat": [2], "lon": [2], "value": [1]}, error=1, radius="300 km", stride=2)


@pytest.mark.parametrize("stride", [0, -1, 1.5, True, "3", None])
def test_a_stride_is_a_whole_number(stride):
    with pytest.raises(ValueError, match="must be a whole number"):
        md.letkf(*case(), radius=4, stride=stride)


def test_nodes_further_apart_than_the_radius_warn():
    with pytest.warns(UserWarning, match="further apart along 'y' than the radius"):
        md.letkf(*case(), radius=2, stride=3)


def test_the_ensrf_with_a_stride_is_exact_at_the_nodes():
    ds, table = case()
    nodes = {"y": slice(None, None, 2), "x": slice(None, None, 2)}
    strided = md.ensrf(ds, table, radius=4, stride=2).compute()
    exact = md.ensrf(ds, table, radius=4).compute()
    xr.testing.assert_allclose(strided.isel(nodes), exact.isel(nodes), atol=1e-12)
    assert not strided.equals(exact)
