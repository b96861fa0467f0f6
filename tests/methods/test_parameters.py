"""Parameters: variables with members and no position, which every used row reaches with the weight 1."""

from functools import partial

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.utils import key_split

import mammoth_dask as md
from mammoth_dask.kernels.transitions import Transitions
from mammoth_dask.kernels.trigger import Triggered

SIZE = 9


def ensemble(dtype=float):
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "t": (("member", "y", "x"), rng.normal(size=(SIZE, 6, 24)).astype(dtype)),
            "forcing": ("member", rng.normal(8, 1, SIZE).astype(dtype), {"units": "K"}),
            "bias": (("channel", "member"), rng.normal(size=(3, SIZE)).astype(dtype)),
        },
        coords={"y": np.arange(6.0), "x": np.arange(24.0)},
    )


def rows(count=60):
    rng = np.random.default_rng(1)
    columns = {"y": rng.integers(6, size=count), "x": rng.integers(24, size=count), "value": rng.normal(size=count)}
    return pd.DataFrame(columns | {"error": rng.uniform(1, 3, count), "channel": rng.integers(3, size=count)})


def priors_of(ds, table, biased=False):
    priors = ds.t.values[:, table.y, table.x].T.astype(float)
    return priors + ds.bias.values[table.channel] if biased else priors


def etkf(members, priors, table, inflation=1.0):
    """The dense filter, for members on the last axis."""
    size = priors.shape[1]
    scale = 1 / (table.error.to_numpy() * np.sqrt(size - 1))
    seen = (priors - priors.mean(axis=1, keepdims=True)) * scale[:, None] * np.sqrt(inflation)
    missed = (table.value.to_numpy() - priors.mean(axis=1)) * scale
    values, vectors = np.linalg.eigh(np.eye(size) + seen.T @ seen)
    matrix = (vectors / np.sqrt(values)) @ vectors.T + ((vectors / values) @ vectors.T @ seen.T @ missed)[:, None]
    mean = members.mean(axis=-1, keepdims=True)
    return mean + np.sqrt(inflation) * (members - mean) @ matrix


def biased(state, obs):
    return state.t + state.bias[int(obs.channel)]


@md.batched
def biased_in_batches(state, obs):
    return state.t + state.bias[np.arange(len(obs.channel)), obs.channel]


def test_a_parameter_is_updated_by_every_row_and_the_fields_keep_their_bits():
    ds, table = ensemble(), rows()
    result = md.letkf(ds, table, radius=3, update=["t", "forcing", "bias"], inflation=1.2).compute()
    for name in ("forcing", "bias"):
        np.testing.assert_allclose(result[name], etkf(ds[name].values, priors_of(ds, table), table, 1.2), atol=1e-12)
    assert result.forcing.attrs == {"units": "K"}
    plain = md.letkf(ds, table, radius=3, inflation=1.2).compute()
    xr.testing.assert_identical(plain.t, result.t)
    xr.testing.assert_identical(plain.drop_vars("t"), ds.drop_vars("t"))


@pytest.mark.parametrize(
    "operator", [biased, biased_in_batches, pytest.param(numba.njit(biased), marks=pytest.mark.slow)]
)
def test_an_operator_reads_a_parameter(operator):
    ds, table = ensemble(), rows()
    result = md.letkf(ds, table, radius=3, operator=operator, update="bias", blocks={"x": 5}).compute()
    np.testing.assert_allclose(result.bias, etkf(ds.bias.values, priors_of(ds, table, True), table), atol=1e-12)
    xr.testing.assert_identical(result.t, ds.t)


@pytest.mark.parametrize("method", ["letkf", "ensrf"])
def test_the_bits_are_the_same_for_any_blocks_and_partitions(method):
    ds, table = ensemble(), rows(200)
    table["error"] *= 10.0 ** np.random.default_rng(2).integers(-1, 7, len(table))
    keywords = {"radius": 3, "operator": biased, "update": ["t", "bias", "forcing"], "rtps": 0.3}
    analyse = getattr(md, method)
    whole = analyse(ds, table, **keywords).compute()
    xr.testing.assert_identical(analyse(ds, table, blocks={"x": 2, "y": 3}, **keywords).compute(), whole)
    lazy = dd.from_pandas(table, npartitions=3)
    xr.testing.assert_identical(analyse(ds.chunk(x=7, channel=1, member=4), lazy, **keywords).compute(), whole)


def test_a_state_may_hold_only_parameters():
    ds, table = ensemble(), rows()
    priors = priors_of(ds, table)
    given = table[["value", "error"]].assign(hx=list(priors), time=pd.date_range("2020", periods=len(table)))
    state = ds[["forcing", "bias"]]
    result = md.letkf(state, given, radius=1, prior="hx", update=["bias"], outputs=["count"]).compute()
    np.testing.assert_allclose(result.bias, etkf(ds.bias.values, priors, table), atol=1e-12)
    assert result.observation_count == len(table)
    xr.testing.assert_identical(result.drop_vars(["bias", "observation_count"]), state.drop_vars("bias"))
    with pytest.raises(ValueError, match=r"update=\['forcing', 'bias'\]"):
        md.letkf(state, given, radius=1, prior="hx")


def as_a_point(ds):
    """The parameters as fields, which a box that spans the grid updates with the weight 1."""
    return ds.assign({name: ds[name].broadcast_like(ds.t).copy() for name in ("forcing", "bias")})


def median_transform(local):
    return (
        np.eye(SIZE) / 2 + np.median(local.perturbations * (local.innovation * local.weight)[:, None], axis=0)[:, None]
    )


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        ("letkf", {"inflation": md.AdaptiveInflation(bounds=(0.1, 9)), "rtpp": 0.3, "outlier": 1}),
        ("letkf", {"static": ensemble() ** 2, "bounds": {"bias": (0, 1)}}),
        ("denkf", {"inflation": 1.2, "rtps": 0.5, "k_factor": 0.5, "bounds": {"forcing": (None, 8)}}),
        ("ensrf", {"inflation": md.AdaptiveInflation(bounds=(0.1, 9)), "buddy": 1}),
        ("ensrf", {"sampling_correction": True, "inflation": md.AdaptiveInflation(bounds=(0.1, 9))}),
        ("ensemble_filter", {"transform": median_transform}),
    ],
)
def test_a_parameter_is_a_point_that_every_row_reaches(method, keywords, monkeypatch):
    monkeypatch.setattr("mammoth_dask.methods.filtering.parameters._SHORTEST_SPAN", 16)
    ds, table = ensemble(), rows()
    analyse = getattr(md, method)
    keywords = keywords | {"radius": 100, "taper": "box", "variable": "t", "update": ["t", "forcing", "bias"]}
    result = analyse(ds, table, blocks={"x": 9}, **keywords).compute()
    if "static" in keywords:
        keywords["static"] = as_a_point(keywords["static"])
    expected = analyse(as_a_point(ds), table.drop(columns="channel"), **keywords).compute().isel(x=0, y=0, drop=True)
    for name in [name for name in result if "x" not in result[name].dims]:
        xr.testing.assert_allclose(result[name], expected[name].transpose(*result[name].dims), rtol=0, atol=1e-10)
    assert not result.forcing.equals(ds.forcing)


def test_the_ensrf_localises_the_rows_alike_whether_or_not_it_updates_the_fields():
    ds, table = ensemble(), rows()
    joint = md.ensrf(ds, table, radius=4, update=["t", "bias"])
    xr.testing.assert_identical(md.ensrf(ds, table, radius=4, update="bias").bias, joint.bias)


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize(
    "keywords", [{"max_observations": 2, "stride": 2}, {"buddy": 99}, {"taper": lambda t, s: 0 * t.x}]
)
def test_only_used_rows_reach_a_parameter_and_the_localisation_does_not_matter(keywords):
    ds, table = ensemble(np.float32), rows().assign(monitored=False)
    priors = priors_of(ds, table)
    table = table.assign(hx=list(priors))
    table.loc[0, "x"] = 99
    table.loc[1, "value"] = 1e4
    table.loc[2, "monitored"] = True
    result = md.letkf(ds, table, radius=3, prior="hx", update=["t", "forcing"], blocks={"x": 9}, **keywords)
    assert result.forcing.dtype == np.float32
    np.testing.assert_allclose(result.forcing, etkf(ds.forcing.values.astype(float), priors[3:], table[3:]), rtol=1e-7)


@pytest.mark.parametrize("method", ["letkf", "ensrf"])
@pytest.mark.parametrize("update", [["forcing"], ["t", "forcing"]])
def test_a_row_between_the_points_reaches_a_parameter_however_small_the_radius(method, update):
    ds = ensemble()
    table = pd.DataFrame({"y": [2.5], "x": [7.5], "value": [2.0], "error": [1.0]})
    priors = ds.t.values[:, 2:4, 7:9].mean(axis=(1, 2))[None]
    keywords = {"radius": 0.1, "update": update, "blocks": {"x": 4}}
    result = getattr(md, method)(ds, table, **keywords).compute()
    np.testing.assert_allclose(result.forcing, etkf(ds.forcing.values, priors, table), atol=1e-12)
    xr.testing.assert_identical(result.t, ds.t)
    assert md.observe(ds, table, **keywords).rejected.tolist() == [""]


@pytest.mark.parametrize("radius", [{"horizontal": 3, "level": 2}, np.inf])
def test_the_getkf_updates_a_parameter_as_the_letkf_does(radius):
    ds, table = ensemble().rename(y="level"), rows().rename(columns={"y": "level"})
    result = md.getkf(ds, table, radius=radius, operator=biased, update=["t", "bias"], inflation=1.1)
    priors = priors_of(ensemble(), rows(), biased=True)
    np.testing.assert_allclose(result.bias, etkf(ds.bias.values, priors, table, 1.1), atol=1e-12)


def test_a_mapping_that_no_row_can_match_is_refused():
    with pytest.raises(ValueError, match="none would reach 'bias'"):
        md.letkf(ensemble(), rows(), radius=3, operator=biased, update={"t": ["t", "bias"]})


def test_a_parameter_with_entries_is_observed_only_through_an_operator():
    with pytest.raises(ValueError, match="'bias' has 3 entries along 'channel'"):
        md.letkf(ensemble(), rows(), radius=3, variable="bias", update="bias")


def test_in_a_mapping_only_the_systems_that_name_a_parameter_reach_it():
    ds, table = ensemble(), rows().assign(system=["satellite", "buoy", "ship"] * 20)
    result = md.letkf(ds, table, radius=3, update={"satellite": "bias", "buoy": ["t", "bias"]}).compute()
    own = table[table.system != "ship"]
    np.testing.assert_allclose(result.bias, etkf(ds.bias.values, priors_of(ds, own), own), atol=1e-12)
    xr.testing.assert_identical(result.t, md.letkf(ds, table[table.system != "satellite"], radius=3).t.compute())
    xr.testing.assert_identical(result.forcing, ds.forcing)


def test_the_plan_says_what_becomes_of_each():
    plan = md.plan(ensemble(), observations=rows(), radius=3, update=["t", "bias"])
    assert plan.variables == ("t", "bias")
    assert plan.account["parameters updated"] == "bias"
    assert plan.account["parameters that stay"] == "forcing"


@pytest.mark.parametrize("keywords", [{}, {"error": 1}, {"method": md.cressman}])
def test_every_plan_names_the_parameters_that_stay(keywords):
    plan = md.plan(ensemble(), observations=rows().drop(columns="error"), radius=3, **keywords)
    assert plan.account["parameters that stay"] == "forcing, bias"


def test_parameters_alone_can_be_observed_without_update():
    ds = ensemble()[["forcing"]]
    seen = md.observe(ds, {"value": [8], "error": 1}, radius=np.inf, operator=lambda state: 2 * state.forcing)
    np.testing.assert_array_equal(seen.filter(like="prior_").iloc[0], 2 * ds.forcing)


def test_a_parameter_may_be_named_like_a_column_of_observations():
    ds, table = ensemble().rename(forcing="obs_bias"), rows()
    result = md.letkf(ds, table, radius=3, update="obs_bias", operator=lambda state: state.t + state.obs_bias - 8)
    priors = priors_of(ds, table) + ds.obs_bias.values - 8
    np.testing.assert_allclose(result.obs_bias, etkf(ds.obs_bias.values, priors, table), atol=1e-12)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (ensemble().t.mean("x"), "only part of a position"),
        (8.0, "no dimension 'member'"),
        (("member", np.arange(SIZE)), "the type int64"),
    ],
)
def test_the_error_says_why_a_variable_is_no_parameter(values, cause):
    with pytest.raises(ValueError, match=cause):
        md.letkf(ensemble().assign(other=values), rows(), radius=3, update=["t", "other"])


@pytest.mark.parametrize("part", [{}, {"column": slice(4)}, {"row": 0}])
def test_a_field_without_coordinates_is_not_taken_for_a_parameter(part):
    ds, table = ensemble(), rows()
    nameless = ds.drop_vars("y").rename(y="row", x="column").isel(part)
    table = table.drop(columns="channel").assign(hx=list(priors_of(ds, table)))
    with pytest.raises(ValueError, match="radius=3 cannot localise 't'"):
        md.letkf(nameless, table, radius=3, prior="hx", update="t")


def test_a_member_without_a_value_is_named():
    ds = ensemble()
    ds["forcing"][4] = np.nan
    with pytest.raises(ValueError, match=r"member=4 has no finite value .* 'forcing'"):
        md.letkf(ds, rows(), radius=3, update="forcing").compute()


def test_a_mistake_in_the_rows_refuses_the_parameter_too():
    table = rows().assign(value=273.0, error=0.1)
    with pytest.raises(ValueError, match="standard deviations"):
        md.letkf(ensemble(), table, radius=3, update="forcing", blocks={"x": 5}).forcing.compute()


def test_an_operator_reads_a_trajectorys_parameter_at_the_rows_time():
    ds, table = ensemble(), rows()
    times = pd.date_range("2020", periods=2, freq="h")
    trajectory = xr.concat([ds, ds.assign(bias=3 * ds.bias)], "time").assign_coords(time=times)
    table["time"] = times[0] + pd.Timedelta("30 min")
    result = md.letkf(trajectory, table, radius=3, at=times[0], operator=biased, update="bias", blocks={"x": 9})
    priors = priors_of(ds.assign(bias=2 * ds.bias), table, True)
    np.testing.assert_allclose(result.bias, etkf(ds.bias.values, priors, table), atol=1e-12)


def test_rows_are_dealt_out_where_there_is_no_grid(monkeypatch):
    state, table = ensemble()[["forcing"]], rows()
    keywords = {"radius": np.inf, "operator": lambda state, obs: state.forcing * obs.x / 99, "update": "forcing"}
    whole = md.letkf(state, table, **keywords).compute()
    priors = np.outer(table.x / 99, state.forcing)
    np.testing.assert_allclose(whole.forcing, etkf(state.forcing.values, priors, table), atol=1e-12)
    posterior = md.diagnose(state, whole, table, **keywords).observations.posterior
    np.testing.assert_allclose(posterior, table.x / 99 * whole.forcing.mean().item())

    monkeypatch.setattr("mammoth_dask.methods.unplaced._ROWS_IN_A_SHARE", 7)
    lazy = dd.from_pandas(table, npartitions=2)
    assert md.plan(state, observations=lazy, **keywords).observations_per_block.max() == 7
    xr.testing.assert_identical(md.letkf(state, lazy, **keywords).compute(), whole)


def rows_in(value):
    """Count the transitions that a task's result holds."""
    if isinstance(value, Transitions):
        return len(value.fields.get("perturbations", ()))
    if isinstance(value, dict):
        return len(value["perturbations"]) if "perturbations" in value else sum(map(rows_in, value.values()))
    return sum(map(rows_in, value)) if isinstance(value, list | tuple | Triggered) else 0


@pytest.mark.parametrize(
    "keywords", [{"radius": 1}, {"radius": np.inf}, {"radius": 1, "inflation": md.AdaptiveInflation()}]
)
def test_no_task_holds_all_the_rows(keywords, monkeypatch):
    monkeypatch.setattr("mammoth_dask.methods.filtering.parameters._SHORTEST_SPAN", 100)
    held = {}
    taken = []

    def note(key, result, graph, state, worker):
        held[key] = rows_in(result)
        taken.append(sum(held.get(each, 0) for each in state["dependencies"][key]))

    result = md.letkf(ensemble(), rows(600), update=["t", "forcing"], blocks={"x": 2}, **keywords)
    with Callback(posttask=note):
        result.compute(scheduler="synchronous")
    assert 30 < max(*taken, *held.values()) < 200


@pytest.mark.parametrize("update", [["bias"], ["t", "bias"]])
def test_cross_validation_lets_every_other_row_reach_the_parameter(update, monkeypatch):
    monkeypatch.setattr("mammoth_dask.methods.filtering.every_other._BATCH", 16)
    ds, table = ensemble(), rows(40)
    keywords = {"radius": 3, "operator": biased, "update": update, "inflation": 1.1}
    estimates = md.cross_validate(md.letkf, ds, table, **keywords).estimate
    for row in (0, 39):
        result = md.letkf(ds, table.drop(row), **keywords).compute()
        assert estimates[row] == pytest.approx(priors_of(result, table, True)[row].mean(), abs=1e-12)


def test_a_lazy_parameter_is_loaded_only_once_the_rows_are_summed():
    ds = xr.Dataset({"k": (("member", "cell"), np.random.default_rng(0).normal(size=(SIZE, 40)))})
    table = rows()[["value", "error"]].assign(hx=list(priors_of(ensemble(), rows())))
    analyse = partial(md.letkf, observations=table, radius=np.inf, prior="hx", update="k")
    events = []

    def fetch(chunk):
        events.append("fetched")
        return chunk

    lazy = ds.copy(data={"k": ds.k.chunk(cell=2).data.map_blocks(fetch, meta=np.empty((0, 0)))})
    with Callback(posttask=lambda key, *_: events.append(key_split(key))):
        result = analyse(lazy).compute(scheduler="threads")
    assert events.count("fetched") == 20 and events.index("reduced") < events.index("fetched")
    xr.testing.assert_identical(result, analyse(ds).compute())


def test_diagnose_gives_posteriors_through_the_new_parameters():
    ds, table = ensemble(), rows()
    keywords = {"radius": 3, "operator": biased, "update": ["t", "bias"]}
    result = md.letkf(ds, table, **keywords).compute()
    found = md.diagnose(ds, result, table, **keywords)
    np.testing.assert_allclose(found.observations.posterior, priors_of(result, table, True).mean(axis=1))
    assert found.count.sum() == md.letkf(ds, table, radius=3, outputs=["count"]).observation_count.sum()


@pytest.mark.slow
def test_each_members_file_gets_its_own_value(tmp_path):
    ds, table = ensemble(), rows()
    for member in range(SIZE):
        ds.isel(member=member).to_netcdf(tmp_path / f"old{member}.nc")
    keywords = {"radius": 3, "update": ["t", "forcing", "bias"], "blocks": {"x": 9}}
    state = md.open_state(tmp_path / "old*.nc")
    result = md.letkf(state, table, operator=lambda state, obs: state.t + state.bias[:, obs.channel], **keywords)
    md.io.write_members(result, tmp_path / "old*.nc", [tmp_path / f"new{member}.nc" for member in range(SIZE)])
    expected = md.letkf(ds, table, operator=biased, **keywords).compute()
    for member in range(SIZE):
        xr.testing.assert_identical(xr.load_dataset(tmp_path / f"new{member}.nc"), expected.isel(member=member))
