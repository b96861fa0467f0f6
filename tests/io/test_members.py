import shutil
from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from tests.runtime.conftest import LOCAL


def raw(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        layout = {name: (each.dimensions, each.dtype, repr(each.__dict__)) for name, each in file.variables.items()}
        header = file.file_format, repr(file.__dict__), repr(file.dimensions), layout
        return header, {name: each[...].tobytes() for name, each in file.variables.items()}


@pytest.fixture
def templates(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    for member in (1, 2, 10):
        t = np.full((1, 3, 4), 270.0 + member)
        t[0, 0, 0] = np.nan
        fields = {"t": (("time", "y", "x"), t), "u": (("time", "y", "x_u"), np.full((1, 3, 5), member, "f4"))}
        xr.Dataset(fields, {"x": np.arange(4.0)}).to_netcdf(
            tmp_path / f"mem{member}.nc", format="NETCDF3_64BIT", encoding={"t": packing}, unlimited_dims="time"
        )
    return str(tmp_path / "mem*.nc")


def test_packed_and_staggered_members_replace_their_own_templates(templates, tmp_path):
    paths = [tmp_path / f"mem{member}.nc" for member in (1, 2, 10)]
    headers, ds = [raw(path)[0] for path in paths], md.open_state(templates)
    expected = (ds + 1.25).compute()
    with pytest.raises(FileExistsError):
        md.io.write_members(ds + 1.25, templates, paths)
    md.io.write_members((ds + 1.25).transpose(), templates, paths, overwrite=True)
    xr.testing.assert_allclose(md.open_state(templates).compute(), expected, atol=1e-4)
    assert [raw(path)[0] for path in paths] == headers and sorted(tmp_path.iterdir()) == sorted(paths)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.assign(t=ds.t + xr.DataArray([0, 0, 1e3], dims="member")), "'t'"),
        (lambda ds: ds.assign(u=ds.u.astype(float) * 1e300), "'u'"),
        (lambda ds: ds.isel(member=[0, 1]), "2 members"),
        (lambda ds: ds.isel(y=[0, 1]), "grids must match"),
        (lambda ds: ds.assign_coords(x=ds.x + 1), "grids must match"),
    ],
)
def test_a_refusal_leaves_everything_as_it_was(templates, tmp_path, change, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        md.io.write_members(change(md.open_state(templates)), templates, tmp_path / "mem{member}.nc", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_workers_write_the_members(templates, tmp_path):
    with LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster, Client(cluster):
        md.io.write_members(md.open_state(templates).u * 2, templates, tmp_path / "next{member:02}.nc")
    assert xr.load_dataset(tmp_path / "next03.nc").u.mean() == 20


@pytest.mark.slow
def test_wrfs_file_differs_only_in_the_updated_values(data, tmp_path):
    paths = [shutil.copy(next(data.glob("**/wrfout*")), tmp_path / f"wrf{member}.nc") for member in (1, 2)]
    ds = md.open_state(paths)
    md.io.write_members(ds.assign(U=ds.U + 1, T=ds["T"] + 1), paths, tmp_path / "new{member}.nc")
    (header, values), (new_header, new_values) = raw(paths[1]), raw(tmp_path / "new2.nc")
    assert new_header == header and {name for name in values if values[name] != new_values[name]} == {"T", "U"}
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "new2.nc").U, xr.load_dataset(paths[1]).U + 1)


NUMBERS = ["i1", "i2", "i4", "f4", "f8"]
NETCDF4_ONLY = ["u1", "u2", "u4", "i8", "u8", "text"]


def fill_group(group, plan, own, is_netcdf4):
    """Write random variables and attributes. `plan` draws what members share, and `own` what they may not."""
    group.setncatts({"seed": own.integers(9999, dtype="i4"), "history": f"run {own.integers(99)}", "title": "a"})
    for dim, size in {"y": 2, "x": 3, "one": 1, "letters": 4}.items():
        group.createDimension(dim, size)
    for number in range(8):
        kind = plan.choice([*NUMBERS, "chars", "date", *(NETCDF4_ONLY if is_netcdf4 else [])])
        dims = [(), ("x",), ("y", "x"), ("one", "x")][plan.integers(4)]
        shape = tuple(group.dimensions[dim].size for dim in dims)
        source = own if plan.random() < 0.7 else np.random.default_rng(number)
        attrs = {"note": f"{own.integers(99)}", "checksum": f"{own.integers(2**62):16X}"}
        fill = None
        if kind == "text":
            dtype = str
            values = np.array(source.choice(["", "a", "été", "long words"], shape), object)
        elif kind == "chars":
            dtype = "S1"
            dims += ("letters",)
            values = source.choice(np.array([b"a", b"b", b" ", b""]), (*shape, 4))
            attrs |= {"_Encoding": "ascii"} if plan.random() < 0.3 else {}
        elif kind == "date":
            dtype = "f8"
            values = source.uniform(0, 9999, shape)
            attrs |= {"units": "days since 2000-01-01", "calendar": str(plan.choice(["standard", "noleap"]))}
        else:
            dtype = np.dtype(kind)
            values = np.frombuffer(source.bytes(dtype.itemsize * int(np.prod(shape))), dtype).reshape(shape).copy()
            if plan.random() < 0.5:
                fill = dtype.type(99)
                values[np.asarray(source.random(shape) < 0.3)] = fill
            if dtype.kind != "f" and plan.random() < 0.4:
                attrs |= {"scale_factor": np.float32(source.uniform(0.01, 2)), "add_offset": np.float32(273.15)}
            if plan.random() < 0.3:
                attrs["valid_min"] = dtype.type(0)
        variable = group.createVariable(f"v{number}", dtype, dims, fill_value=fill)
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        variable[...] = values
    if plan.random() < 0.5:
        group["v0"].coordinates = "v1"


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("seed", range(12))
def test_random_members_that_are_written_back_unchanged_keep_every_byte(tmp_path, seed):
    kind = ["NETCDF4", "NETCDF3_64BIT_OFFSET", "NETCDF4", "NETCDF4_CLASSIC"][seed % 4]
    for member in (1, 2, 3):
        plan = np.random.default_rng(seed)
        own = np.random.default_rng([seed, member])
        with netCDF4.Dataset(tmp_path / f"mem{member}.nc", "w", format=kind) as file:
            fill_group(file, plan, own, kind == "NETCDF4")
            if kind == "NETCDF4":
                fill_group(file.createGroup("ice"), plan, own, True)

    group = "ice" if seed % 4 == 2 else None
    ds = md.open_state(tmp_path / "mem*.nc", group=group, chunks=[None, "auto", 2][seed % 3])
    md.io.write_members(ds, tmp_path / "mem*.nc", tmp_path / "new{member}.nc")
    for member in (1, 2, 3):
        old = tmp_path / f"mem{member}.nc"
        assert (tmp_path / f"new{member}.nc").read_bytes() == old.read_bytes()
        alone = md.open_state(old, group=group)
        for name, variable in alone.variables.items():
            assert ds.variables[name].isel(member=member - 1, missing_dims="ignore").equals(variable), name


@pytest.fixture(params=["NETCDF3_64BIT", "NETCDF4"])
def own(tmp_path, request):
    """Members that differ in a scalar, a text, a coordinate and an attribute, and agree in `step`."""
    for member in (1, 2, 3):
        t = xr.Variable("x", np.float32([member, -5, 0]), {"valid_min": np.float32(0), "checksum": "  7FE0A"})
        variables = {"t": t, "u": t, "drag": member / 10, "scheme": "abc"[member - 1] * 3, "step": np.int32(60)}
        ds = xr.Dataset(variables, {"p": ("x", [900.0 + member] * 3)}, {"seed": member, "title": "a"})
        ds.to_netcdf(tmp_path / f"mem{member}.nc", format=request.param)
    return tmp_path / "mem*.nc"


def written(ds, templates):
    md.io.write_members(ds, templates, templates.with_name("new{member}.nc"))
    return [xr.load_dataset(templates.with_name(f"new{member}.nc")) for member in (1, 2, 3)]


def test_what_differs_belongs_to_the_member_and_only_changes_are_written(own):
    ds = md.open_state(own)
    assert (ds.drag.dims, ds.p.dims, ds.step.dims) == (("member",), ("member", "x"), ())
    assert ds.scheme.values.tolist() == ["aaa", "bbb", "ccc"] and ds.attrs == {"title": "a"}

    ds = ds.assign(t=ds.t + 1, drag=ds.drag * 2, step=30, scheme=("member", ["z", "é", "abc"]))
    _, second, _ = written(ds.assign_coords(p=ds.p + 10), own)
    assert (second.drag, second.step, second.scheme, second.p[0], second.seed) == (0.4, 30, "é", 912, 2)
    assert second.t.values.tolist() == [3, -5, 1]  # the invalid value was read as NaN, and keeps its bits
    assert "checksum" not in second.t.attrs and second.u.checksum == "  7FE0A"


def test_one_value_for_all_is_written_unless_it_is_the_first_members(own):
    ds = md.open_state(own)
    with pytest.raises(ValueError, match=r"mem2.nc: has its own 'drag'.*drop_vars"):
        written(ds.assign(drag=ds.drag[0].drop_vars("member")), own)
    assert [each.drag for each in written(ds.assign(drag=0.7), own)] == [0.7] * 3


def test_a_value_that_readers_would_hide_is_refused(own):
    ds = md.open_state(own)
    with pytest.raises(ValueError, match="'t' has a valid range.*the value -1.0: set bounds="):
        written(ds.assign(t=ds.t - 1), own)


def test_text_that_is_too_long_is_refused_and_dates_are_written_in_the_templates_unit(tmp_path):
    first = xr.Dataset({"name": np.bytes_("ab"), "seen": ("x", np.int32([0, 6]), {"units": "hours since 2020-01-01"})})
    first.to_netcdf(tmp_path / "mem1.nc")
    ds = md.open_state(tmp_path / "mem1.nc")
    write = partial(md.io.write_members, templates=tmp_path / "mem1.nc", paths=tmp_path / "new{member}.nc")
    with pytest.raises(ValueError, match="room for 2 characters"):
        write(ds.assign(name="abc"))
    with pytest.raises(ValueError, match="cannot hold the value 0.5"):
        write(ds.assign(seen=ds.seen + np.timedelta64(30, "m")))
    write(ds.assign(seen=ds.seen + np.timedelta64(1, "D")))
    assert xr.load_dataset(tmp_path / "new1.nc", decode_times=False).seen.values.tolist() == [24, 30]


@pytest.mark.parametrize(("root", "group"), [(["t"], "ice"), ([], None), ([], "ice")])
def test_variables_go_back_to_their_own_group(tmp_path, root, group):
    for member in (1, 2):
        field = xr.Variable("x", [1.0 * member, 0])
        groups = {"/": dict.fromkeys(root, field), "/ice": {"t": field}, "/sea": {"t": field, "s": field}}
        xr.DataTree.from_dict({path: xr.Dataset(each) for path, each in groups.items()}).to_netcdf(
            tmp_path / f"mem{member}.nc"
        )
    ds = md.open_state(tmp_path / "mem*.nc", group=group)
    name = "t" if group else "ice_t"
    md.io.write_members(ds.assign({name: ds[name] + 10}), tmp_path / "mem*.nc", tmp_path / "new{member}.nc")
    with xr.open_datatree(tmp_path / "new2.nc") as new:
        assert [new[path].values[0] for path in ("ice/t", "sea/t", "sea/s", *root)] == [12, 2, 2, *[2] * len(root)]


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    ("name", "clock"),
    [
        ("msec", lambda ds, hour: ds.assign_attrs(myear=2021, mmonth=1, mday=1, msec=3600 * hour)),
        ("ihour", lambda ds, hour: ds.assign_attrs(iyear=2021, iday=1, ihour=hour)),
        ("valid_time", lambda ds, hour: ds.assign_attrs(valid_time=f"2021-01-01 {hour}:00")),
        ("datesec", lambda ds, hour: ds.assign(date=("t1", [20210101]), datesec=("t1", [3600 * hour]))),
        ("timemgr_rst_curr_tod", lambda ds, hour: ds.assign(timemgr_rst_curr_tod=3600 * hour)),
        ("time", lambda ds, hour: ds.assign(time=np.datetime64(f"2021-01-01T{hour:02}", "ns"))),
        ("time", lambda ds, hour: ds.assign_coords(time=np.datetime64(f"2021-01-01T{hour:02}", "ns"))),
    ],
)
def test_a_stale_member_is_named_wherever_its_model_keeps_the_time(tmp_path, name, clock, count):
    for member in range(count):
        ds = xr.Dataset({"t": ("x", [1.0, member])}, attrs={"time": f"written at 12:00:0{member // 3}"})
        clock(ds, 6 if member == 1 else 12).to_netcdf(tmp_path / f"mem{member}.nc")
    with pytest.raises(ValueError, match=rf"mem1.nc: is valid at .*drop_variables=\['{name}'\]"):
        md.open_state(tmp_path / "mem*.nc")
    assert md.open_state(tmp_path / "mem*.nc", drop_variables=name).sizes["member"] == count


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
@pytest.mark.parametrize("kind", ["enum", "compound", "ragged", "big-endian", "square"])
def test_rare_kinds_of_variable_come_back_and_can_be_changed(tmp_path, kind):
    for member in (1, 2):
        with netCDF4.Dataset(tmp_path / f"mem{member}.nc", "w") as file:
            file.createDimension("x", 2)
            file.createVariable("t", "f4", "x")[:] = member
            if kind == "enum":
                names = file.createEnumType("u1", "names", {"a": 1, "b": 2, "none": 255})
                file.createVariable("v", names, "x", fill_value=255)[:] = np.uint8([member, 1])
            elif kind == "compound":
                pair = np.dtype([("a", "f4"), ("b", "i4")])
                file.createVariable("v", file.createCompoundType(pair, "pair"), "x")[:] = np.full(2, member, pair)
            elif kind == "ragged":
                rows = np.array([np.int32([member]), np.int32([1, 2])], object)
                file.createVariable("v", file.createVLType("i4", "row"), "x")[:] = rows
            elif kind == "big-endian":
                file.createVariable("v", ">i2", "x", endian="big")[:] = member
            else:
                file.createVariable("v", "i4", ("x", "x"))[:] = 7

    ds = md.open_state(tmp_path / "mem*.nc")
    md.io.write_members(ds.isel(member=[1, 1]), tmp_path / "mem*.nc", tmp_path / "new{member}.nc")
    assert (tmp_path / "new2.nc").read_bytes() == (tmp_path / "mem2.nc").read_bytes()
    with netCDF4.Dataset(tmp_path / "new1.nc") as new, netCDF4.Dataset(tmp_path / "new2.nc") as second:
        assert repr(new["v"][...]) == repr(second["v"][...]) and new["t"][0] == 2


@pytest.mark.parametrize("name", ["all.nc", "all.zarr"])
def test_what_members_own_survives_one_file_for_all(own, name):
    ds = md.open_state(own)
    md.io.write(ds, own.with_name(name))
    back = md.open_state(own.with_name(name))
    xr.testing.assert_equal(back, ds)
    assert "checksum" not in back.t.attrs
    assert [each.scheme for each in written(back, own)] == ["aaa", "bbb", "ccc"]


def test_files_that_count_from_0_are_not_shifted_over_each_other(own):
    own.with_name("mem3.nc").rename(own.with_name("mem0.nc"))
    with pytest.raises(ValueError, match="another member's template: {member} counts from 1"):
        md.io.write_members(md.open_state(own), own, own.with_name("mem{member}.nc"), overwrite=True)
