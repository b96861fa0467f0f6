"""Write restart files: one for each member, each a copy of its template with new values."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask
import xarray as xr

from ...conventions.dimensions import members_of
from ...runtime.cluster import check_versions
from ..storage.copies import local_file, uploaded_to
from ..storage.flushing import flushing_behind
from ..storage.foreign import stamp_inputs
from ..storage.journal import settled_matches
from ..storage.locations import Location, PathLike, Remote, StorageOptions, absolute, content_digest, locate, resolved
from ..storage.placing import flush, naming_a_full_disk
from ..storage.publishing import publishing
from .groups import opened_group
from .in_place import Destination, WindowWrites, can_write_windows, shares_one_cache, start_draft
from .patching import add, drop_checksums, patch
from .repacking import can_repack, repack
from .staging import StagedArray, compute, compute_on_threads, stage
from .targets import check_free, check_targets
from .templates import Match, Place, Stored, match_templates


def write_members(
    ds: xr.Dataset | xr.DataArray,
    templates: PathLike | Sequence[PathLike],
    paths: PathLike | Sequence[PathLike],
    overwrite: bool = False,
    *,
    group: str | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write each member into a copy of a netCDF file that its model accepts. All files appear, or none.

    Only the values in which `ds` differs from the template are replaced. The template's format, dimensions, types,
    attributes, groups, time and other variables stay, but for a checksum that has become untrue. A parameter that it
    lacks is added. On a cluster, workers write the members in parallel, and must see any local folders.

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
    group : str, optional
        The templates' group that holds the variables. By default, the one that `ds` was opened from.
    storage_options : dict, optional
        Options for the fsspec file system of URLs, such as credentials.

    Raises
    ------
    ValueError
        If the number of files or a grid does not match, or a value does not fit its template's type or valid range.
    OSError
        If a path is taken, another run is writing it, or the disk is full.
    """
    sources = settled_matches(templates, storage_options)
    targets = member_targets(paths, sources, storage_options)
    dataset = ds.to_dataset() if isinstance(ds, xr.DataArray) else ds
    write_files(dataset, sources, targets, overwrite=overwrite, group=group, with_times=False)


def write_files(
    ds: xr.Dataset,
    templates: Sequence[Location],
    targets: Sequence[Location],
    *,
    overwrite: bool,
    group: str | None,
    with_times: bool,
) -> None:
    """Do the work of `write_members`. If `with_times` is true, the templates' time coordinates are replaced too."""
    check_versions()
    member = member_dimension(ds)
    count = ds.sizes[member] if member else 1
    if not count == len(templates) == len(targets):
        raise ValueError(
            f"ds has {count} members, but there are {len(templates)} templates and {len(targets)} paths: "
            f"give one of each for each member"
        )
    check_targets(targets, overwrite)
    stamp_inputs(ds, targets)

    with publishing(targets) as publication, ExitStack() as stack:
        matches = match_templates(ds, member, templates, group or opened_group(ds), with_times)
        scratch: dict[Location, Location] = {}
        for target in publication.targets:
            if target.parent not in scratch:
                scratch[target.parent] = stack.enter_context(publication.scratch(target))
        files = [scratch[target.parent] / f"{number}.nc" for number, target in enumerate(publication.targets)]

        digests = _write_drafts(ds, member, templates, matches, files)
        for target in targets:
            check_free(target, overwrite)
        publication.commit(files, overwrite, digests)


def _write_drafts(
    ds: xr.Dataset, member: str | None, templates: Sequence[Location], matches: Sequence[Match], files: list[Location]
) -> list[str]:
    """Compute `ds` once, into a draft for each member. Return the `content_digest` of each.

    Where it can, a block writes its own windows of the drafts. The other variables are staged, and then patched in.
    """
    names = list(dict.fromkeys(name for match in matches for name in match.places))
    windowed = _written_by_windows(ds, names, matches, files)
    others = [name for name in names if name not in windowed]
    if not windowed:
        values, _ = _staged_values(ds, others, member, files[0].parent, alongside=[])
        return _finish(_member_drafts(ds, templates, matches, files, values, changed=None), compute)

    writes = _start_drafts(ds, windowed, templates, matches, files)
    with flushing_behind([Path(str(file)) for file in files]) as say_full:
        values, (flags,) = _staged_values(ds, others, member, files[0].parent, alongside=[writes.array])
        say_full()
        drafts = _member_drafts(ds, templates, matches, files, values, writes.changed(flags))
        # A draft that has been started cannot be begun again after a lost worker, so this process finishes it.
        return _finish(drafts, compute_on_threads)


def _member_drafts(
    ds: xr.Dataset,
    templates: Sequence[Location],
    matches: Sequence[Match],
    files: list[Location],
    values: Mapping[Hashable, _Values],
    changed: set[tuple[Hashable, int]] | None,
) -> list[_MemberDraft]:
    """Describe what is left to do for each member. `changed` is what windows have changed, or None if none are used."""
    drafts = []
    for number, (template, match, file) in enumerate(zip(templates, matches, files)):
        staged = [name for name in match.places if name in values and isinstance(file, Path)]
        deflated = [name for name in staged if can_repack(ds.variables[name], match.stored.get(name))]
        with_checksums = [name for name, stored in match.stored.items() if stored.has_checksum]
        draft = _MemberDraft(
            template_name=str(template),
            template=_readable_by_workers(template, file),
            file=file,
            values={place: values[name].of_member(number) for name, place in match.places.items() if name in values},
            deflated={match.places[name]: match.stored[name] for name in deflated},
            added={match.places[name]: ds.variables[name].attrs for name in match.lacking},
            is_started=changed is not None,
            stale_checksums=[match.places[name] for name in with_checksums if (name, number) in (changed or ())],
        )
        drafts.append(draft)
    return drafts


def _finish(drafts: Sequence[_MemberDraft], run: Callable[..., Sequence[Any]]) -> list[str]:
    results = run(*(dask.delayed(draft.attempt, f"member-{uuid.uuid4().hex}", pure=False)() for draft in drafts))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return list(results)


def _written_by_windows(
    ds: xr.Dataset, names: list[Hashable], matches: Sequence[Match], files: list[Location]
) -> list[Hashable]:
    if not all(isinstance(file, Path) for file in files) or not shares_one_cache():
        return []
    return [
        name for name in names if can_write_windows(ds.variables[name], [each.stored.get(name) for each in matches])
    ]


def _start_drafts(
    ds: xr.Dataset,
    names: list[Hashable],
    templates: Sequence[Location],
    matches: Sequence[Match],
    files: list[Location],
) -> WindowWrites:
    """Make the drafts, and return the tasks that write the windows of these variables into them."""
    drafts = [Path(str(file)) for file in files]
    starts = []
    for match, draft in zip(matches, drafts):
        arrays = [match.stored[name].array for name in names]
        start = partial(start_draft, arrays[0].stamp, draft, arrays)
        starts.append(dask.delayed(start, f"draft-{uuid.uuid4().hex}", pure=False)())
    compute_on_threads(*starts)

    destinations = {}
    for name in names:
        destinations[name] = [
            Destination(match.stored[name], draft, what=f"{template}: {name!r}")
            for template, match, draft in zip(templates, matches, drafts)
        ]
    return WindowWrites({name: ds.variables[name] for name in names}, destinations)


def member_dimension(ds: xr.Dataset) -> str | None:
    return max(members_of(ds), key=ds.sizes.__getitem__, default=None)


def member_targets(
    paths: PathLike | Sequence[PathLike], templates: list[Location], storage_options: StorageOptions
) -> list[Location]:
    """Return where each member is to be written."""
    listed = _filled_in(os.fspath(paths), len(templates)) if isinstance(paths, str | os.PathLike) else paths
    targets = [absolute(locate(path, storage_options)) for path in listed]
    if len(set(map(resolved, targets))) < len(targets):
        raise ValueError(
            f"several members would be written to {targets[0]} or another one file: put {{member}} in the pattern"
        )
    if listed is not paths:
        _check_numbering(templates, targets)
    return targets


def _check_numbering(templates: list[Location], targets: list[Location]) -> None:
    """Refuse a pattern that would write one member over another's template, as when the files count from 0."""
    taken = set(map(resolved, templates))
    for number, (template, target) in enumerate(zip(templates, targets)):
        is_anothers = resolved(target) in taken and resolved(target) != resolved(template)
        if is_anothers:
            raise ValueError(
                f"the member of {template} would be written over {target}, which is another member's template: "
                f"{{member}} counts from 1, and is {number + 1} for it. Give paths as a list"
            )


def _filled_in(pattern: str, count: int) -> list[str]:
    try:
        return [pattern.format(member=number) for number in range(1, count + 1)]
    except (KeyError, IndexError, ValueError):
        message = f"paths='{locate(pattern)}' must be a list, or a pattern whose only field is {{member}}"
    raise ValueError(message)  # outside the handler, whose error could show a password


@dataclass(frozen=True)
class _Values:
    """The values of a variable, in memory or staged. If there is a dimension of members, it is the first."""

    dims: tuple[Hashable, ...]
    unit: str | None
    source: xr.Variable | StagedArray
    has_members: bool
    row: int | None = None
    """The one member that is wanted of a staged array."""

    def of_member(self, number: int) -> _Values:
        if not self.has_members:
            return self
        if isinstance(self.source, StagedArray):
            return _Values(self.dims[1:], self.unit, self.source, has_members=False, row=number)
        return _Values(self.dims[1:], self.unit, self.source[number], has_members=False)

    def load(self) -> xr.Variable:
        data = self.source.read(self.row) if isinstance(self.source, StagedArray) else self.source.values
        return xr.Variable(self.dims, data, {"units": self.unit})


def _staged_values(
    ds: xr.Dataset, names: list[Hashable], member: str | None, folder: Location, alongside: list[Any]
) -> tuple[dict[Hashable, _Values], Sequence[Any]]:
    """Compute the lazy variables: numbers into `folder`, and text and times, which are small, into memory.

    A chunk of an analysis holds all members, while a file needs all chunks of one member. The collections
    `alongside` are computed in the same pass, and their results are returned too.
    """
    variables = {}
    for name in names:
        variable = ds.variables[name].to_base_variable()
        variables[name] = variable.transpose(member, ...) if member in variable.dims[1:] else variable

    lazy = {name: each.data for name, each in variables.items() if each.chunks is not None}
    numeric = {name: array for name, array in lazy.items() if array.dtype.kind in "biuf"}
    others = {name: array for name, array in lazy.items() if name not in numeric}
    sources: dict[Hashable, xr.Variable | StagedArray] = dict(variables)
    staged, saves = stage(list(numeric.values()), folder)
    sources.update(zip(numeric, staged))
    results = compute(*alongside, *others.values(), *saves)
    for name, array in zip(others, results[len(alongside) :]):
        sources[name] = xr.Variable(variables[name].dims, array)

    values = {
        name: _Values(variable.dims, variable.attrs.get("units"), sources[name], has_members=member in variable.dims)
        for name, variable in variables.items()
    }
    return values, results[: len(alongside)]


def _readable_by_workers(template: Location, draft: Location) -> Location:
    """Upload a local template if its draft is remote, since the workers may then share no folder with the caller."""
    if isinstance(template, Path) and isinstance(draft, Remote):
        uploaded = draft.parent / f"template-{draft.name}"
        uploaded.upload(template)
        return uploaded
    return template


@dataclass(frozen=True, repr=False)
class _MemberDraft:
    """The task of writing one member's file, in a scratch folder."""

    template_name: str
    template: Location
    file: Location
    values: dict[Place, _Values]
    deflated: dict[Place, Stored]
    """Those of the values that are packed here, and not by the library."""
    added: dict[Place, dict[str, Any]]
    """Those of the values that the template lacks, with their attributes."""
    is_started: bool
    """Whether the file is there already, with the windows that blocks have written."""
    stale_checksums: list[Place]

    def attempt(self) -> str | Exception:
        """Write the file, and return its `content_digest` or the failure.

        If a failure were raised, other tasks could write on into a folder that is being removed.
        """
        try:
            with local_file(self.template) as template, uploaded_to(self.file) as file:
                return self._write(template, Path(str(file)))
        except Exception as error:
            return error

    def _write(self, template: Path, file: Path) -> str:
        # A new one gets another name first: a worker that was given up for lost may still be writing this member.
        own = file if self.is_started else file.with_name(f"{uuid.uuid4().hex}.nc")
        with naming_a_full_disk(file.parent, f"the new {self.template_name}"):
            if not self.is_started:
                shutil.copyfile(template, own)
            self._put_values(template, own)
            if isinstance(self.template, Path):
                own.chmod(self.template.stat().st_mode | 0o200)
            digest = content_digest(own)
            flush(own)  # here, the members wait for the disk side by side
        own.replace(file)
        return digest

    def _put_values(self, template: Path, draft: Path) -> None:
        stale = list(self.stale_checksums)
        if self.deflated:
            packed = ((place, stored, self.values[place].load().values) for place, stored in self.deflated.items())
            stale += repack(draft, self.template_name, packed)
        others = [place for place in self.values if place not in self.deflated and place not in self.added]
        if others:
            patch(template, draft, self.template_name, ((place, self.values[place].load()) for place in others))
        if stale:
            drop_checksums(draft, stale)
        if self.added:
            add(draft, [(place, self._new_variable(place)) for place in self.added])

    def _new_variable(self, place: Place) -> xr.Variable:
        variable = self.values[place].load()
        variable.attrs = self.added[place]
        return variable
