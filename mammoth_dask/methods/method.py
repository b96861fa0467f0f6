"""A method as a value: all that a call's keywords say, read and checked once."""

import inspect
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, TypeVar

import xarray as xr

from ..core import RunKeywords, run
from ..docstrings import shares_keywords
from ..grids.radius import Radius, is_cell
from ..inputs import Observations, State, as_dataset, as_table, like
from ..io.storage.locations import StorageOptions
from ..observations.table import Table
from ..runtime import witness
from .keywords import Bounds, Keyword, Spelling, filled, keyword, keywords_of, optional, some_of, whole_number
from .observing.call import Call
from .observing.keywords import ObservingKeywords
from .observing.terrain import with_ground
from .parts import Analysis

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SKIPNA = "skipna : bool\n    Has no effect: a built-in method always drops and counts the rows that it cannot use."


@dataclass(frozen=True, kw_only=True, eq=False)
class Solver(ABC):
    """How a method turns innovations into increments. A subclass declares its own keywords."""

    bounds: Bounds | None = keyword(
        None,
        kind="mapping or pair, optional",
        about='The lowest and highest value of a variable, such as `{"q": (0, None)}`. A bare pair limits the '
        "observed variables. Covered points are clipped.",
        spelling=Spelling.BOUNDS,
    )
    max_observations: int | None = keyword(
        None,
        kind="int, optional",
        about="Use only this many observations at each point, the nearest.",
        check=optional(whole_number),
        spelling=Spelling.NUMBER,
    )
    outputs: Any = keyword(
        (),
        kind="list of str, optional",
        about='"count" adds `observation_count`: how many observations are used at each point of the main grid.',
        check=some_of("count"),
        spelling=Spelling.WORDS,
    )

    refused: ClassVar[Mapping[str, str]] = {}
    """The keywords of *observe* that its mathematics has no use for, each with the reason."""
    needs_distances: ClassVar[bool] = True
    """Whether it has no meaning without the distances between rows or to points, so that it refuses cells."""
    has_covariances: ClassVar[bool] = True
    """Whether it makes covariances of distances, which must then be the same from either end of a pair."""

    observing: ClassVar[type[ObservingKeywords]] = ObservingKeywords
    """Declares the keywords of *observe*. A subclass of it may read one of them in its own way."""

    @abstractmethod
    def lay_out(self, method: "Method", ds: xr.Dataset, table: Table) -> Analysis:
        """Work out what the method would do with a state and a table, reading none of the state."""

    def table(self, ds: xr.Dataset, observations: Observations | None, storage_options: StorageOptions) -> Table:
        """Read the observations."""
        return as_table(observations, ds, storage_options)

    @classmethod
    def declared(cls) -> dict[str, Keyword]:
        """Return the keywords of a method with this solver, beside those of `run`."""
        observing = keywords_of(cls.observing)
        return keywords_of(cls) | {name: each for name, each in observing.items() if name not in cls.refused}


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A built-in method with its keywords. The analysis, `plan`, and every tool of diagnostics take this."""

    radius: Radius | Sequence[Radius]
    observing: ObservingKeywords
    solver: Solver
    running: RunKeywords
    is_guessed: bool = False
    """Whether a tool chose the solver from the keywords. It then asks only for what *observe* needs."""
    is_cross_validated: bool = False
    """Whether each row is to be estimated from the others, so that its place must be known as a point's is."""

    @classmethod
    def of(cls, solver: type[Solver], radius: Any, keywords: Mapping[str, Any], is_guessed: bool = False) -> "Method":
        """Check the keywords of a call. This is the only place where they are read."""
        witness.note_member(keywords.get("member"))
        running = {each.name for each in fields(RunKeywords)}
        for name in keywords:
            if name in solver.refused and not is_guessed:
                raise TypeError(f"unexpected keyword {name!r}: {solver.refused[name]}")
            if name not in {*running, *keywords_of(solver), *keywords_of(ObservingKeywords)}:
                raise TypeError(f"unexpected keyword {name!r}: see the method's help for those that it takes")
        if any(map(is_cell, radius if isinstance(radius, list | tuple) else [radius])):
            _check_cells(solver.needs_distances, keywords)
        return cls(
            radius=radius,
            observing=filled(solver.observing, keywords),
            solver=filled(solver, keywords),
            running=RunKeywords(**{name: value for name, value in keywords.items() if name in running}),
            is_guessed=is_guessed,
        )

    @property
    def name(self) -> str:
        """That of the public function."""
        names = [function.__name__ for function, solver in SOLVERS.items() if solver is type(self.solver)]
        return names[0] if names else type(self.solver).__name__

    def table(self, ds: xr.Dataset, observations: Observations | None) -> Table:
        return self.solver.table(ds, observations, self.running.storage_options)

    def lay_out(self, ds: xr.Dataset, table: Table) -> Analysis:
        return self.solver.lay_out(self, with_ground(ds, self.observing), table)

    def call(self, ds: xr.Dataset, table: Table, radius: Any = None, **more: Any) -> Call:
        """Return what every step needs to know of a state. `radius` is that of one pass, where there are several."""
        own: Any = self.radius if radius is None else radius
        return Call.of(ds, table, own, self.observing, self.running, self.name, self.solver.has_covariances, **more)

    def needs_errors(self, table: Table) -> bool:
        """Tell whether a solver that weighs by errors must have them. A tool that guessed it can do without."""
        return not self.is_guessed or self.observing.asks_for_errors or self.observing.finds_errors(table)

    def analyse(self, ds: State, observations: Observations | None) -> State:
        """Return the lazy analysis."""
        dataset = witness.kept(as_dataset(ds))
        table = self.table(dataset, witness.kept(observations))
        analysis = self.lay_out(dataset, table)
        analysis.check()
        result = analysis.result()
        sampled_coordinates = [name for name in dataset.coords if name in result.data_vars]
        if sampled_coordinates:
            result = result.set_coords(sampled_coordinates)
        result = witness.noted((self, analysis), dataset, table, result)
        return like(ds, result, has_outputs=len(result.data_vars) > 1)


def _check_cells(needs_distances: bool, keywords: Mapping[str, Any]) -> None:
    """Refuse what has no meaning where a row covers only the cell that holds it."""
    if needs_distances:
        raise ValueError(
            "radius='cell' gives this method no distances to weigh by: give a radius such as '300 km', or use "
            "md.cressman for each cell's mean, md.letkf for an ensemble, or md.run"
        )
    if keywords.get("stride", 1) != 1:
        raise ValueError("stride= passes over most cells, and with radius='cell' would lose their rows: leave it out")


SOLVERS: dict[Callable[..., Any], type[Solver]] = {}
"""The solver of each public function, as far as their modules are imported."""


def built_in(solver: type[Solver]) -> Callable[[_Function], _Function]:
    """Mark the public function of a method, and give it the signature and the help of all its keywords."""

    def complete(function: _Function) -> _Function:
        declared = solver.declared()
        defaults = {name: each.default for name, each in declared.items()}
        defaults |= {each.name: each.default for each in fields(RunKeywords)}

        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()  # the last is **keywords
        for name, default in defaults.items():
            if name not in signature.parameters:
                shown = inspect.Parameter.empty if default is MISSING else default
                parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=shown))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]

        SOLVERS[function] = solver
        described = "\n".join(_described(name, each) for name, each in declared.items())
        return shares_keywords(described, _SKIPNA, run)(function)

    return complete


def _described(name: str, declared: Keyword) -> str:
    about = textwrap.fill(declared.about, width=112, initial_indent="    ", subsequent_indent="    ")
    return f"{name} : {declared.kind}\n{about}"
