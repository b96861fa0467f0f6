"""Write restart files: one for each member, each a copy of its template with new values."""

from __future__ import annotations

import os
import shutil
import uuid
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from ...conventions.dimensions import is_time, is_time_dim, members_of
from ..errors import FileError, reading
from ..formats.detection import identify
from ..formats.netcdf import zarr_source
from ..states.ensemble import locates
from ..states.opening import open_state
from ..storage.copies import local_file, uploaded_to
from ..storage.locations import Location, PathLike, Remote, StorageOptions, absolute, copy_to_local, locate, matching
from .output import check_output, write
from .patching import patch
from .staging import scratch_in


def write_members(
    ds: xr.Dataset | xr.DataArray,
    templates: PathLike | Sequence[PathLike],
    paths: PathLike | Sequence[PathLike],
    overwrite: bool = False,
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Write each member into a copy of a netCDF file that its model accepts. All files appear, or none.

    The values of the data variables that both `ds` and the template have are replaced. The template's format,
    dimensions, types, attributes and other variables stay. On a cluster, workers write the members in parallel, and
    must see any local folders.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The ensemble. It may be lazy, and may be read from the templates.
    templates : pattern or list of paths or URLs
        One file for each member. The matches of a pattern such as "mem*.nc" are taken in natural order.
    paths : pattern or list of paths or URLs
        A pattern has `{member}`, which counts from 1, as in "next/mem{member:03}.nc".
    overwrite : bool
        Whether files that are there may be replaced, the templates among them.
    storage_options : dict, optional
        Options for the fsspec file system of URLs, such as credentials.

    Raises
    ------
    ValueError
        If the number of files or a grid does not match, or a value does not fit its template's type.
    """
    sources = matching(templates, storage_options)
    dataset = ds.to_dataset() if isinstance(ds, xr.DataArray) else ds
    write_files(dataset, sources, _targets(paths, len(sources), storage_options), overwrite, with_times=False)


def write_files(
    ds: xr.Dataset, templates: Sequence[Location], targets: Sequence[Location], overwrite: bool, with_times: bool
) -> None:
    """Do the work of `write_members`. If `with_times` is true, the templates' time coordinates are replaced too."""
    member = max(members_of(ds), key=ds.sizes.__getitem__, default=None)
    count = ds.sizes[member] if member else 1
    if not count == len(templates) == len(targets):
        raise ValueError(
            f"ds has {count} members, but there are {len(templates)} templates and {len(targets)} paths: "
            f"give one of each for each member"
        )
    for target in targets:
        check_output(target, overwrite)
    times = [name for name in ds.coords if with_times and _is_time_coordinate(ds, name) and name != member]
    names = [_shared(ds, [*ds.data_vars, *times], member, template) for template in templates]
    arrays = {name: ds.variables[name].to_base_variable() for own in names for name in own}
    with ExitStack() as stack:
        # Beside the targets, since a rename is atomic only within one file system.
        scratch = {folder: stack.enter_context(scratch_in(folder)) for folder in {each.parent for each in targets}}
        staged = scratch[targets[0].parent] / "members.zarr"
        staged_names = _stage(arrays, member, staged)
        drafts = []
        for number, (template, target, own) in enumerate(zip(templates, targets, names)):
            index = {member: number} if member else {}
            file = scratch[target.parent] / f"{number}.nc"
            values = {name: staged_names.get(name) or _of_member(arrays[name], index) for name in own}
            units = {name: arrays[name].attrs.get("units") for name in own}
            drafts.append(
                _MemberDraft(str(template), _readable_by_workers(template, file), file, staged, index, values, units)
            )
        _write_drafts(drafts)
        for target in targets:
            check_output(target, overwrite)  # another job may have taken the name meanwhile
        _publish([draft.file for draft in drafts], targets)


def _of_member(variable: xr.Variable, index: dict[str, int]) -> xr.Variable:
    return variable.isel(index, missing_dims="ignore").compute()


def _stage(arrays: dict[Any, xr.Variable], member: str | None, store: Location) -> dict[Any, str]:
    """Write the numeric variables to a store with one member in each chunk, and return their names there.

    A chunk of an analysis holds all members, while a file needs all chunks of one member.
    """
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "biuf"]
    names = {name: f"v{number}" for number, name in enumerate(numeric)}
    variables = {}
    for name in numeric:
        bare = xr.Variable(arrays[name].dims, arrays[name].data)
        variables[names[name]] = bare.chunk({member: 1} if member in bare.dims else {})
    write(xr.Dataset(variables), store)
    return names


def _readable_by_workers(template: Location, draft: Location) -> Location:
    """Upload a local template if its draft is remote, since the workers may then share no folder with the caller."""
    if isinstance(template, Path) and isinstance(draft, Remote):
        uploaded = draft.parent / f"template-{draft.name}"
        uploaded.upload(template)
        return uploaded
    return template


def _is_time_coordinate(ds: xr.Dataset, name: Any) -> bool:
    return is_time(ds.variables[name]) or is_time_dim(ds, str(name))


def _targets(paths: Any, count: int, storage_options: StorageOptions) -> list[Location]:
    if isinstance(paths, str | os.PathLike):
        pattern = os.fspath(paths)
        paths = None
        with suppress(KeyError, IndexError, ValueError):
            paths = [pattern.format(member=number + 1) for number in range(count)]
        if paths is None:
            raise ValueError(f"paths='{locate(pattern)}' must be a list, or a pattern whose only field is {{member}}")
    targets = [absolute(locate(path, storage_options)) for path in paths]
    if len({each.resolve() if isinstance(each, Path) else each for each in targets}) < len(targets):
        raise ValueError(
            f"several members would be written to {targets[0]} or another one file: put {{member}} in the pattern"
        )
    return targets


def _shared(ds: xr.Dataset, candidates: list[Any], member: str | None, source: Location) -> list[Any]:
    """Return the candidates that a template has too, after checking that it is on the same grid."""
    with reading(source), local_file(source) as file:
        if identify(file) != "netCDF":
            raise FileError("is no netCDF file, which a template must be")
        with open_state(file, chunks=None) as template:
            names = [name for name in candidates if name in template.variables]
            if not names:
                raise FileError(f"has none of the variables of ds, {list(ds.data_vars)}: is it the right template?")
            _check_grid(ds, template, names, member)
    return names


def _check_grid(ds: xr.Dataset, template: xr.Dataset, names: list[Any], member: str | None) -> None:
    def sizes(variable: xr.Variable) -> dict[Any, int]:
        return {dim: size for dim, size in variable.sizes.items() if size > 1 and dim != member}

    for name in names:
        ours = sizes(ds.variables[name])
        if ours != (theirs := sizes(template.variables[name])):
            raise FileError(f"its {name!r} has the sizes {theirs}, but that of ds {ours}: the grids must match")
    for name, own in ds.variables.items():
        is_position = locates(name, own) and own.dtype.kind in "iuf" and not _is_time_coordinate(ds, name)
        is_shared = name != member and name in template.variables
        if is_position and is_shared and _differ(own.squeeze(), template.variables[name].squeeze()):
            raise FileError(f"its {name!r} has other values than that of ds: the grids must match")


def _differ(ours: xr.Variable, theirs: xr.Variable) -> bool:
    if set(ours.dims) != set(theirs.dims):
        return False
    return ours.size != theirs.size or not np.allclose(ours.transpose(*theirs.dims), theirs, rtol=1e-6, equal_nan=True)


@dataclass(frozen=True, repr=False)
class _MemberDraft:
    """The task of writing one member's file, in a scratch folder."""

    template_name: str
    template: Location
    file: Location
    staged: Location
    index: dict[str, int]
    values: dict[Any, xr.Variable | str]
    """Each variable's values, or its name in the `staged` store."""
    units: dict[Any, str | None]

    def attempt(self) -> list[str] | Exception:
        """Write the file, and return the warnings or the failure.

        If a failure were raised, other tasks could write on into a folder that is being removed.
        """
        try:
            with uploaded_to(self.file) as file:
                return self._write(file)
        except Exception as error:
            return error

    def _write(self, file: Path) -> list[str]:
        copy_to_local(self.template, file)
        if isinstance(self.template, Path):
            file.chmod(self.template.stat().st_mode | 0o200)
        notes = []
        with xr.open_zarr(zarr_source(self.staged), chunks=None, mask_and_scale=False) as store:
            for name, values in self.values.items():
                if isinstance(values, str):
                    values = _of_member(store.variables[values], self.index)
                notes += patch(file, self.template_name, name, values, self.units[name])
        with open(file, "rb+") as opened:
            os.fsync(opened.fileno())
        return notes


def _write_drafts(drafts: list[_MemberDraft]) -> None:
    tasks = [dask.delayed(draft.attempt, f"member-{uuid.uuid4().hex}", pure=False)() for draft in drafts]
    results = dask.compute(*tasks)
    failures = [each for each in results if isinstance(each, Exception)]
    if failures:
        raise failures[0]
    for note in dict.fromkeys(note for notes in results for note in notes):
        warnings.warn(note, stacklevel=4)


def _publish(drafts: Sequence[Location], targets: Sequence[Location]) -> None:
    """Replace each file in one step. If one fails, put back those before it."""
    done: list[tuple[Location | None, Location]] = []
    try:
        for draft, target in zip(drafts, targets):
            old = _backup(target, draft.parent / f"{draft.name}.old") if target.exists() else None
            _move(draft, target)
            done.append((old, target))
    except BaseException:
        for old, target in done:
            if old:
                _move(old, target)
            else:
                target.unlink()
        raise


def _backup(file: Any, copy: Any) -> Location:
    if isinstance(file, Remote):
        file.copy_to(copy)
    else:
        try:
            os.link(file, copy, follow_symlinks=False)
        except OSError:  # a file system without links
            shutil.copy2(file, copy)
    return copy  # type: ignore[no-any-return]


def _move(scratch: Any, target: Any) -> None:
    """Put a scratch file in its place. A remote one is copied, and is deleted later with its folder."""
    if isinstance(scratch, Remote):
        scratch.copy_to(target)
    else:
        os.replace(scratch, target)
