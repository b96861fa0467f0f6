"""The `mammoth-dask` command."""

import json
import re
import runpy
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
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
"""The keywords that each method takes as options."""
_KEYWORDS = set().union(*_TAKES.values())
_NEEDS = {"optimal_interpolation": ("length_scale", "background_error"), "barnes": ("length_scale",)}
_LISTS = ("drop_variables", "variables", "names", "missing")  # among the keywords for files


class _FileOrUrl(click.Path):
    """A local file, which must exist, or a URL, which is checked when it is read."""

    def __init__(self) -> None:
        super().__init__(exists=True, dir_okay=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


def _value(text: str) -> Any:
    """Parse a number, true or false. Anything else stays text."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _pairs(text: str, convert: Callable[[str], Any] = _value) -> dict[str, Any]:
    """Parse NAME=VALUE,NAME=VALUE."""
    pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", text)]  # other commas belong to values
    if not all(name.strip() and value for name, _, value in pairs):
        raise ValueError(f"{text!r} must look like NAME=VALUE or NAME=VALUE,NAME=VALUE")
    return {name.strip(): convert(value.strip()) for name, _, value in pairs}


def _keywords(text: str) -> dict[str, Any]:
    """Parse the keywords of --open or --read, some of which take lists."""
    return {name: _values(str(value)) if name in _LISTS else value for name, value in _pairs(text).items()}


def _radius(text: str) -> Any:
    return _pairs(text) if "=" in text else _values(text)


def _values(text: str) -> Any:
    """Parse one value, or a list of them."""
    return [_value(each) for each in _names(text)] if "," in text else _value(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _mask(text: str) -> Any:
    return _pairs(text) if "=" in text else text


def _bounds(text: str) -> dict[str, tuple[float | None, ...]]:
    """Parse NAME=LOW:HIGH,NAME=LOW:HIGH."""
    entries = [re.fullmatch(r"(.+)=(.*):(.*)", entry) for entry in _names(text)]
    if not all(entries):
        raise ValueError("write each as NAME=LOW:HIGH, and leave out an end that is open, as in rain=0:")
    return {each[1]: tuple(float(end) if end else None for end in each.groups()[1:]) for each in entries if each}


def _storage(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    """Parse --storage-options, which is JSON or pairs with dotted names. An error never repeats it."""
    from .io.storage.credentials import SECRET_OPTION

    if text is None:
        return None
    with suppress(ValueError, TypeError, AttributeError):
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        options: dict[str, Any] = {}
        for name, value in _pairs(text, str).items():
            *groups, key = name.split(".")
            inner = options
            for group in groups:
                inner = inner.setdefault(group, {})
            stays_text = SECRET_OPTION.search(name) and not isinstance(_value(value), bool)  # a key may be all digits
            inner[key] = value if stays_text else _value(value)
        return options
    raise click.BadParameter("write them as NAME=VALUE,NAME=VALUE or as a JSON object")


_storage_options = click.option(
    "--storage-options",
    callback=_storage,
    envvar="MAMMOTH_STORAGE_OPTIONS",
    show_envvar=True,
    metavar="NAME=VALUE,...",
    help="fsspec's options for URLs, such as anon=true. JSON works too.",
)


def _inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments and options that `analyse` and `plan` share."""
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
            _storage_options,
        ]
    ):
        command = decorate(command)
    return command


@contextmanager
def _without_tracebacks(functions: Path | None = None) -> Iterator[None]:
    """Show each mistake and warning as one line, without a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield
        except click.ClickException:
            raise
        except Exception as error:
            raise click.ClickException(_one_line(error, functions)) from error


def _one_line(error: Exception, functions: Path | None) -> str:
    """Describe an error, with keywords named as their options. One in the user's own file keeps its type and line."""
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
    """Return a context with a client of that scheduler, or with none."""
    from distributed import Client

    return Client(address) if address else nullcontext()


def _read(options: dict[str, Any], storage_options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Return the background, and the keywords that were given, with the observations among them."""
    given = {name: value for name, value in options.items() if value is not None}
    storage = {"storage_options": storage_options}
    ds = md.open_state(given.pop("background"), **storage | given.pop("opening", {}))
    selection = given.pop("select", {})
    if any(dim not in ds.dims or not isinstance(index, int) for dim, index in selection.items()):
        raise ValueError(f"--select got {selection}, and takes an index along some of {dict(ds.sizes)}")
    reading = given.pop("reading", {})
    if "observations" in given:
        given["observations"] = md.read_observations(given["observations"], **storage | reading)
    return ds.isel(selection), given


def _method(name: str | None, functions: Path | None, given: set[str]) -> Callable[..., Any]:
    """Return the function that --method or --functions names, after checking that the `given` options fit it."""
    if (name is None) == (functions is None):
        raise click.UsageError("give either --method or --functions")
    name = name and {"oi": "optimal_interpolation"}.get(name, name.replace("-", "_"))
    of_other_methods = _KEYWORDS - _TAKES.get(name or "", set())
    needless = sorted(given & of_other_methods)
    if needless:
        raise click.UsageError(f"{_flag(needless[0])} does not apply to {name or '--functions'}")
    needed = sorted(set(_NEEDS.get(name or "", ())) - given)
    if needed:
        raise click.UsageError(f"{name} needs {_flag(needed[0])}")
    if name:
        return getattr(md, name)
    defined = runpy.run_path(str(functions))
    lacking = [role for role in ("trigger", "aggregate") if role not in defined]
    if lacking:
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
@click.option("-o", "--output", required=True, metavar="PATH", help="netCDF, or Zarr if it ends in .zarr.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--method",
    type=click.Choice([*_TAKES, "optimal-interpolation", "oi"], case_sensitive=False),
    metavar="NAME",
    help="letkf, ensrf, optimal_interpolation (oi), cressman or barnes.",
)
@click.option(
    "--functions",
    type=_FileOrUrl(),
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
    output: str,
    overwrite: bool,
    method: str | None,
    functions: str | None,
    scheduler: str | None,
    storage_options: dict[str, Any] | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Correct BACKGROUND with OBSERVATIONS, and write the analysis.

    BACKGROUND is a file, a Zarr store, or a quoted glob with one file for each member. Without OBSERVATIONS, they
    are its own variables obs and obs_NAME. Each path may be a URL.
    """
    from .io import check_output, write
    from .io.storage.copies import local_file
    from .io.storage.locations import locate

    with ExitStack() as stack:
        with _without_tracebacks():
            target = locate(output, storage_options)
            file = stack.enter_context(local_file(locate(functions, storage_options))) if functions else None
        stack.enter_context(_without_tracebacks(file))
        apply = _method(method, file, {name for name, value in options.items() if value is not None})
        check_output(target, overwrite)
        stack.enter_context(_connected(scheduler))
        ds, keywords = _read(options, storage_options)
        analysis = apply(ds, **keywords)
        with md.monitor(progress=not quiet) as report:
            write(analysis, target, overwrite=overwrite)
    click.echo(f"{report}\nWrote {target}")


@main.command()
@click.argument("job", type=_FileOrUrl())
@_storage_options
@click.option("--allow-changes", is_flag=True, help="Resume although the method or the forecast has changed.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def cycle(job: str, storage_options: dict[str, Any] | None, allow_changes: bool, quiet: bool) -> None:
    """Run the forecasts and analyses of the TOML file JOB. After a stop, it resumes."""
    from tqdm import tqdm

    from .cycling.job import Job
    from .io.storage.locations import locate

    with _without_tracebacks():
        work = Job.read(locate(job, storage_options), storage_options)
        store = work.store
        total = len(work.sets())
        done = min(len(store.digests()), total) if store.about() else 0
        with _connected(work.settings.get("scheduler")):
            for _ in tqdm(work.cycles(allow_changes), "cycles", total, initial=done, unit=" cycles", disable=quiet):
                pass
    click.echo(f"{store.path} has {len(store.digests())} cycles, of which {total - done} are new")


@main.command()
@_inputs
def plan(scheduler: str | None, storage_options: dict[str, Any] | None, **options: Any) -> None:
    """Say what analyse would do, reading no state."""
    with _without_tracebacks(), _connected(scheduler):
        ds, keywords = _read(options, storage_options)
        click.echo(md.plan(ds, **keywords))


@main.command()
@click.option("-o", "--output", metavar="PATH", default="mammoth-demo.png", show_default=True, help="The picture.")
@_storage_options
def demo(output: str, storage_options: dict[str, Any] | None) -> None:
    """Filter a made-up storm, and show the error before and after."""
    from . import demo
    from .io.storage.copies import uploaded_to
    from .io.storage.locations import locate

    with _without_tracebacks(), uploaded_to(locate(output, storage_options)) as picture:
        demo.main(picture)
