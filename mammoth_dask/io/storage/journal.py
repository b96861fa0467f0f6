"""What a writer leaves beside its targets, so that the next open or write can undo its work if it is interrupted.

Each target has a hidden folder, which holds:

- `owner`: the writer's id, and its first target, the *lead*. The writer holds the lock of the lead alone, so a
  thousand members need one open file.
- `old`: what the target was before.
- `journal`, in the lead's folder only: the steps of the commit. The write counts once that file has been deleted.

A write is undone and never finished. The job that was killed will be run again, and must find the input that it had.
"""

from __future__ import annotations

import glob
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import StorageError
from .claims import ClaimError
from .locations import (
    Location,
    Paths,
    Remote,
    StorageOptions,
    content_digest,
    from_reference,
    locate,
    matching,
    reference_to,
    resolved,
)
from .locks import locked, short_name
from .placing import flush, flush_all, move, remove, write_whole

PREFIX = ".mammoth-"
SUFFIX = ".partial"
_PATIENCE = 120.0
"""The seconds for which a reader waits for a live writer to end its commit."""


@dataclass(frozen=True)
class Owner:
    """The writer of a target."""

    id: str
    lead: Location = field(compare=False)


@dataclass(frozen=True)
class Step:
    """The replacement of one target."""

    target: str
    """Its path from the lead's folder, so that the whole can be moved or copied."""
    is_new: bool
    is_set_aside: bool
    """Whether the old one is renamed first, since a folder cannot be replaced in one step."""
    digest: str | None
    """The hash of the new file. A target that has been written again since then is left alone."""


def hidden_folder(target: Location) -> Location:
    return target.parent / f"{PREFIX}{short_name(target)}{SUFFIX}"


def old_copy(target: Location) -> Location:
    return hidden_folder(target) / "old"


def _journal(lead: Location) -> Location:
    return hidden_folder(lead) / "journal"


def owner_of(target: Location) -> Owner | None:
    """Return who is writing a target, or was when it was killed."""
    file = hidden_folder(target) / "owner"
    # A reader of a bucket may be denied all but the objects that it was given.
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if file.is_file():
            with suppress(ValueError):  # cut short
                record = json.loads(file.read_bytes())
                return Owner(record["id"], from_reference(record["lead"], target.parent))
    return None


def take(target: Location, owner: Owner) -> bool:
    """Mark a target as the owner's. Return False if it has been marked already."""
    file = hidden_folder(target) / "owner"
    data = json.dumps({"id": owner.id, "lead": reference_to(owner.lead, target.parent)}).encode()
    if isinstance(file, Remote):
        return file.replace(data, version=None) is not None
    file.parent.mkdir(exist_ok=True)
    try:
        with file.open("xb") as opened:
            opened.write(data)
    except FileExistsError:
        return False
    return True


def begin(lead: Location, targets: list[Location], steps: list[Step]) -> None:
    """Record the steps of a commit. All that an undo needs is on the disk before the first of them."""
    folders = [folder for folder in map(hidden_folder, targets) if isinstance(folder, Path)]
    flush_all([*(folder / "owner" for folder in folders), *folders, *{folder.parent for folder in folders}])
    write_whole(_journal(lead), json.dumps([asdict(step) for step in steps]).encode())


def end(lead: Location) -> None:
    """Make a commit count."""
    journal = _journal(lead)
    journal.unlink()
    if isinstance(journal, Path):
        flush(journal.parent)


def undo(owner: Owner) -> None:
    """Put back what an unfinished commit replaced, if there is one. The caller holds the lead's lock."""
    if not _is_committing(owner):
        return
    steps = [Step(**each) for each in json.loads(_journal(owner.lead).read_bytes())]
    targets = [from_reference(step.target, owner.lead.parent) for step in steps]
    own = [(target, step) for target, step in zip(targets, steps) if owner_of(target) == owner]
    for target, step in own:
        _undo_step(target, step)
    end(owner.lead)
    for target, _ in own:
        clear(target)


def _undo_step(target: Location, step: Step) -> None:
    old = old_copy(target)
    is_replaced = step.digest is not None and target.is_file() and content_digest(target) == step.digest
    if is_replaced and step.is_new:
        target.unlink()
    elif is_replaced and old.exists():
        if step.is_set_aside:
            target.unlink()
        move(old, target)
    elif step.is_set_aside and old.exists() and not target.exists():
        move(old, target)


def _is_committing(owner: Owner) -> bool:
    return _journal(owner.lead).is_file() and owner_of(owner.lead) == owner


def clear(target: Location) -> None:
    """Delete a target's hidden folder. Its mark goes last, so that no other writer moves in meanwhile."""
    folder = hidden_folder(target)
    with suppress(OSError):  # what stays is cleared by the next writer
        if isinstance(folder, Remote):
            folder.delete([key for key in folder.files() if key != "owner"])
            (folder / "owner").unlink()
            return
        for path in folder.iterdir():
            if path.name != "owner":
                with suppress(OSError):  # a lost worker may still be writing its draft
                    remove(path)
        (folder / "owner").unlink(missing_ok=True)
        folder.rmdir()


def settle(location: Location) -> bool:
    """Make a file wholly old or wholly new, with those that were written with it, before it is read or checked.

    A live writer is waited for, and the work of a dead one is undone. Return whether there was either.
    """
    if isinstance(location, Remote) and not location.can_be_written:
        return False
    target = resolved(location)
    try:
        owner = owner_of(target)
    except StorageError as error:  # the user knows only the file's own name
        raise StorageError(str(error).replace(str(hidden_folder(target) / "owner"), str(location))) from None
    if owner is None or not _is_committing(owner):
        return False

    deadline = time.monotonic() + _PATIENCE
    while _is_committing(owner):
        try:
            with locked(owner.lead):
                undo(owner)
        except ClaimError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        except OSError as error:
            raise type(error)(
                f"a write of {location} was interrupted, so its files are part old and part new, and it cannot be "
                f"undone ({error}). Open them once as a user who may write them"
            ) from None
    return True


def _settle_hidden_matches(pattern: Path) -> None:
    """Settle what a pattern would match, including a store that a kill has left without its name."""
    for name in glob.glob(str(hidden_folder(pattern)), recursive=True):
        folder = Path(name)
        settle(folder.with_name(folder.name.removeprefix(PREFIX).removesuffix(SUFFIX)))


def settled_matches(path: Paths, options: StorageOptions = None) -> list[Location]:
    """Return the files of a list or a pattern, as `matching` does, after settling them."""
    if isinstance(path, str | os.PathLike | Remote):
        pattern = locate(path, options)
        if isinstance(pattern, Path):
            _settle_hidden_matches(pattern)
    files = matching(path, options)
    interrupted = [file for file in files if settle(file)]
    return matching(path, options) if interrupted else files
