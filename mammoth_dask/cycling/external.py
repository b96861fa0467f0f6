"""A forecast by another program, which is run once for each member.

Each member's input is the file that the program last wrote for it, with the analysis in it. So all that the model keeps
beside the state, such as a clock among its attributes or a group of its own, goes on from cycle to cycle.
"""

import os
import re
import shutil
import uuid
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
from distributed import wait

from ..conventions.clock import dates_in
from ..io import open_state
from ..io.states.ensemble import MEMBER, fields_of, locates
from ..io.storage.locations import Location, content_digest
from ..io.writing.members import write_files
from ..io.writing.spilling import is_worth_spilling, with_small_loaded
from ..runtime import cluster
from .processes import Programs

NUMBER = "forecasts"
"""The coordinate that counts the forecasts, so that a resumed run goes on counting."""
_FIELD = re.compile(r"\{(input|output|member|cycle)(?::(\w*))?\}")
_TAIL = 15
"""The number of lines of a failed member's output that are shown."""


class External:
    """A forecast that writes each member into a copy of its last file, and runs a command on that copy.

    The command runs in `folder`, and its files go to `work`. Its results are opened with the keywords `opening`.
    """

    def __init__(
        self,
        command: Sequence[str],
        first_files: Sequence[Location],
        *,
        opening: dict[str, Any],
        folder: Path,
        work: Path,
        parallel: int,
    ) -> None:
        self.command = command
        self.first_files = first_files
        self.opening = opening
        self.folder = folder
        self.work = work
        self.parallel = parallel
        self.count = len(first_files)
        self.outputs: list[Path] = []
        """The files of the last forecast."""
        self._templates = first_files

    def start_from(self, files: Sequence[Location] | None) -> None:
        """Make the next forecast go on from these files, or from the first ones."""
        self._templates = files or self.first_files

    def identity(self) -> object:
        """Return what decides the model's results, as far as it shows: its command, and the files that it names."""
        arguments = set(self.command)
        for member in range(1, self.count + 1):
            arguments.update(_filled_in(argument, {"member": member}) for argument in self.command)
        words = arguments.union(*(re.split(r"""[\s=,;&|<>'"]+""", argument) for argument in arguments))
        files = {word: self.folder / word for word in sorted(words)}
        program = shutil.which(self.command[0])
        if program and os.sep not in self.command[0]:
            files[self.command[0]] = Path(program)
        readable = {word: file for word, file in files.items() if os.path.isfile(file) and os.access(file, os.R_OK)}
        return list(self.command), self.opening, {word: content_digest(file) for word, file in readable.items()}

    def __call__(self, state: xr.Dataset) -> xr.Dataset:
        cycle = int(state.coords.get(NUMBER, 0))
        here = self._new_folder(cycle)
        inputs = [here / f"input{member}.nc" for member in range(1, self.count + 1)]
        write_files(state, self._templates, inputs, overwrite=True, group=self.opening.get("group"), with_times=True)
        self._remove_folders_but(here)

        programs = Programs(self.folder)
        runs = [partial(self._run, programs, path, member, cycle) for member, path in enumerate(inputs, 1)]
        self.outputs = programs.run_all(runs, self.parallel)
        self._templates = self.outputs

        with open_state(self.outputs, **self.opening) as forecast:
            if cluster.active_client():
                forecast = forecast.persist()
                wait(forecast)
            elif is_worth_spilling(forecast):
                forecast = with_small_loaded(forecast)
            else:
                forecast = forecast.compute()
        return forecast.assign_coords({NUMBER: cycle + 1})

    def _new_folder(self, cycle: int) -> Path:
        """Make a folder for one forecast. It is a new one, since a killed run's model may still write into the last."""
        self._remove_folders_but(self._templates[0].parent)
        here = self.work / f"{cycle + 1}-{uuid.uuid4().hex[:8]}"
        here.mkdir(parents=True)
        return here

    def _remove_folders_but(self, kept: Location) -> None:
        for folder in self.work.glob("*"):
            if folder != kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _run(self, programs: Programs, source: Path, member: int, cycle: int) -> Path:
        """Run one member's forecast, and return its file."""
        has_output = any(found[1] == "output" for argument in self.command for found in _FIELD.finditer(argument))
        output = source.with_name(f"output{member}.nc") if has_output else source
        log = source.with_name(f"member{member}.log")
        fields = {"input": source, "output": output, "member": member, "cycle": cycle}
        arguments = [_filled_in(argument, fields) for argument in self.command]
        try:
            status = programs.run(arguments, log)
        except OSError as error:
            raise ValueError(
                f"the forecast of member {member} could not start {arguments[0]!r}: {error.strerror}"
            ) from None

        if status == 0 and output.exists():
            return output
        fault = f"ended with status {status}" if status else f"wrote no {output}"
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-_TAIL:])
        raise ValueError(f"the forecast of member {member} in cycle {cycle} {fault}. The end of {log}:\n{tail}")


def _filled_in(argument: str, fields: Mapping[str, Any]) -> str:
    """Fill in these fields, in one pass: other braces, and the values themselves, stay as they are."""

    def value(found: re.Match[str]) -> str:
        name, form = found.groups("")
        return format(fields[name], form) if name in fields else found[0]

    return _FIELD.sub(value, argument)


def with_members_apart(ds: xr.Dataset, stored: Mapping[str, list[str]]) -> xr.Dataset:
    """Give the analysis the shape that its store has, whose arrays have the dimensions `stored`.

    `open_state` gives a scalar or a text the dimension of members only when their files differ in it, which they may
    begin to do in any cycle. So a new store keeps each of those for every member.
    """
    if MEMBER not in ds.dims:
        return ds
    if stored:
        apart = {name for name in ds.variables if MEMBER in stored.get(str(name), ())}
    else:
        apart = set(ds.data_vars) - set(fields_of(ds)) - _of_grid_or_clock(ds)

    ds = ds.copy()
    for name in [name for name in ds.variables if name in apart and MEMBER not in ds[name].dims]:
        variable = ds.variables[name]
        ds[name] = variable.set_dims({MEMBER: ds.sizes[MEMBER], **variable.sizes})
    return ds


def _of_grid_or_clock(ds: xr.Dataset) -> set[Hashable]:
    """Return the variables that say where and when the state is, which all members must share."""
    names: set[Hashable] = set(dates_in(ds))
    for name, variable in ds.variables.items():
        if locates(name, variable) or "grid_mapping_name" in variable.attrs:
            names.add(name)
        for key in ("bounds", "formula_terms", "grid_mapping"):
            names.update(str(variable.attrs.get(key, "")).split())
    return names
