"""The commands `analyse`, `plan`, `cycle`, `compile` and `demo`."""

import re
import runpy
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import MISSING
from functools import partial
from pathlib import Path
from typing import Any

import click
from distributed import Client
from tqdm import tqdm

from ..core import run
from ..cycling.job import Job
from ..demo import main as run_demo
from ..io import check_output, open_state, write
from ..io.storage.copies import local_file, uploaded_to
from ..io.storage.extents import IS_SUPPORTED
from ..io.storage.journal import settled_matches
from ..io.storage.locations import locate
from ..io.storage.transfers import compile_transfer
from ..io.tables.reading import read_observations
from ..io.writing.members import member_targets, write_files
from ..io.writing.targets import check_targets, wants_zarr
from ..methods.catalogue import METHODS
from ..methods.diagnostics.plan import plan as plan_of
from ..methods.keywords import Keyword, Spelling
from ..methods.method import SOLVERS
from ..runtime.monitor import monitor
from ..simd import cache
from ..version import __version__
from . import compiling, spellings

_Command = Callable[..., None]


def _offered_methods() -> dict[str, dict[str, Keyword]]:
    """Return the keywords that each method takes as options. One that needs a Python function is left out."""
    offered = {}
    for name, function in METHODS.items():
        declared = SOLVERS[function].declared()
        if all(each.spelling or each.default is not MISSING for each in declared.values()):
            offered[name] = {keyword: each for keyword, each in declared.items() if each.spelling}
    return offered


_TAKES = _offered_methods()
_KEYWORDS = {keyword: each for own in _TAKES.values() for keyword, each in own.items()}
_METHOD_NAMES = {name: name for name in _TAKES} | {name.replace("_", "-"): name for name in _TAKES}
_METHOD_NAMES["oi"] = "optimal_interpolation"
_COMPILABLE_NAMES = {name: name for name in compiling.COMPILABLE} | _METHOD_NAMES


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


_storage_options = click.option(
    "--storage-options",
    callback=spellings.storage_options,
    envvar="MAMMOTH_STORAGE_OPTIONS",
    show_envvar=True,
    metavar="NAME=VALUE,...",
    help="fsspec's options for URLs, such as anon=true. JSON works too.",
)


def _inputs(command: _Command) -> _Command:
    """Add the arguments and options that `analyse` and `plan` share."""
    pairs = partial(click.option, type=spellings.pairs, metavar="NAME=VALUE,...")
    for_files = partial(pairs, type=spellings.file_keywords)
    decorators = [
        click.argument("background"),
        click.argument("observations", required=False),
        click.option(
            "--radius",
            type=spellings.pairs_or_values,
            metavar="RADIUS",
            required=True,
            help="10, 300km or horizontal=300km,level=200. For passes of cressman or barnes, 300km,100km.",
        ),
        pairs("--blocks", help="Block sizes, such as y=128,x=128."),
        pairs("--periodic", help="Periods, such as x=40."),
        pairs("--select", help="Indices of the background to keep, such as time=0."),
        for_files("--open", "opening", help="Keywords of md.open_state, such as scale_rule=cf."),
        for_files("--read", "reading", help="Keywords of md.read_observations, such as encoding=cp1252."),
        click.option(
            "--mask",
            type=spellings.pairs_or_values,
            metavar="NAME",
            help="A variable that is 1 at valid points; or t=tmask,u=umask; or false, if all points are valid.",
        ),
        click.option(
            "--window",
            metavar="WINDOW",
            help="Where time labels lie in their cells: centred, ending or starting. For one time, a length: 10days.",
        ),
        click.option("--sample", type=click.Choice(["linear", "nearest"])),
        click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler. By default, this machine's threads."),
        _storage_options,
        click.option(
            "--method",
            type=click.Choice(list(_METHOD_NAMES), case_sensitive=False),
            metavar="NAME",
            help=f"One of {', '.join(_TAKES)}. oi is short for optimal_interpolation.",
        ),
        *(_option_of(keyword, declared) for keyword, declared in _KEYWORDS.items()),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


def _option_of(keyword: str, declared: Keyword) -> Callable[[_Command], _Command]:
    assert declared.spelling
    first_sentence = re.split(r"(?<=\.) ", declared.about)[0].replace("`", "")
    if declared.spelling is Spelling.FLAG:
        return click.option(_flag(keyword), is_flag=True, default=None, help=first_sentence)
    reader = spellings.READERS[declared.spelling]
    return click.option(_flag(keyword), type=reader, metavar=declared.spelling.value, help=first_sentence)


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
    text = text.replace("allow_changes=True", "--allow-changes").replace("outlier=np.inf", "--outlier inf")
    without_colours = re.sub(r"\x1b\[\d+m", "", text)
    return " ".join(without_colours.split())


def _connected(address: str | None) -> Any:
    """Return a context with a client of that scheduler, or with none."""
    return Client(address) if address else nullcontext()


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _read(options: dict[str, Any], storage_options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Return the background, and the keywords that were given, with the observations among them."""
    keywords = _given(options)
    storage = {"storage_options": storage_options}
    ds = open_state(keywords.pop("background"), **storage | keywords.pop("opening", {}))
    selection = keywords.pop("select", {})
    if any(dim not in ds.dims or not isinstance(index, int) for dim, index in selection.items()):
        raise ValueError(f"--select got {selection}, and takes an index along some of {dict(ds.sizes)}")

    reading = keywords.pop("reading", {})
    if reading and "observations" in keywords:
        keywords["observations"] = read_observations(keywords["observations"], **storage | reading)
    return ds.isel(selection), keywords | storage


def _built_in(name: str, given: Collection[str]) -> Callable[..., Any]:
    """Return the method that --method names, after checking that the `given` options fit it."""
    name = _METHOD_NAMES[name]
    _refuse_needless(given, _TAKES[name], name)
    for keyword, declared in _TAKES[name].items():
        if declared.default is MISSING and keyword not in given:
            raise click.UsageError(f"{name} needs {_flag(keyword)}")
    return METHODS[name]


def _refuse_needless(given: Collection[str], taken: Collection[str], name: str) -> None:
    for keyword in sorted(given):
        if keyword in _KEYWORDS and keyword not in taken:
            raise click.UsageError(f"{_flag(keyword)} does not apply to {name}")


def _users_functions(file: Path, given: Collection[str]) -> Callable[..., Any]:
    _refuse_needless(given, (), "--functions")
    defined = runpy.run_path(str(file))
    for role in ("trigger", "aggregate"):
        if role not in defined:
            raise ValueError(
                f"{file} defines no {role}: it needs trigger(state, obs) and aggregate(transitions, state)"
            )
    return partial(run, trigger=defined["trigger"], aggregate=defined["aggregate"])


def _writer(
    output: str, background: str, overwrite: bool, storage_options: dict[str, Any] | None, opening: Any
) -> Callable[[Any], None]:
    """Refuse an output that cannot be written, and return the function that writes it."""
    if not re.search(r"\{member\b", output):
        target = locate(output, storage_options)
        check_output(target, overwrite)
        return partial(write, path=target, overwrite=overwrite)

    templates = settled_matches(background, (opening or {}).get("storage_options") or storage_options)
    targets = member_targets(output, templates, storage_options)
    if any(map(wants_zarr, targets)):
        raise ValueError(f"{targets[0]} would be a restart file, which is netCDF: leave out {{member}} to write Zarr")
    check_targets(targets, overwrite)
    return partial(write_files, templates=templates, targets=targets, overwrite=overwrite, group=None, with_times=False)


@click.group()
@click.version_option(__version__, prog_name="mammoth-dask")
def main() -> None:
    """Update a gridded state from sparse observations."""


@main.command()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="PATH",
    help="netCDF, or Zarr if it ends in .zarr. With {member}, as in 'next{member:03}.nc', each member's restart file.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option("--functions", type=spellings.FileOrUrl(), help="A Python file that defines trigger and aggregate.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
@_inputs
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
    if (method is None) == (functions is None):
        raise click.UsageError("give either --method or --functions")

    with ExitStack() as stack:
        with _without_tracebacks():
            target = locate(output, storage_options)
            file = stack.enter_context(local_file(locate(functions, storage_options))) if functions else None
        stack.enter_context(_without_tracebacks(file))
        apply = _users_functions(file, _given(options)) if file else _built_in(str(method), _given(options))
        write_output = _writer(output, options["background"], overwrite, storage_options, options["opening"])

        stack.enter_context(_connected(scheduler))
        ds, keywords = _read(options, storage_options)
        analysis = apply(ds, **keywords)
        with monitor(progress=not quiet) as report:
            write_output(analysis)
    click.echo(f"{report}\nWrote {target}")


@main.command()
@click.argument("job", type=spellings.FileOrUrl())
@_storage_options
@click.option("--allow-changes", is_flag=True, help="Resume although the method or the forecast has changed.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def cycle(job: str, storage_options: dict[str, Any] | None, allow_changes: bool, quiet: bool) -> None:
    """Run the forecasts and analyses of the TOML file JOB. After a stop, it resumes."""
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
def plan(method: str | None, scheduler: str | None, storage_options: dict[str, Any] | None, **options: Any) -> None:
    """Say what analyse would do, reading no state."""
    function = _built_in(method, _given(options)) if method else None
    with _without_tracebacks(), _connected(scheduler):
        ds, keywords = _read(options, storage_options)
        click.echo(plan_of(ds, method=function, **keywords))


@main.command("compile")
@click.argument("methods", nargs=-1, type=click.Choice(list(_COMPILABLE_NAMES)), metavar="[METHOD]...")
def compile_kernels(methods: tuple[str, ...]) -> None:
    """Compile the built-in methods, or those named, so that later runs on this kind of processor need not."""
    with _without_tracebacks():
        if IS_SUPPORTED:
            compile_transfer()
        for name in [_COMPILABLE_NAMES[method] for method in methods] or compiling.COMPILABLE:
            began = time.monotonic()
            compiling.compile_method(name)
            if cache.has_failed():
                raise OSError("the kernels could not be kept: set NUMBA_CACHE_DIR to a writable folder with free space")
            click.echo(f"{name} is ready, after {time.monotonic() - began:.0f} s")


@main.command()
@click.option("-o", "--output", metavar="PATH", default="mammoth-demo.png", show_default=True, help="The picture.")
@_storage_options
def demo(output: str, storage_options: dict[str, Any] | None) -> None:
    """Filter a made-up storm, and show the error before and after."""
    with _without_tracebacks(), uploaded_to(locate(output, storage_options)) as picture:
        run_demo(picture)
