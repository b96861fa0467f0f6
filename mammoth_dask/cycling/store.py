"""A Zarr store that gains one analysis at a time along the dimension `cycle`, whole or not at all.

A cycle is written to a store of its own beside this one. Its chunks are then moved in, beyond the end of each
array, where no reader looks. Replacing the root's `zarr.json`, which holds all consolidated metadata, commits it.
The arrays' own `zarr.json` follow, and are mended by the next start if that is cut short.
"""

import json
import math
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fasteners
import numpy as np
import xarray as xr
import zarr

from . import times

FORMAT = 1
CYCLE = "cycle"
_ABOUT = "mammoth_cycle"
_DIGEST = "observations_digest"
_LABELS = "_by_cycle"
_WHOLE = "whole_from"
"""The first cycle from which every chunk was written, even one that holds only the fill value."""
_held: dict[tuple[int, Path], object] = {}
"""The system's lock does not keep out the process that holds it."""


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise ValueError(f"store={os.fspath(path)!r} must be a folder: commits rely on renaming files")
        self.path = Path(path).expanduser().resolve()
        self.staging = self.path.with_name(f".{self.path.name}.staging")

    @contextmanager
    def held(self) -> Iterator[None]:
        """The lock ends with its process, and no child inherits it, so a kill leaves none behind."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock, holder = fasteners.InterProcessLock(self.path.with_name(f".{self.path.name}.lock")), object()
        is_first = _held.setdefault((os.getpid(), self.path), holder) is holder
        try:
            if not (is_first and lock.acquire(blocking=False)):
                raise RuntimeError(
                    f"the store {self.path} is in use by another run: stop that run (or close its iterator), "
                    f"or give this one another store"
                )
            yield
        finally:
            if lock.acquired:
                lock.release()
            if is_first:
                del _held[os.getpid(), self.path]

    def about(self) -> dict[str, Any] | None:
        """What the store says of its set-up, or None if there is no store yet."""
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return None
        try:
            about = json.loads(_metadata(self.path)["attributes"][_ABOUT])
        except (OSError, ValueError, KeyError):
            raise ValueError(f"{self.path} exists, and is no store of md.cycle: give another path") from None
        if about["format"] > FORMAT:
            raise ValueError(f"the store {self.path} has format {about['format']}: upgrade mammoth_dask to resume it")
        return dict(about)

    def _open(self) -> xr.Dataset:
        return xr.open_zarr(self.path, mask_and_scale=False, decode_times=False, consolidated=True)

    def digests(self) -> np.ndarray:
        """Of the observations of each finished cycle."""
        return self._open()[_DIGEST].values

    def check(self, cycle: int, first: xr.Dataset, and_earlier: bool = False) -> None:
        """Refuse a cycle that lacks a chunk, which Zarr would read as the fill value."""
        whole_from = (self.about() or {}).get(_WHOLE, math.inf)
        for name, array in _arrays(_metadata(self.path)).items():
            counts = [
                -(-n // size) for n, size in zip(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"])
            ]
            is_along = (array.get("dimension_names") or [])[:1] == [CYCLE]
            for number in range(0 if and_earlier and is_along else cycle, cycle + 1):
                # Earlier releases left out a chunk of NaN, which a variable that began without any cannot have.
                if number < whole_from and not (name in first and first[name].dtype.kind == "f" and is_along):
                    continue
                for index in np.ndindex(*counts[is_along:]):
                    chunk = self.path.joinpath(name, "c", *map(str, ((number,) if is_along else ()) + index))
                    if not chunk.is_file() and (
                        (number if is_along else 0) >= whole_from or (is_along and first[name].notnull().all())
                    ):
                        raise ValueError(
                            f"the store {self.path} has lost the chunk {chunk.relative_to(self.path)} of {name!r}, "
                            f"in cycle {number}: restore that file from a copy, or start again with another store"
                        )

    def analysis(self, cycle: int) -> xr.Dataset:
        ds = self._open().drop_vars(_DIGEST).isel({CYCLE: cycle})
        about = json.loads(ds.attrs.pop(_ABOUT))
        ds = ds.assign_coords({name: ds[name + _LABELS].variable.compute() for name in about["moving"]})
        variables = {name: times.decode(ds.variables[name]) for name in about["data"]}
        coordinates = {name: times.decode(ds.variables[name]) for name in about["coords"]}
        return xr.Dataset(variables, coordinates, ds.attrs).drop_encoding()

    def commit(self, ds: xr.Dataset, cycle: int, digest: int, setup: dict[str, str]) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        try:
            self._stage(ds, cycle, digest, setup)
            _flush(self.staging)
            if cycle == 0:
                os.replace(self.staging, self.path)
            else:
                self._append(cycle)
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    def _stage(self, ds: xr.Dataset, cycle: int, digest: int, setup: dict[str, str]) -> None:
        if CYCLE in ds.variables or CYCLE in ds.dims:
            raise ValueError(f"the state has its own {CYCLE!r}, a name that the store needs: rename it")
        moving = [str(name) for name in ds.indexes if ds[name].size == 1]  # such as a time that the forecast advances
        about = {"format": FORMAT, **setup, "data": list(ds.data_vars), "coords": list(ds.coords), "moving": moving}
        about[_WHOLE] = (self.about() or {}).get(_WHOLE, cycle)
        earlier = _arrays(_metadata(self.path)) if cycle else {}
        variables = {_DIGEST: xr.Variable(CYCLE, [np.uint64(digest)])}
        for key, values in ds.variables.items():
            name, values = f"{key}{_LABELS}" if key in moving else str(key), values.to_base_variable()
            if key in moving or key not in ds.indexes:
                values = values.set_dims((CYCLE, *values.dims))
            variables[name] = _exact(values, earlier.get(name))
        coordinates = {name: variables.pop(name) for name in map(str, ds.coords) if name in variables}
        staged = xr.Dataset(variables, coordinates, ds.attrs | {_ABOUT: json.dumps(about)})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(Consolidated metadata|Zarr V3 specification)")
            staged.to_zarr(self.staging, zarr_format=3, consolidated=True, write_empty_chunks=True)

    def _append(self, cycle: int) -> None:
        root, stored = _metadata(self.staging), _arrays(_metadata(self.path))
        arrays = _arrays(root)
        along = [name for name, array in arrays.items() if (array.get("dimension_names") or [])[:1] == [CYCLE]]
        for name in arrays.keys() | stored.keys():
            same = _form(arrays.get(name)) == _form(stored.get(name))
            if not (same and (name in along or _labels(self.staging / name) == _labels(self.path / name))):
                raise ValueError(
                    f"{name!r} in cycle {cycle} differs from the store's in its presence, shape, type or labels. "
                    f"A store needs the same variables and grid in every cycle; finished cycles are kept"
                )
        for name in along:
            target = self.path / name / "c" / str(cycle)
            _remove(target)  # left by a commit that was cut short
            if (source := self.staging / name / "c" / "0").exists():  # an array without cells has none
                target.parent.mkdir(exist_ok=True)
                os.replace(source, target)
                _sync(target.parent)
            arrays[name]["shape"][0] = cycle + 1
        self._put(root, self.path)
        self.mend()

    def mend(self) -> None:
        """Make each array's own metadata agree with what is committed."""
        for name, array in _arrays(_metadata(self.path)).items():
            if _metadata(self.path / name) != array:
                self._put(array, self.path / name)

    def _put(self, metadata: dict[str, Any], folder: Path) -> None:
        self.staging.mkdir(exist_ok=True)
        with open(draft := self.staging / "draft.json", "w", encoding="utf-8") as file:
            json.dump(metadata, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, folder / "zarr.json")


def _exact(values: xr.Variable, stored: dict[str, Any] | None) -> xr.Variable:
    """Encoded as the first cycle was, and with no packing, so that a resumed run starts from the same bits."""
    first = [max(sizes) for sizes in values.chunks] if values.chunks else [max(size, 1) for size in values.shape]
    chunks = stored["chunk_grid"]["configuration"]["chunk_shape"] if stored else _bounded(first, values.dtype.itemsize)
    fits = len(chunks) == values.ndim
    values = values.chunk(dict(zip(values.dims, chunks))) if values.chunks and fits else values.copy(deep=False)
    values.encoding = {"chunks": tuple(chunks)} if fits else {}
    if values.dtype.kind == "f" and "_FillValue" not in values.attrs:
        values.encoding["_FillValue"] = None
    return times.encode(values, stored) if times.is_time(values) else values


def _bounded(chunks: list[int], itemsize: int) -> list[int]:
    while np.prod(chunks) * itemsize > 2**28:
        longest = int(np.argmax(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return chunks


def _metadata(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "zarr.json").read_text(encoding="utf-8")))


def _arrays(root: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return root["consolidated_metadata"]["metadata"]  # type: ignore[no-any-return]


def _form(array: dict[str, Any] | None) -> Any:
    """What every cycle must share for its chunks to be read by the same metadata."""
    if array is None:
        return None
    coding = [array["attributes"].get(key) for key in ("units", "calendar")]
    return (
        array["shape"][1:],
        coding,
        [array.get(key) for key in ("data_type", "dimension_names", "chunk_grid", "codecs")],
    )


def _labels(folder: Path) -> Any:
    return zarr.open_array(folder, mode="r")[...].tolist()  # type: ignore[union-attr]


def _flush(folder: Path) -> None:
    """Make sure that all files are on disk, before a commit says so."""
    for path in folder.rglob("*"):
        _sync(path)


def _sync(path: Path) -> None:
    if os.name != "nt" or path.is_file():  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
