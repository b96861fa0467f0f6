"""The command, on real files."""

import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import LocalCluster

import mammoth_dask as md
from mammoth_dask.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:dropped")
CRESSMAN = "--method cressman --value t2m_K --radius 300km"
FUNCTIONS = """
def trigger(state, obs):
    return {"innovation": obs.t2m_K - state.t2m}

def aggregate(transitions, state):
    return {"t2m": state.t2m + transitions.innovation.mean()}
"""


@pytest.fixture
def pair(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [data / "pair-t2m-synop" / name for name in ("t2m_fc_europe_0p5.nc", "synop_2018112012.csv")]


def analyse(files, options, output="out.nc"):
    return CliRunner().invoke(main, ["analyse", *map(str, files), "--quiet", "-o", output, *options.split()])


def assert_wrote(result, expected, output="out.nc"):
    assert result.exit_code == 0, result.output
    with xr.open_dataset(output) as written:
        xr.testing.assert_equal(written, expected)


@pytest.mark.parametrize(
    ("options", "method", "keywords", "output"),
    [
        ("--method cressman --radius 300km,100km", md.cressman, {"radius": ["300 km", "100 km"]}, "out.nc"),
        (
            "--method oi --radius 200km --error 1 --background-error 1.4 --length-scale 100km",
            md.optimal_interpolation,
            {"radius": "200 km", "error": 1, "background_error": 1.4, "length_scale": 100},
            "out.zarr",
        ),
    ],
)
def test_it_writes_what_the_library_computes(pair, options, method, keywords, output):
    result = analyse(pair, options + " --value t2m_K", output)
    assert_wrote(result, method(md.open_state(pair[0]), pair[1], value="t2m_K", **keywords), output)
    assert "1,471" in result.output


def test_a_stride_and_outputs(data, tmp_path):
    ensemble, table = data / "ens-ifs-z500/z500_ens.nc", tmp_path / "sondes.csv"
    table.write_text("latitude,longitude,value,error\n50,0,55000,100\n")
    result = analyse([ensemble, table], "--method letkf --radius 2000km --stride 2 --outputs count", f"{tmp_path}/a.nc")
    expected = md.letkf(md.open_state(ensemble), table, radius="2000 km", stride=2, outputs=["count"])
    assert result.exit_code == 0, result.output
    xr.testing.assert_equal(md.open_state(tmp_path / "a.nc"), expected)
    assert expected.observation_count.max() == 1


def test_time_and_station_keywords(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hours = xr.date_range("2020-01-01", periods=3, freq="h")
    ds = xr.Dataset({"t": (("time", "x"), [[0.0, 1], [2, 3], [4, 5]]), "elevation": ("x", [0, 9])}, {"time": hours})
    ds.to_netcdf("in.nc")
    (tmp_path / "obs.csv").write_text("x,time,elevation,value\n0,2020-01-01 00:20,50,-3\n1,2020-01-01 00:40,0,2\n")
    shared = "--method oi --radius 3 --error 1 --background-error 2 --length-scale 1 --correlation soar --buddy 9 "
    keywords = {"radius": 3, "error": 1, "background_error": 2, "length_scale": 1, "correlation": "soar", "buddy": 9}
    for number, (option, more) in enumerate(
        [("--window ending", {"window": "ending"}), ("--at 2020-01-01T01:00", {"at": hours[1]})]
    ):
        result = analyse(["in.nc", "obs.csv"], shared + f"--lapse-rate -0.01 --bounds t=0: {option}", f"{number}.nc")
        expected = md.optimal_interpolation(ds, "obs.csv", **keywords, **more, lapse_rate=-0.01, bounds=(0, None))
        assert_wrote(result, expected, f"{number}.nc")


@pytest.mark.slow
def test_a_users_functions_on_a_cluster(pair, tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    exec(FUNCTIONS, scope := {})
    functions = scope["trigger"], scope["aggregate"]
    expected = md.run(md.open_state(pair[0]), *functions, radius="50 km", observations=pair[1]).compute()
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        result = analyse(pair, f"--functions mine.py --radius 50km --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks
    assert_wrote(result, expected)


def test_dates_meet_a_360_day_calendar(data, pair, tmp_path):
    path = data / "clim-um-a1b" / "A1B_north_america.nc"
    before = md.open_state(path).air_temperature
    (tmp_path / "one.csv").write_text(f"lat,lon,time,value\n40,-100,{before.time.values[1]},400\n")
    assert analyse([path, "one.csv"], "--method cressman --radius 300km").exit_code == 0
    changed = (md.open_state("out.nc").air_temperature != before).any(["latitude", "longitude"])
    assert changed.values.nonzero()[0].tolist() == [1]


def test_an_output_is_replaced_only_on_request(pair, tmp_path):
    assert analyse(pair, CRESSMAN).exit_code == 0
    first = (tmp_path / "out.nc").read_bytes()
    refused = analyse(pair, CRESSMAN + " --radius 100km")
    assert (refused.exit_code, (tmp_path / "out.nc").read_bytes()) == (1, first)
    assert "--overwrite" in refused.output
    assert analyse(pair, CRESSMAN + " --radius 100km --overwrite").exit_code == 0
    assert (tmp_path / "out.nc").read_bytes() != first


@pytest.mark.parametrize(
    ("options", "source", "message"),
    [
        ("--method cressman", "", "name another with --value; its columns are ['station',"),
        ("--method letkf", "", "with --member"),
        ("--method cressman --radius 300", "", "radius='300 km'"),
        ("--method cressman --select level=0", "", "{'latitude': 87, 'longitude': 145}"),
        ("--functions mine.py", "", "mine.py defines no trigger"),
        ("--functions mine.py", "def trigger(", "SyntaxError"),
        ("--functions mine.py", FUNCTIONS.replace("t2m_K", "typo"), "mine.py, line 3: AttributeError: there is no"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_file(pair, tmp_path, options, source, message):
    (tmp_path / "mine.py").write_text(source)
    result = analyse(pair, "--radius 300km " + options)
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert message in line
    assert "_quantity" not in line
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --method or --functions"),
        ("--method barnes", "barnes needs --length-scale"),
        ("--method cressman --rtps 1", "--rtps does not apply to cressman"),
    ],
)
def test_options_that_do_not_fit_the_method(options, message):
    result = analyse(["unread.nc"], "--radius 3 " + options)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("1,0,5\n2,0,-1\n0,0,-2\n", "names=x,y,value,missing=-1,-2"),
        ("x;y;value;time\n1;0;5,000;Jan 2, 2020\n", "decimal=,,time_format=%b %d, %Y"),
    ],
)
def test_keywords_for_files_may_be_lists_or_hold_commas(tmp_path, monkeypatch, text, reading):
    monkeypatch.chdir(tmp_path)
    xr.Dataset({name: (("y", "x"), [[0.0, 0, 0]]) for name in ("t", "u", "v")}).to_netcdf("in.nc")
    (tmp_path / "obs.csv").write_text(text)
    options = "analyse in.nc obs.csv --quiet -o out.nc --method cressman --radius 0.5 --open drop_variables=u,v"
    result = CliRunner().invoke(main, [*options.split(), "--read", reading])
    assert_wrote(result, xr.Dataset({"t": (("y", "x"), [[0, 5, 0]])}))


def test_plan(pair):
    result = CliRunner().invoke(main, ["plan", *map(str, pair), "--radius", "300km", "--blocks", "latitude=29"])
    assert result.exit_code == 0
    assert "latitude: 29" in result.output


def test_demo(tmp_path):
    output = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "storm.png")]).output
    before, after = (float(line.split()[-2]) for line in output.splitlines() if line.startswith("RMS error"))
    assert after < before / 2
    assert (tmp_path / "storm.png").read_bytes().startswith(b"\x89PNG")
