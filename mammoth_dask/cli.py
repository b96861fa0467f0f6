"""The `mammoth-dask` command."""

import re
import runpy
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

import mammoth_dask as md

_OBSERVED = {"variable", "value", "prior", "winds", "at", "outputs"}
_SOLVED = _OBSERVED | {"error", "outlier", "max_observations"}
_ENSEMBLE = _SOLVED | {"member", "taper", "inflation", "rtps", "rtpp", "update", "bounds"}
_STATIONS = {"elevation", "elevation_scale", "correlation", "lapse_rate", "buddy", "bounds"}
_TAKES = {
    "letkf": _ENSEMBLE | {"stride"},
    "ensrf": _ENSEMBLE,
    "optimal_interpolation": _SOLVED | _STATIONS | {"length_scale", "background_error"},
    "cressman": _OBSERVED,
    "barnes": _OBSERVED | {"length_scale"},
}
_KEYWORDS = set().union(*_TAKES.values())
_NEEDS = {"optimal_interpolation": ("length_scale", "background_error"), "barnes": ("length_scale",)}
_LISTS = ("drop_variables", "variables", "names", "missing")  # among the keywords for files


def _value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _pairs(text: str) -> dict[str, Any]:
    pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", text)]  # other commas belong to values
    if not all(name.strip() and value for name, _, value in pairs):
        raise ValueError(f"{text!r} must look like NAME=VALUE or NAME=VALUE,NAME=VALUE")
    return {name.strip(): _value(value.strip()) for name, _, value in pairs}


def _keywords(text: str) -> dict[str, Any]:
    return {name: _values(str(value)) if name in _LISTS else value for name, value in _pairs(text).items()}


def _radius(text: str) -> Any:
    return _pairs(text) if "=" in text else _values(text)


def _values(text: str) -> Any:
    """One value, or a list of them."""
    return [_value(each) for each in _names(text)] if "," in text else _value(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _mask(text: str) -> Any:
    return _pairs(text) if "=" in text else text


def _bounds(text: str) -> dict[str, tuple[float | None, ...]]:
    entries = [re.fullmatch(r"(.+)=(.*):(.*)", entry) for entry in _names(text)]
    if not all(entries):
        raise ValueError("write each as NAME=LOW:HIGH, and leave out an end that is open, as in rain=0:")
    return {each[1]: tuple(float(end) if end else None for end in each.groups()[1:]) for each in entries if each}


def _inputs(command: Callable[..., None]) -> Callable[..., None]:
    pairs = partial(click.option, type=_pairs, metavar="NAME=VALUE,...")
    for decorate in reversed(
        [
            click.argument("background"),
            click.argument("observations", required=False),
            click.option(
                "--radius",
                type=_radius,
                metavar="RADIUS",
                required=True,
                help="10, 300km or horizontal=300km,level=200. For passes of cressman or barnes, 300km,100km.",
            ),
            pairs("--blocks", help="Block sizes, such as y=128,x=128."),
            pairs("--periodic", help="Periods, such as x=40."),
            pairs("--select", help="Indices of the background to keep, such as time=0."),
            pairs("--open", "opening", type=_keywords, help="Keywords of md.open_state, such as scale_rule=cf."),
            pairs(
                "--read", "reading", type=_keywords, help="Keywords of md.read_observations, such as encoding=cp1252."
            ),
            click.option(
                "--mask", type=_mask, metavar="NAME", help="A variable that is 1 at valid points; or t=tmask,u=umask."
            ),
            click.option(
                "--window", type=click.Choice(["ending", "starting"]), help="What time labels do to their cells."
            ),
            click.option("--sample", type=click.Choice(["linear", "nearest"])),
            click.option(
                "--scheduler", metavar="ADDRESS", help="A Dask scheduler. By default, this machine's threads."
            ),
        ]
    ):
        command = decorate(command)
    return command


@contextmanager
def _plainly(functions: Path | None = None) -> Iterator[None]:
    """Mistakes and warnings are one line each, not a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield
        except click.ClickException:
            raise
        except Exception as error:
            raise click.ClickException(_one_line(error, functions)) from error


def _one_line(error: Exception, functions: Path | None) -> str:
    """A fault in the user's own file keeps its type and its place. Keywords are named as their options."""
    text = "; ".join([str(error), *getattr(error, "__notes__", [])])
    places = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(functions)]
    if places or not isinstance(error, ValueError | TypeError | OSError | ImportError):
        text = f"{type(error).__name__}: {text}"
    if places:
        text = f"{functions}, line {places[-1].lineno}: {text}"
    text = re.sub(rf"\b({'|'.join(_KEYWORDS)})=(?=[\s,;:]|$)", lambda match: _flag(match[1]), text)
    text = text.replace("allow_changes=True", "--allow-changes")
    return " ".join(re.sub(r"\x1b\[\d+m", "", text).split())


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _connected(address: str | None) -> Any:
    from distributed import Client

    return Client(address) if address else nullcontext()


def _read(options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The background, and the keywords that were given, with the observations among them."""
    given = {name: value for name, value in options.items() if value is not None}
    ds = md.open_state(given.pop("background"), **given.pop("opening", {}))
    selection = given.pop("select", {})
    if any(dim not in ds.dims or not isinstance(index, int) for dim, index in selection.items()):
        raise ValueError(f"--select got {selection}, and takes an index along some of {dict(ds.sizes)}")
    reading = given.pop("reading", {})
    if "observations" in given:
        given["observations"] = md.read_observations(given["observations"], **reading)
    return ds.isel(selection), given


def _method(name: str | None, functions: Path | None, given: set[str]) -> Callable[..., Any]:
    if (name is None) == (functions is None):
        raise click.UsageError("give either --method or --functions")
    name = name and {"oi": "optimal_interpolation"}.get(name, name.replace("-", "_"))
    if needless := sorted(given & _KEYWORDS - _TAKES.get(name or "", set())):
        raise click.UsageError(f"{_flag(needless[0])} does not apply to {name or '--functions'}")
    if needed := sorted(set(_NEEDS.get(name or "", ())) - given):
        raise click.UsageError(f"{name} needs {_flag(needed[0])}")
    if name:
        return getattr(md, name)
    defined = runpy.run_path(str(functions))
    if lacking := [role for role in ("trigger", "aggregate") if role not in defined]:
        raise ValueError(
            f"{functions} defines no {lacking[0]}: it needs trigger(state, obs) and aggregate(transitions, state)"
        )
    return partial(md.run, trigger=defined["trigger"], aggregate=defined["aggregate"])


@click.group()
@click.version_option(md.__version__, prog_name="mammoth-dask")
def main() -> None:
    """Update a gridded state from sparse observations."""


@main.command()
@_inputs
@click.option("-o", "--output", required=True, type=Path, metavar="PATH", help="netCDF, or Zarr if it ends in .zarr.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--method",
    type=click.Choice([*_TAKES, "optimal-interpolation", "oi"], case_sensitive=False),
    metavar="NAME",
    help="letkf, ensrf, optimal_interpolation (oi), cressman or barnes.",
)
@click.option(
    "--functions",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file that defines trigger and aggregate.",
)
@click.option("--variable", help="The observed variable of the background.")
@click.option("--value", metavar="COLUMN", help="The observed values.")
@click.option("--error", type=_value, metavar="NUMBER|COLUMN", help="Their standard deviation.")
@click.option("--outlier", type=float, help="Reject innovations beyond this many standard deviations.")
@click.option("--max-observations", type=int, help="Use only the nearest this many at each point.")
@click.option("--member", metavar="DIMENSION", help="The ensemble's dimension.")
@click.option("--taper", type=click.Choice(["gaspari_cohn", "box"]))
@click.option("--inflation", type=float, help="Multiplies the prior covariance.")
@click.option("--rtps", type=float, help="Relaxation to the prior spread.")
@click.option("--rtpp", type=float, help="Relaxation to the prior perturbations.")
@click.option("--update", type=_names, metavar="NAME,...", help="The variables to update; by default all with members.")
@click.option("--prior", metavar="STEM", help="Take priors from the column STEM, or from STEM_1, STEM_2, ...")
@click.option("--winds", type=_names, metavar="U,V", help="Components along the grid, observed as east and north.")
@click.option("--stride", type=int, help="Make the LETKF's matrix at every so many points, and interpolate it.")
@click.option("--outputs", type=_names, metavar="NAME,...", help="Add count or, for optimal interpolation, error.")
@click.option("--length-scale", type=_values, metavar="DISTANCE")
@click.option("--background-error", type=_value, metavar="NUMBER|VARIABLE")
@click.option("--elevation", metavar="NAME", help="The elevation, in the background and in the observations.")
@click.option("--elevation-scale", type=_value)
@click.option("--correlation", type=click.Choice(["gaussian", "soar"]))
@click.option("--lapse-rate", type=float, help="The change with each metre of height, such as -0.0065.")
@click.option("--buddy", type=float, help="Reject rows this many standard deviations from the others' estimate.")
@click.option("--bounds", type=_bounds, metavar="NAME=LOW:HIGH,...", help="Such as rain=0: or humidity=0:100.")
@click.option(
    "--at", type=_values, metavar="TIME,...", help="Take BACKGROUND as a trajectory, and analyse these times."
)
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def analyse(
    output: Path,
    overwrite: bool,
    method: str | None,
    functions: Path | None,
    scheduler: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Correct BACKGROUND with OBSERVATIONS, and write the analysis.

    BACKGROUND is a file, a Zarr store, or a quoted glob with one file for each member. Without OBSERVATIONS, they
    are its own variables obs and obs_NAME.
    """
    from .io import check_output, write

    with _plainly(functions):
        apply = _method(method, functions, {name for name, value in options.items() if value is not None})
        check_output(output, overwrite)
        with _connected(scheduler):
            ds, keywords = _read(options)
            analysis = apply(ds, **keywords)
            with md.monitor(progress=not quiet) as report:
                write(analysis, output, overwrite=overwrite)
    click.echo(f"{report}\nWrote {output}")


@main.command()
@click.argument("job", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--allow-changes", is_flag=True, help="Resume although the method or the forecast has changed.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def cycle(job: Path, allow_changes: bool, quiet: bool) -> None:
    """Run the forecasts and analyses of the TOML file JOB. After a stop, it resumes."""
    from tqdm import tqdm

    from .cycling.job import Job
    from .cycling.store import Store

    with _plainly():
        work = Job.read(job)
        store, total = Store(work.folder / work.settings["store"]), len(work.sets())
        done = min(len(store.digests()), total) if store.about() else 0
        with _connected(work.settings.get("scheduler")):
            for _ in tqdm(work.cycles(allow_changes), "cycles", total, initial=done, unit=" cycles", disable=quiet):
                pass
    click.echo(f"{store.path} has {len(store.digests())} cycles, of which {total - done} are new")


@main.command()
@_inputs
def plan(scheduler: str | None, **options: Any) -> None:
    """Say what analyse would do, reading no state."""
    with _plainly(), _connected(scheduler):
        ds, keywords = _read(options)
        click.echo(md.plan(ds, **keywords))


@main.command()
@click.option(
    "-o", "--output", type=Path, metavar="PATH", default="mammoth-demo.png", show_default=True, help="The picture."
)
def demo(output: Path) -> None:
    """Filter a made-up storm, and show the error before and after."""
    from . import demo

    with _plainly():
        demo.main(output)
