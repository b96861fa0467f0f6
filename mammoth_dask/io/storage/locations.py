"""Paths and URLs. `locate` turns either into a `Location`, and the rest of the package works with that."""

from __future__ import annotations

import errno
import glob
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias, TypeVar

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from ..errors import FileError, StorageError, require
from . import credentials

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None
_PIECE = 2**22
_CACHED_PIECE = 2**19
"""A piece that stays in the processor's cache."""
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_WRITERS_OWN = re.compile(r"(^|/)\.(mammoth-|[^/]*\.lock$)")
"""The hidden folders and locks that a writer keeps beside its results."""
_REPLACING = threading.Lock()


class Remote:
    """A URL with its storage options, and those methods of `pathlib.Path` that object storage allows.

    It prints without credentials, and so do its errors. It can be sent to workers.
    """

    def __init__(self, url: str, options: StorageOptions = None) -> None:
        self._url = url
        self._options = dict(options or {})
        address, query = credentials.split_query(url)
        # In a chain such as zip://a.nc::s3://bucket/b.zip, the first link with a path names the file.
        links = address.split("::")
        index = next(index for index, link in enumerate(links) if "://" in link)
        self._before = "".join(f"{link}::" for link in links[:index])
        self._scheme, _, path = links[index].partition("://")
        self._path = path.rstrip("/")
        self._after = "".join(f"::{link}" for link in links[index + 1 :]) + query

    def __str__(self) -> str:
        return credentials.shown(self._url)

    def __repr__(self) -> str:
        return f"Remote({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._url, self._options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Remote) and self._url == other._url

    def __hash__(self) -> int:
        return hash(self._url)

    def _at(self, path: str) -> Remote:
        return Remote(f"{self._before}{self._scheme}://{path}{self._after}", self._options)

    def with_options(self, options: StorageOptions) -> Remote:
        return Remote(self._url, options)

    def __truediv__(self, name: str) -> Remote:
        return self._at(posixpath.join(self._path, name))

    @property
    def parent(self) -> Remote:
        return self._at(posixpath.dirname(self._path))

    @property
    def name(self) -> str:
        return posixpath.basename(self._path)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def is_http(self) -> bool:
        """Whether it is on a web server, which has no folders and cannot be written."""
        return self._scheme in ("http", "https")

    @property
    def can_be_written(self) -> bool:
        """Whether it is neither on a web server nor inside an archive."""
        return not self.is_http and "::" not in credentials.split_query(self._after)[0]

    @property
    def _is_s3(self) -> bool:
        return self._scheme in ("s3", "s3a") and not self._before

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        # Options may be grouped by protocol, as in {"s3": {...}, "https": {...}}. fsspec finds this URL's own.
        others = set(fsspec.available_protocols()) - set(re.findall(r"(?:^|::)([\w+.-]+)(?=::|://)", self._url))
        options = {}
        for key, value in self._options.items():
            if not isinstance(value, dict):
                options[key] = value
            elif key not in others:
                options[key] = dict(value)  # fsspec would add to the user's own
        if self._scheme in ("s3", "s3a"):
            require("s3fs", "s3", "An s3:// URL")
            if credentials.has_user(f"s3://{self._path}"):  # s3fs would take them for a bucket's name, and quote it
                raise ValueError("an s3:// URL cannot hold credentials. Pass them as key and secret in storage_options")
        elif self.is_http:
            require("aiohttp", "s3", "An http:// URL")
        if not self._before and fsspec.get_filesystem_class(self._scheme).async_impl:
            options = options | {"use_listings_cache": False}  # others write there too
        filesystem, path = fsspec.url_to_fs(self._url, **options)
        credentials.filter_logs()
        return filesystem, path

    def request(self, action: Callable[[Any, str], T], verb: str = "read") -> T:
        """Return ``action(filesystem, path)``. A failure names the URL and the cause, and no credentials."""
        credentials.remember(self._url, self._options)
        try:
            return action(*self._opened)
        except (ImportError, MemoryError, Warning, FileError):
            raise
        except Exception as error:
            failure = self._explained(error, verb)
        raise failure  # outside the handler, since the original would stay in its chain

    def _explained(self, error: BaseException, verb: str) -> OSError:
        if self.is_http and isinstance(error, FileNotFoundError) and error.__cause__:
            error = error.__cause__  # fsspec calls every failure of HTTP a missing file
        response = getattr(error.__cause__, "response", None)
        code = None
        if isinstance(response, dict):
            code = response.get("Error", {}).get("Code")
        status = getattr(error, "status", None)
        cause = credentials.scrubbed(" ".join(str(error).split()))
        if code == "NoSuchBucket":
            return FileNotFoundError(f"cannot {verb} {self}: the bucket does not exist")
        if isinstance(error, FileNotFoundError) or status == 404:
            return FileNotFoundError(f"cannot {verb} {self}: there is no such object or bucket")
        if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in type(error).__name__:
            return PermissionError(
                f"cannot {verb} {self}: access is denied ({cause}). Check the credentials in storage_options"
            )
        if isinstance(error, FileExistsError) or code in ("PreconditionFailed", "ConditionalRequestConflict"):
            return FileExistsError(f"cannot {verb} {self}: another writer came first")
        return StorageError(f"cannot {verb} {self}: {type(error).__name__}: {cause}")

    def _type(self) -> str | None:
        with suppress(FileNotFoundError):
            return str(self.request(lambda filesystem, path: filesystem.info(path))["type"])
        return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def size(self) -> int:
        return int(self.request(lambda filesystem, path: filesystem.size(path)))

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.request(lambda filesystem, path: filesystem.cat_file(path, start=start, end=end))

    def check_writable(self) -> None:
        if self.is_http:
            raise PermissionError(f"cannot write {self}: a web server is only read. Give a local path or an s3:// URL")

    def write_bytes(self, data: bytes) -> None:
        self.request(lambda filesystem, path: filesystem.pipe_file(path, data), "write")

    def unlink(self) -> None:
        self.request(lambda filesystem, path: filesystem.rm_file(path), "delete")

    def download(self, local: Path) -> None:
        self.request(lambda filesystem, path: filesystem.get_file(path, str(local)))

    def upload(self, local: Path, overwrite: bool = True) -> None:
        """Copy a local file here. On object storage it appears whole or not at all."""
        mode = {} if overwrite else {"mode": "create"}
        try:
            self.request(lambda filesystem, path: filesystem.put_file(str(local), path, **mode), "write")
        except (FileExistsError, FileNotFoundError):
            # A request whose answer was lost is sent again, and is then refused because of its own first try.
            has_arrived = self.is_file() and self.size() == local.stat().st_size
            if not has_arrived or content_digest(self) != content_digest(local):
                raise

    def copy_to(self, target: Remote) -> None:
        """Copy the object within its storage, without downloading it."""
        target.request(lambda filesystem, path: filesystem.cp_file(self._opened[1], path), "write")

    def children(self) -> list[str]:
        """List the names directly below this prefix."""
        with suppress(FileNotFoundError):
            paths = self.request(lambda filesystem, path: filesystem.ls(path, detail=False), "list")
            return [posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != self._opened[1]]
        return []

    def files(self) -> list[str]:
        """List the objects at any depth below this prefix, by their paths from it."""
        paths = self.request(lambda filesystem, path: filesystem.find(path), "list")
        prefix = self._opened[1].rstrip("/") + "/"
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix) and not path.endswith("/")]

    def delete(self, keys: Sequence[str]) -> None:
        """Delete these objects below this prefix."""
        literal = [key for key in keys if not glob.has_magic(self._path + key)]  # fsspec's `rm` expands patterns
        if literal:
            self.request(lambda filesystem, path: filesystem.rm([f"{path}/{key}" for key in literal]), "delete")
        for key in set(keys) - set(literal):
            (self / key).unlink()

    def matches(self) -> list[Remote]:
        """List what this URL matches as a pattern."""
        paths = self.request(lambda filesystem, path: filesystem.glob(path), "list")
        # The part before the first wildcard keeps the URL's own spelling, with its host and user.
        listed_folder = _before_wildcards(self._opened[1])
        own_folder = _before_wildcards(self._path)
        names = [path.removeprefix(listed_folder).strip("/") for path in paths]
        return [self._at(posixpath.join(own_folder, name)) for name in names if not _WRITERS_OWN.search(name)]

    @property
    def is_pattern(self) -> bool:
        return glob.has_magic(self._path)

    def version(self) -> str | None:
        """Return a mark of the object's content, for `replace`, or None if there is no object."""
        with suppress(FileNotFoundError):
            if self._is_s3:
                return self.request(lambda filesystem, path: filesystem.info(path)).get("ETag")  # type: ignore[no-any-return]
            return xxhash.xxh3_128_hexdigest(self.read_bytes())
        return None

    def replace(self, data: bytes, version: str | None) -> str | None:
        """Write the object only if it still has `version`, where None means that it must not exist.

        Return its new version, or None if another writer came first. S3 decides that atomically. Elsewhere only the
        creation of an object is atomic between processes, and a replacement is a comparison followed by a write.
        """
        new_version = self._put_if(data, version, etag=version)
        if new_version is None and self._is_s3 and version and self.version() == version:
            new_version = self._put_if(data, version, etag=version.strip('"'))  # Ceph refuses an ETag in quotes
        if new_version is not None:
            return new_version

        # A request whose answer was lost is sent again, and is then refused because of its own first try.
        with suppress(FileNotFoundError):
            current = self.version()
            if self.read_bytes() == data:
                return current
        return None

    def _put_if(self, data: bytes, version: str | None, etag: str | None) -> str | None:
        """Make one try of `replace`."""
        condition = {}
        if version is None:
            condition["mode"] = "create"  # on S3, this sends If-None-Match: *
        elif self._is_s3 and etag:
            condition["IfMatch"] = etag

        def put(filesystem: Any, path: str) -> str | None:
            if self._is_s3:  # in one request, since s3fs drops If-Match from an upload in parts
                return str(filesystem.pipe_file(path, data, chunksize=2**32, **condition)["ETag"])
            with _REPLACING:
                if self.version() != version:
                    return None
                filesystem.pipe_file(path, data, **condition)
            return xxhash.xxh3_128_hexdigest(data)

        try:
            return self.request(put, "write")
        except FileExistsError:
            return None
        except FileNotFoundError:
            if version is None:  # it is the bucket that is missing
                raise
            return None


Location: TypeAlias = Path | Remote
Paths: TypeAlias = PathLike | Remote | Sequence[PathLike | Remote]
"""A path, a URL, a pattern, or a list of paths and URLs."""


def _before_wildcards(pattern: str) -> str:
    return posixpath.dirname(re.split(r"[*?[]", pattern)[0])


def locate(path: PathLike | Remote, storage_options: StorageOptions = None) -> Location:
    """Return a `Remote` for a URL, and a `Path` for a local path or a ``file://`` URL."""
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(
            f"storage_options must be a dict, such as {{'anon': True}}, not {type(storage_options).__name__}"
        )
    if isinstance(path, Remote):
        return path
    text = os.fspath(path)
    if text.startswith(("file://", "local://")):
        return Path(LocalFileSystem._strip_protocol(text.replace("://localhost/", ":///", 1)))
    return Remote(text, storage_options) if _URL.match(text) else Path(text).expanduser()


def absolute(location: Location) -> Location:
    return location.absolute() if isinstance(location, Path) else location


def resolved(location: Location) -> Location:
    """Return the absolute path of what a link points to, and a URL as it is."""
    return location.resolve() if isinstance(location, Path) else location


def reference_to(location: Location, folder: Location) -> str:
    """Return the path of a location from a folder, or all of it if they are on different storage. It has no secret."""
    if isinstance(location, Path) and isinstance(folder, Path):
        with suppress(ValueError):  # on another drive
            return os.path.relpath(location, folder)
    if isinstance(location, Remote) and isinstance(folder, Remote) and folder._at(location._path) == location:
        path = posixpath.relpath(f"/{location._path}", f"/{folder._path}")
        if folder._path.split("/")[0] == location._path.split("/")[0]:  # the same host, which may come with a password
            return path
    return str(location)


def from_reference(reference: str, folder: Location) -> Location:
    """Undo `reference_to`."""
    if _URL.match(reference):
        return Remote(reference, folder._options if isinstance(folder, Remote) else None)
    if isinstance(folder, Path):
        return Path(os.path.normpath(folder / reference))
    if os.path.isabs(reference):
        return Path(reference)
    return folder._at(posixpath.normpath(posixpath.join(folder._path, reference)))


def is_pattern(location: Location) -> bool:
    """Tell whether a location has wildcards, and is not the name of a file as it stands."""
    has_wildcards = location.is_pattern if isinstance(location, Remote) else glob.has_magic(str(location))
    return has_wildcards and not location.exists()


def matching(path: Paths, options: StorageOptions = None) -> list[Location]:
    """Return the files of a list in its order, or those that a pattern matches in natural order."""
    if not isinstance(path, str | os.PathLike | Remote):
        files = [absolute(locate(item, options)) for item in path]
        if not files:
            raise ValueError("the list of paths is empty: give one file for each member")
        return files
    pattern = locate(path, options)
    if not is_pattern(pattern):
        files = [pattern] if pattern.exists() else []
    elif isinstance(pattern, Remote):
        files = [*pattern.matches()]
    else:
        files = [Path(name) for name in glob.glob(str(pattern), recursive=True)]
    if not files:
        raise FileNotFoundError(f"no file matches {pattern}")
    return sorted(map(absolute, files), key=natural_order)


def natural_order(name: object) -> list[Any]:
    """Return a key that sorts "mem2" before "mem10"."""
    parts: list[Any] = re.split(r"(\d+)", str(name))
    parts[1::2] = map(int, parts[1::2])
    return parts


def files_below(folder: Location) -> list[str]:
    """List the files at any depth below a folder, by their paths from it."""
    if isinstance(folder, Remote):
        return folder.files()
    files = []
    for parent, _, names in os.walk(folder, followlinks=True):
        inner = Path(parent).relative_to(folder)
        files += [(inner / name).as_posix() for name in names]
    return files


def with_file(location: Location, read: Callable[[BinaryIO], T]) -> T:
    """Return ``read(file)``. Of a remote file, only the parts that are read are fetched."""
    if isinstance(location, Path):
        with location.open("rb") as file:
            return read(file)

    def action(filesystem: Any, path: str) -> T:
        with filesystem.open(path, "rb", cache_type="none") as file:
            return read(file)

    return location.request(action)


def content_digest(location: Location) -> str:
    """Return a hash of a file's bytes."""
    size = _CACHED_PIECE if isinstance(location, Path) else _PIECE

    def digest_of(file: BinaryIO) -> str:
        digest = xxhash.xxh3_128()
        while piece := file.read(size):
            digest.update(piece)
        return digest.hexdigest()

    return with_file(location, digest_of)


def copy_to_local(source: Location, target: Path) -> None:
    if isinstance(source, Remote):
        source.download(target)
    else:
        shutil.copyfile(source, target)


def missing(location: Location) -> FileNotFoundError:
    """Return the error for a file that does not exist."""
    if isinstance(location, Remote):
        return FileNotFoundError(f"cannot read {location}: there is no such object or bucket")
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(location))
