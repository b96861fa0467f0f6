"""A job file: everything that `cycle` needs, in TOML."""

import difflib
import inspect
import runpy
import tomllib
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..compiler.unit_columns import with_unit_columns
from ..io import open_state, read_observations
from ..io.storage import matching
from ..methods.ensrf import ensrf
from ..methods.inflation import AdaptiveInflation
from ..methods.interpolation import optimal_interpolation
from ..methods.letkf import letkf
from ..methods.successive import barnes, cressman
from .external import External
from .loop import cycle

_METHODS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (letkf, ensrf, optimal_interpolation, cressman, barnes)
}
_KEYS = {"members": str | list, "observations": str | list, "store": str, "method": dict, "forecast": dict}
_OPTIONAL = {"diagnostics": str, "scheduler": str, "open": dict, "read": dict}
_FORECAST = {"command": list, "function": str, "parallel": int}


@dataclass(frozen=True)
class Job:
    """Paths in the file are relative to its `folder`."""

    folder: Path
    settings: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Job":
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise ValueError(f"{path} is not valid TOML: {error}") from None
        _check_types(settings, _KEYS | _OPTIONAL, "the job", required=list(_KEYS)[:4])
        _check_types(settings.get("forecast", {}), _FORECAST, "[forecast]")
        _check_keys(settings.get("open", {}), _keywords(open_state), "[open]")
        _check_keys(settings.get("read", {}), _keywords(read_observations), "[read]")
        return cls(path.absolute().parent, settings)

    def _files(self, given: str | list[str]) -> list[Path]:
        files = matching(self.folder / given if isinstance(given, str) else [self.folder / each for each in given])
        if missing := [file for file in files if not file.exists()]:
            raise FileNotFoundError(f"the job names {missing[0]}, which does not exist")
        return files

    def sets(self) -> list[list[Path]]:
        """The files of each cycle."""
        given = self.settings["observations"]
        return (
            [[file] for file in self._files(given)]
            if isinstance(given, str)
            else [self._files(each) if each else [] for each in given]
        )

    def _observations(self, files: list[Path]) -> pd.DataFrame:
        tables = [read_observations(file, **self.settings.get("read", {})) for file in files]
        if len(tables) > 1:
            return pd.concat(map(with_unit_columns, tables), ignore_index=True)
        return tables[0] if tables else pd.DataFrame()

    def _function(self, text: str) -> Any:
        file, _, name = text.rpartition(":")
        if not (self.folder / file).is_file():
            raise ValueError(f"{text!r} must name a Python file and a function in it, as in 'model.py:forecast'")
        if not callable(function := runpy.run_path(str(self.folder / file)).get(name)):
            raise ValueError(f"{file} defines no function {name!r}")
        return function

    def _analysis(self) -> Callable[..., Any]:
        keywords = dict(self.settings["method"])
        name = keywords.pop("name", None)
        if not isinstance(name, str):
            raise ValueError(f"[method] needs a name: one of {list(_METHODS)}")
        _check_keys([name], _METHODS, "[method]'s name")
        _check_keys(keywords, _keywords(_METHODS[name]), f"[method] for {name}")
        if "radius" not in keywords:
            raise ValueError('[method] needs a radius, such as radius = "300 km"')
        if isinstance(inflation := keywords.get("inflation"), Mapping):
            _check_keys(inflation, [each.name for each in fields(AdaptiveInflation)], "inflation")
            keywords["inflation"] = AdaptiveInflation(**inflation)
        if "static" in keywords:
            keywords["static"] = self._state(keywords["static"])
        if isinstance(operator := keywords.get("operator"), str | Mapping):
            each = self._function
            keywords["operator"] = (
                each(operator) if isinstance(operator, str) else {k: each(v) for k, v in operator.items()}
            )
        return partial(_METHODS[name], **keywords)

    def _state(self, given: str | list[str]) -> Any:
        files = self._files(given)
        return open_state(files[0] if len(files) == 1 else files, **self.settings.get("open", {}))

    def _forecast(self) -> Callable[..., Any] | None:
        if (given := self.settings.get("forecast")) is None:
            return None
        if ("command" in given) == ("function" in given):
            raise ValueError("[forecast] needs either a command or a function")
        if "function" in given:
            return self._function(given["function"])  # type: ignore[no-any-return]
        members, store = self._files(self.settings["members"]), self.folder / self.settings["store"]
        command = [str(each) for each in given["command"]]
        if len(members) < 2 or not any("{input}" in each for each in command) or given.get("parallel", 1) < 1:
            raise ValueError(
                "a forecast's command needs one file for each member, {input} among its arguments, "
                "and parallel of 1 or more"
            )
        work = store.with_name(f".{store.name}.forecast")
        return External(command, members, self.settings.get("open", {}), self.folder, work, given.get("parallel", 1))

    def cycles(self, allow_changes: bool) -> Iterator[Any]:
        """The analyses that the store does not have yet."""
        analysis, forecast, sets = self._analysis(), self._forecast(), self.sets()
        folder = self.settings.get("diagnostics") and self.folder / self.settings["diagnostics"]
        state, store = self._state(self.settings["members"]), self.folder / self.settings["store"]
        return cycle(
            state,
            map(self._observations, sets),
            analysis,
            forecast,
            store,
            diagnostics=folder,
            allow_changes=allow_changes,
        )


def _keywords(function: Callable[..., Any]) -> list[str]:
    names = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            names += typing.get_args(each.annotation)[0].__annotations__
        elif each.kind is each.KEYWORD_ONLY:
            names.append(each.name)
    return names


def _check_keys(given: Collection[str], known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            (nearest,) = difflib.get_close_matches(key.lower(), known, 1, 0)
            raise ValueError(f"{where} has the unknown key {key!r}: did you mean {nearest!r}?")


def _check_types(
    given: Mapping[str, Any], types: Mapping[str, Any], where: str, required: Collection[str] = ()
) -> None:
    _check_keys(given, types, where)
    if lacking := [key for key in required if key not in given]:
        raise ValueError(f"{where} needs the key {lacking[0]!r}")
    words = {str: "text", list: "a list", dict: "a table", int: "a whole number"}
    for key, value in given.items():
        if not isinstance(value, types[key]):
            expected = " or ".join(words[kind] for kind in typing.get_args(types[key]) or [types[key]])
            more = ", with one entry for each argument: it never goes through a shell" * (key == "command")
            raise TypeError(f"{key} = {value!r} in {where} must be {expected}{more}")
