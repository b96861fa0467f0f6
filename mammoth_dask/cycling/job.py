"""A job file: everything that `cycle` needs, in TOML."""

import difflib
import inspect
import runpy
import tomllib
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..io import open_state, read_observations
from ..io.storage.copies import local_file
from ..io.storage.credentials import scrubbed
from ..io.storage.journal import settled_matches
from ..io.storage.locations import Location, Remote, StorageOptions, absolute, locate
from ..io.tables.reading import read_for_call
from ..methods.catalogue import METHODS
from ..methods.filtering.inflation import AdaptiveInflation
from ..methods.method import SOLVERS, Method
from ..methods.observing.operator import Operator
from ..observations.unit_columns import with_unit_columns
from .digests import is_lazy
from .external import External
from .loop import cycle
from .store import Store

_REQUIRED = {"members": str | list, "observations": str | list, "store": str, "method": dict}
_OPTIONAL = {
    "forecast": dict,
    "diagnostics": str,
    "scheduler": str,
    "open": dict,
    "read": dict,
    "storage_options": dict,
}
_FORECAST = {"command": list, "function": str, "parallel": int}
_TYPE_NAMES = {str: "text", list: "a list", dict: "a table", int: "a whole number"}


@dataclass(frozen=True)
class Job:
    """The settings of a job file. Paths in it are relative to its `folder`."""

    folder: Location
    settings: dict[str, Any] = field(repr=False)

    @classmethod
    def read(cls, path: Location, storage_options: StorageOptions = None) -> "Job":
        """Read and check a job file. `storage_options` are added to those that it has."""
        try:
            settings = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise ValueError(f"{path} is not valid TOML: {error}") from None
        _check_types(settings, _REQUIRED | _OPTIONAL, "the job", required=_REQUIRED)
        _check_types(settings.get("forecast", {}), _FORECAST, "[forecast]")
        _check_keys(settings.get("open", {}), _keywords(open_state), "[open]")
        _check_keys(settings.get("read", {}), _keywords(read_observations), "[read]")
        settings["storage_options"] = settings.get("storage_options", {}) | dict(storage_options or {})
        return cls(absolute(path).parent, settings)

    def _locate(self, path: str, section: str = "") -> Location:
        """Resolve a path or URL of the job. The sections [open] and [read] may have storage options of their own."""
        options = self.settings.get(section, {}).get("storage_options") or self.settings["storage_options"]
        location = locate(path, options)
        if isinstance(location, Remote) or "://" in path:
            return location
        if isinstance(self.folder, Remote):
            return self.folder.with_options(options) / path
        return self.folder / location  # in which ~ is the home folder

    @property
    def store(self) -> Store:
        return Store(self._locate(self.settings["store"]))

    def _files(self, given: str | list[str], section: str) -> list[Location]:
        locate_one = partial(self._locate, section=section)
        located = locate_one(given) if isinstance(given, str) else list(map(locate_one, given))
        files = settled_matches(located)
        missing = [file for file in files if not file.exists()]
        if missing:
            raise FileNotFoundError(f"the job names {missing[0]}, which does not exist")
        return files

    def sets(self) -> list[list[Location]]:
        """Return the files of observations for each cycle."""
        given = self.settings["observations"]
        if isinstance(given, str):
            return [[file] for file in self._files(given, "read")]
        return [self._files(each, "read") if each else [] for each in given]

    def _observations(self, files: list[Location]) -> Any:
        keywords = self.settings.get("read", {})
        if len(files) == 1 and not keywords:
            return read_for_call(files[0])
        tables = [read_observations(file, **keywords) for file in files]
        if not tables:
            return pd.DataFrame()
        if len(tables) == 1:
            return tables[0]
        if not any(map(is_lazy, tables)):
            return pd.concat(map(with_unit_columns, tables), ignore_index=True)
        import dask.dataframe as dd

        return dd.concat(tables)

    def _function(self, text: str) -> Any:
        """Load a function that the job names as "file.py:function"."""
        path, _, name = text.rpartition(":")
        file = self._locate(path)
        if not file.is_file():
            given = f"{file}:{name}" if isinstance(file, Remote) else text
            raise ValueError(f"{given!r} must name a Python file and a function in it, as in 'model.py:forecast'")
        with local_file(file) as local:
            function = runpy.run_path(str(local)).get(name)
        if not callable(function):
            raise ValueError(f"{file.name} defines no function {name!r}")
        return function

    def _operator(self, given: Any) -> Any:
        """Load an operator: "file.py:function", or a table with that as `function` and the keywords of `Operator`."""
        settings = dict(given) if isinstance(given, Mapping) else {"function": given}
        _check_keys(settings, [each.name for each in fields(Operator)], "operator")
        if not isinstance(settings.get("function"), str):
            raise ValueError(f'the operator {given!r} must name its function, as in function = "file.py:function"')
        function = self._function(settings.pop("function"))
        return Operator(function, **settings) if settings else function

    def _analysis(self) -> Callable[..., Any]:
        """Return the method of [method], with its keywords."""
        keywords = dict(self.settings["method"])
        name = keywords.pop("name", None)
        if not isinstance(name, str):
            raise ValueError(f"[method] needs a name: one of {list(METHODS)}")
        _check_keys([name], METHODS, "[method]'s name")
        function = METHODS[name]
        _check_keys(keywords, [*_keywords(function), *SOLVERS[function].declared()], f"[method] for {name}")
        if "radius" not in keywords:
            raise ValueError('[method] needs a radius, such as radius = "300 km"')

        inflation = keywords.get("inflation")
        if isinstance(inflation, Mapping):
            _check_keys(inflation, [each.name for each in fields(AdaptiveInflation)], "inflation")
            keywords["inflation"] = AdaptiveInflation(**inflation)
        if "static" in keywords:
            keywords["static"] = self._state(keywords["static"])
        if isinstance(keywords.get("forward"), str):
            keywords["forward"] = self._function(keywords["forward"])
        operator = keywords.get("operator")
        if isinstance(operator, Mapping) and "function" not in operator:
            keywords["operator"] = {variable: self._operator(given) for variable, given in operator.items()}
        elif operator is not None:
            keywords["operator"] = self._operator(operator)

        others = {key: value for key, value in keywords.items() if key != "radius"}
        Method.of(SOLVERS[function], keywords["radius"], others)  # refuses a bad value before the first forecast
        return partial(function, **keywords)

    def _state(self, given: str | list[str]) -> Any:
        files = self._files(given, "open")
        return open_state(files[0] if len(files) == 1 else files, **self.settings.get("open", {}))

    def _forecast(self) -> Callable[..., Any] | None:
        """Return the function or the command of [forecast] as a function, or None."""
        given = self.settings.get("forecast")
        if given is None:
            return None
        if ("command" in given) == ("function" in given):
            raise ValueError("[forecast] needs either a command or a function")
        if "function" in given:
            return self._function(given["function"])  # type: ignore[no-any-return]
        return self._external([str(each) for each in given["command"]], given.get("parallel", 1))

    def _external(self, command: list[str], parallel: int) -> External:
        members = self._files(self.settings["members"], "open")
        if len(members) < 2:
            raise ValueError("a forecast's command needs one file for each member, but members names only one")
        if not any("{input}" in argument for argument in command):
            raise ValueError("a forecast's command needs {input} among its arguments")
        if parallel < 1:
            raise ValueError(f"parallel in [forecast] must be 1 or more, not {parallel}")

        store = self._locate(self.settings["store"])
        folder = self.folder if isinstance(self.folder, Path) else Path.cwd()
        beside = store.parent if isinstance(store, Path) else folder
        work = beside / f".{store.name}.forecast"
        opening = {key: value for key, value in self.settings.get("open", {}).items() if key != "storage_options"}
        return External(command, members, opening=opening, folder=folder, work=work, parallel=parallel)

    def cycles(self, allow_changes: bool) -> Iterator[Any]:
        """Yield the analyses that the store does not have yet."""
        analysis = self._analysis()
        forecast = self._forecast()
        sets = self.sets()
        diagnostics = self.settings.get("diagnostics")
        return cycle(
            self._state(self.settings["members"]),
            _ObservationSets(sets, self._observations),
            analysis,
            forecast,
            self.store.path,
            diagnostics=self._locate(diagnostics) if diagnostics else None,
            allow_changes=allow_changes,
        )


@dataclass(frozen=True)
class _ObservationSets:
    """A job's sets, each read when its cycle begins. Their number lets the dashboard show the time left."""

    files: list[list[Location]]
    read: Callable[[list[Location]], Any]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Any]:
        return map(self.read, self.files)


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def _check_keys(given: Collection[str], known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            (nearest,) = difflib.get_close_matches(key.lower(), known, 1, 0)
            raise ValueError(f"{where} has the unknown key {key!r}: did you mean {nearest!r}?")


def _check_types(
    given: Mapping[str, Any], types: Mapping[str, Any], where: str, required: Collection[str] = ()
) -> None:
    _check_keys(given, types, where)
    lacking = [key for key in required if key not in given]
    if lacking:
        raise ValueError(f"{where} needs the key {lacking[0]!r}")
    for key, value in given.items():
        if isinstance(value, types[key]):
            continue
        kinds = typing.get_args(types[key]) or [types[key]]
        expected = " or ".join(_TYPE_NAMES[kind] for kind in kinds)
        if key == "command":
            expected += ", with one entry for each argument: it never goes through a shell"
        shown = key if key == "storage_options" else scrubbed(f"{key} = {value!r}")
        raise TypeError(f"{shown} in {where} must be {expected}")
