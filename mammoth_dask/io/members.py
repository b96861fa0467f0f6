"""Restart files: one for each member, each a copy of its template with new values."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time, is_time_dim, members_of
from .ensemble import locates
from .errors import FileError, reading
from .formats import identify
from .output import check_output, write
from .patching import patch
from .state import open_state
from .storage import PathLike, matching


def write_members(
    ds: xr.Dataset | xr.DataArray,
    templates: PathLike | Sequence[PathLike],
    paths: PathLike | Sequence[PathLike],
    overwrite: bool = False,
) -> None:
    """Write each member into a copy of a netCDF file that its model accepts. All files appear, or none.

    The values of the data variables that both `ds` and the template have are replaced. The template's format,
    dimensions, types, attributes and other variables stay. On a cluster, workers write the members in parallel, and
    must see the same folders.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The ensemble. It may be lazy, and may be read from the templates.
    templates : pattern or list of paths
        One file for each member. The matches of a pattern such as "mem*.nc" are taken in natural order.
    paths : pattern or list of paths
        A pattern has `{member}`, which counts from 1, as in "next/mem{member:03}.nc".
    overwrite : bool
        Whether files that are there may be replaced, the templates among them.

    Raises
    ------
    ValueError
        If the number of files or a grid does not match, or a value does not fit its template's type.
    """
    write_files(ds.to_dataset() if isinstance(ds, xr.DataArray) else ds, templates, paths, overwrite, with_times=False)


def write_files(ds: xr.Dataset, templates: Any, paths: Any, overwrite: bool, with_times: bool) -> None:
    """`with_times`, coordinates of time are replaced too."""
    sources = matching(templates)
    member = max(members_of(ds), key=ds.sizes.__getitem__, default=None)
    count, targets = ds.sizes[member] if member else 1, _targets(paths, len(sources))
    if not count == len(sources) == len(targets):
        raise ValueError(
            f"ds has {count} members, but there are {len(sources)} templates and {len(targets)} paths: "
            f"give one of each for each member"
        )
    for target in targets:
        check_output(target, overwrite)
    candidates = [*ds.data_vars, *(name for name in ds.coords if with_times and _is_clock(ds, name) and name != member)]
    names = [_shared(ds, candidates, member, source) for source in sources]
    arrays = {
        name: ds.variables[name].to_base_variable() for name in dict.fromkeys(name for own in names for name in own)
    }
    numeric = {name: xr.Variable(each.dims, each.data) for name, each in arrays.items() if each.dtype.kind in "biuf"}
    with ExitStack() as stack:
        # Beside the targets, since a rename is atomic only within one file system.
        parents = dict.fromkeys(target.parent for target in targets)
        folders = {
            each: Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", ".mammoth-", each, True)))
            for each in parents
        }
        # A chunk of an analysis holds all members, and a file all chunks: the values are turned around on disk.
        staged = folders[targets[0].parent] / "members.zarr"
        write(
            xr.Dataset(
                {
                    f"v{n}": each.chunk({member: 1} if member in each.dims else {})
                    for n, each in enumerate(numeric.values())
                }
            ),
            staged,
        )
        drafts, jobs = [folders[target.parent] / f"{number}.nc" for number, target in enumerate(targets)], []
        for number, (source, draft, own) in enumerate(zip(sources, drafts, names)):
            index, keys = {member: number} if member else {}, list(numeric)
            values = {
                k: f"v{keys.index(k)}" if k in numeric else arrays[k].isel(index, missing_dims="ignore").compute()
                for k in own
            }
            units = {name: arrays[name].attrs.get("units") for name in own}
            jobs.append(
                dask.delayed(
                    partial(_attempt, source, draft, staged, index, values, units),
                    f"member-{uuid.uuid4().hex}",
                    pure=False,
                )()
            )
        results = dask.compute(*jobs)
        if failures := [each for each in results if isinstance(each, Exception)]:
            raise failures[0]
        for note in dict.fromkeys(note for notes in results for note in notes):
            warnings.warn(note, stacklevel=3)
        for target in targets:
            check_output(target, overwrite)  # another job may have taken the name meanwhile
        _publish(drafts, targets)


def _is_clock(ds: xr.Dataset, name: Any) -> bool:
    return is_time(ds.variables[name]) or is_time_dim(ds, str(name))


def _targets(paths: Any, count: int) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        try:
            paths = [os.fspath(paths).format(member=number + 1) for number in range(count)]
        except (KeyError, IndexError, ValueError):
            raise ValueError(f"paths={paths!r} must be a list, or a pattern whose only field is {{member}}") from None
    targets = [Path(path).expanduser().absolute() for path in paths]
    if len({target.resolve() for target in targets}) < len(targets):
        raise ValueError(
            f"several members would be written to {targets[0]} or another one file: put {{member}} in the pattern"
        )
    return targets


def _shared(ds: xr.Dataset, candidates: list[Any], member: str | None, source: Path) -> list[Any]:
    """The variables that a template has too, once its grid is checked."""
    with reading(source):
        if identify(source) != "netCDF":
            raise FileError("is no netCDF file, which a template must be")
    with open_state(source, chunks=None) as template:
        if not (names := [name for name in candidates if name in template.variables]):
            raise ValueError(
                f"{source}: has none of the variables of ds, {list(ds.data_vars)}: is it the right template?"
            )
        for name in names:
            ours, theirs = (
                {d: n for d, n in each.variables[name].sizes.items() if n > 1 and d != member}
                for each in (ds, template)
            )
            if ours != theirs:
                raise ValueError(
                    f"{source}: its {name!r} has the sizes {theirs}, but that of ds {ours}: the grids must match"
                )
        for name, own in ds.variables.items():
            if (
                name in template.variables
                and locates(name, own)
                and own.dtype.kind in "iuf"
                and name != member
                and not _is_clock(ds, name)
            ):
                theirs_ = template.variables[name].squeeze()
                if set(own.squeeze().dims) == set(theirs_.dims) and not (
                    own.size == theirs_.size
                    and np.allclose(own.squeeze().transpose(*theirs_.dims), theirs_, rtol=1e-6, equal_nan=True)
                ):
                    raise ValueError(f"{source}: its {name!r} has other values than that of ds: the grids must match")
    return names


def _attempt(*arguments: Any) -> list[str] | Exception:
    """A failure is raised only when all members have ended, so that none writes into a folder that is being removed."""
    try:
        return _draft(*arguments)
    except Exception as error:
        return error


def _draft(source: Path, draft: Path, staged: Path, index: dict, values: dict, units: dict) -> list[str]:
    """`values` has each variable, or its name in the `staged` store."""
    shutil.copyfile(source, draft)
    shutil.copymode(source, draft)
    os.chmod(draft, os.stat(draft).st_mode | 0o200)
    notes = []
    with xr.open_zarr(staged, chunks=None, mask_and_scale=False) as store:
        for name, own in values.items():
            own = store.variables[own].isel(index, missing_dims="ignore").compute() if isinstance(own, str) else own
            notes += patch(draft, source, name, own, units[name])
    with open(draft, "rb+") as file:
        os.fsync(file.fileno())
    return notes


def _publish(drafts: list[Path], targets: list[Path]) -> None:
    """Each file is replaced in one step. If one fails, those before it are put back."""
    done = []
    try:
        for draft, target in zip(drafts, targets):
            if target.exists():
                try:
                    os.link(target, draft.with_suffix(".old"), follow_symlinks=False)
                except OSError:  # a file system without links
                    shutil.copy2(target, draft.with_suffix(".old"))
            os.replace(draft, target)
            done.append((draft.with_suffix(".old"), target))
    except BaseException:
        for old, target in done:
            os.replace(old, target) if os.path.lexists(old) else target.unlink()
        raise
