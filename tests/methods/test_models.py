"""The filters on states shaped like a real model's: deep, float32, staggered and larger than what is held."""

import threading
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, both, brute, case, model, with_reach

CUSTOM = partial(md.ensemble_filter, transform=with_reach, outputs={"reach": float, "seen": int})
ADJUSTED = {"inflation": 1.1, "rtps": 0.7, "rtpp": 0.1, "bounds": {"t": (9, None)}}


@pytest.mark.parametrize("radius", [{"horizontal": 4, "level": 2}, 4])
@pytest.mark.parametrize(
    "method",
    [
        partial(md.letkf, outputs=["count"], max_observations=5),
        partial(md.letkf, stride=3),
        partial(md.ensrf, outputs=["count"], max_observations=5),
        CUSTOM,
        partial(CUSTOM, stride=2),
    ],
)
def test_blocks_chunks_and_layout_change_no_bit(method, radius):
    ds, table = model(levels=6 if radius != 4 else 14)
    if radius == 4:  # columns, which take the matrix
        table = table.drop(columns="level").assign(variable="ps")
    result, rng = method(ds, table, radius=radius, **ADJUSTED).compute(), np.random.default_rng(0)
    assert {result[name].dtype for name in ds} == {np.dtype(np.float32)}
    assert all((result[name] != ds[name]).mean() > 0.5 for name in ds)
    for _ in range(3):
        chunks, blocks = ({dim: int(rng.integers(2, 9)) for dim in "yx"} for _ in range(2))
        other = ds.transpose(..., rng.choice(["member", "level"])).copy(deep=True).chunk(chunks | {"member": 4})
        other = method(other, table, radius=radius, blocks=blocks, **ADJUSTED).compute()
        for name, values in result.items():
            np.testing.assert_array_equal(other[name].transpose(*values.dims), values, strict=True)


@both
@pytest.mark.parametrize("dtype", [np.float16, ">f8"])
@pytest.mark.parametrize("levels", [2, 20])
def test_rare_types_and_reversed_axes(method, dtype, levels):
    ds, table = case(levels=levels)
    ds = ds.astype(dtype).assign_coords(AXES).isel(y=slice(None, None, -1))
    expected = method(ds.astype(float), table, radius=4).u.values
    result = method(ds.chunk(x=5), table, radius=4).u.values
    assert result.dtype.name == np.dtype(dtype).name
    np.testing.assert_array_equal(result, expected.astype(dtype))


@pytest.mark.parametrize("keywords", [{}, {"rtps": 0.9}, {"rtps": 1.2, "rtpp": 0.01, "inflation": 1.2, "stride": 2}])
@pytest.mark.parametrize("error", [1, 1e-2, 1e-5])
@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (280, 0.01), (1e5, 100), (1e-24, 1e-24), (0, 1e25)])
def test_deep_float32_is_within_rounding_of_float64(keywords, error, mean, spread):
    ds, table = case(members=10, count=60, levels=30)
    ds["u"] = mean + spread * ds.u
    ds, table = ds.astype(np.float32), table.assign(error=error)
    call = partial(md.letkf, observations=table, radius=4, **keywords)
    result, expected = call(ds).u.values, call(ds.astype(float)).u.values
    widest = np.maximum(ds.u.values.astype(float).std(-1, keepdims=True), expected.std(-1, keepdims=True))
    assert (abs(result - expected) <= 2 * np.spacing(abs(result)) + 1e-5 * widest).all()
    np.testing.assert_array_equal(call(ds, blocks={"y": 2, "x": 3}).u, result, strict=True)
    np.testing.assert_array_equal(call(ds.astype(">f4")).u, result)


@pytest.mark.parametrize("rows", [0, 1, 25])
@pytest.mark.filterwarnings("ignore:dropped")
def test_changing_a_result_changes_neither_the_input_nor_the_next_result(rows):
    ds, table = case()
    ds.t[:2, :2], table.loc[0, ["y", "x"]] = np.nan, 0  # the first row has no prior
    before, result = ds.copy(deep=True), md.letkf(ds, table[:rows], radius=4)
    first = result.compute()
    expected = first.copy(deep=True)
    first.u[:] = 0
    xr.testing.assert_identical(result.compute(), expected)
    xr.testing.assert_identical(ds, before)


@both
def test_max_observations_keeps_the_nearest_and_ties_go_by_input_order(method):
    ds, table = case(count=150)
    table[["y", "x"]] = table[["y", "x"]].round()
    in_search = method(ds, table, radius=5, max_observations=7, taper="box").compute()
    after_it = method(ds, table, radius=5, max_observations=7, taper=lambda t, state: np.ones(len(t.distance)))
    xr.testing.assert_identical(in_search, after_it)
    if method is md.letkf:
        nearest = oracle.euclidean(AXES, table).argsort(-1, kind="stable").argsort(-1) < 7
        priors = oracle.linear(ds.t.values, AXES, table)
        expected = brute(method, ds.t.values, table, priors, 5, taper=lambda scaled: nearest * 1.0)
        np.testing.assert_allclose(in_search.t, expected, atol=1e-11)


def test_the_ensrf_reproduces_darts_eakf(data):
    dart = xr.load_dataset(data / "dart-l96/eakf.nc")
    sets = [rows for _, rows in pd.read_csv(data / "dart-l96/observations.csv").groupby("cycle")]
    analysis = partial(md.ensrf, radius=0.4, periodic={"x": 1})
    for number, rows in enumerate(sets):
        result = analysis(dart.preassim[number], rows[["x", "value", "error"]])
        np.testing.assert_allclose(result, dart.analysis[number], rtol=0, atol=1e-10)


class Held(Callback):
    """The most bytes of arrays that the local scheduler holds at once. It looks after every 50th task."""

    peak = 0

    def _posttask(self, key, result, graph, state, worker):
        def arrays(value):
            if isinstance(value, np.ndarray):
                yield value if value.base is None or not isinstance(value.base, np.ndarray) else value.base
            elif isinstance(value, dict | list | tuple) or hasattr(value, "__dataclass_fields__"):
                items = value.values() if isinstance(value, dict) else getattr(value, "__dict__", {}).values() or value
                for each in items:
                    yield from arrays(each)

        if len(state["finished"]) % 50 == 0:
            self.peak = max(self.peak, sum({id(each): each.nbytes for each in arrays(state["cache"])}.values()))


def lazy_model(size, members=8, levels=2):
    rng, sizes = da.random.default_rng(0), {"y": size, "x": size, "y_stag": size + 1, "x_stag": size + 1}
    dims = {"t": ("y", "x"), "u": ("y", "x_stag"), "v": ("y_stag", "x")}
    shapes = {name: (members, levels, *map(sizes.get, own)) for name, own in dims.items()}
    arrays = {
        name: rng.standard_normal(shape, dtype=np.float32, chunks=(-1, -1, 16, 16)) for name, shape in shapes.items()
    }
    ds = xr.Dataset({name: (("member", "level", *dims[name]), arrays[name]) for name in dims})
    rng = np.random.default_rng(0)
    table = dict(zip("yx", rng.uniform(0, size - 1, (2, size * size // 70))), value=0.5, error=1)
    return ds, pd.DataFrame(table)


@pytest.mark.slow
@both
def test_a_staggered_state_streams(method):
    ds, table = lazy_model(320)
    operator = md.batched(lambda state: state.t[..., 0] + np.hypot(state.u[..., 0], state.v[..., 0]))
    result = method(ds, table, radius=5, operator=operator, blocks={"y": 16, "x": 16})
    with Held() as held:
        moved = result.std().compute(scheduler="sync")
    assert 0.02 < held.peak / ds.nbytes < 0.25
    assert all(0.9 < spread < 0.998 for spread in moved.values())


def test_a_state_that_differs_when_it_is_loaded_again_is_refused():
    ds, table = lazy_model(96, levels=1)
    rng, lock = np.random.default_rng(0), threading.Lock()

    def noisy(chunk):
        with lock:
            return chunk + rng.standard_normal(chunk.shape, np.float32)

    ds = ds[["t"]].isel(level=0)
    ds["t"] = ds.t.dims, ds.t.data.map_blocks(noisy, name="noisy", dtype=np.float32)
    analysis = partial(md.ensrf, radius=5, blocks={"y": 16, "x": 16})
    with pytest.raises(ValueError, match="other values the second time.*persist"):
        analysis(ds, table).compute()
    settled = ds.persist()
    xr.testing.assert_identical(analysis(settled, table), analysis(settled.compute(), table))
    with dask.config.set(scheduler="sync"):
        assert len(list(md.cycle(settled, [table], analysis, forecast=lambda _: ds))) == 1
