"""A forecast by another program, which is run once for each member."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr
from distributed import wait

from ..io import open_state
from ..io.storage.locations import Location
from ..io.writing.members import write_files
from ..runtime import cluster

NUMBER = "forecasts"
"""The coordinate that counts the forecasts, so that a resumed run goes on counting."""
_TAIL = 15
"""The number of lines of a failed member's output that are shown."""


@dataclass(frozen=True)
class External:
    """A forecast that writes each member into a copy of its template, and runs a command on that file.

    The command runs in `folder`, and its files go to `work`. Its results are opened with the keywords `opening`.
    """

    command: Sequence[str]
    templates: Sequence[Location]
    opening: dict[str, Any]
    folder: Path
    work: Path
    parallel: int

    def __call__(self, state: xr.Dataset) -> xr.Dataset:
        number = int(state.coords.get(NUMBER, 0)) + 1
        shutil.rmtree(self.work, ignore_errors=True)
        # A folder of its own, since a model from a killed run may still be writing into the last.
        (here := self.work / f"{number}-{os.getpid()}").mkdir(parents=True, exist_ok=True)
        inputs = [here / f"input{member + 1}.nc" for member in range(len(self.templates))]
        write_files(state, self.templates, inputs, overwrite=True, with_times=True)
        with ThreadPoolExecutor(self.parallel) as pool:
            runs = [pool.submit(self._run, path, member, number) for member, path in enumerate(inputs, 1)]
            try:
                outputs = [run.result() for run in runs]
            finally:
                pool.shutdown(cancel_futures=True)
        with open_state(outputs, **self.opening) as forecast:
            forecast = forecast.persist() if cluster.active_client() else forecast.compute()
            if cluster.active_client():
                wait(forecast)
        return forecast.assign_coords({NUMBER: number})

    def _run(self, source: Path, member: int, number: int) -> Path:
        output = source.with_name(f"output{member}.nc")
        log = source.with_name(f"member{member}.log")
        fields = {"input": source, "output": output, "member": member, "cycle": number - 1}
        # Only these fields are filled in, in one pass: other braces, and the values themselves, stay as they are.
        pattern = r"\{(input|output|member|cycle)(?::(\w*))?\}"
        arguments = [
            re.sub(pattern, lambda found: format(fields[found[1]], found[2] or ""), each) for each in self.command
        ]
        output = output if any("{output}" in each for each in self.command) else source
        with log.open("wb") as file:
            try:
                status = subprocess.run(
                    arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=self.folder
                ).returncode
            except OSError as error:
                raise ValueError(
                    f"the forecast of member {member} could not start {arguments[0]!r}: {error.strerror}"
                ) from None
        if status or not output.exists():
            fault = f"ended with status {status}" if status else f"wrote no {output}"
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-_TAIL:])
            raise ValueError(
                f"the forecast of member {member} in cycle {number - 1} {fault}. The end of {log}:\n{tail}"
            )
        return output
