"""The one way in which results get their names: all of them, whole, or none.

    with publishing(targets) as publication, publication.scratch(targets[0]) as folder:
        ...  # write a draft for each target, anywhere on its file system
        publication.commit(drafts)

Until the commit, drafts are plain files that any worker may write into, in whole or in part. A Zarr store at a URL is
the exception, since it cannot be moved: its claim is both its lock and its journal. See `claims.py`.
"""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import journal
from .claims import ClaimError, in_use
from .locations import Location, Remote, content_digest, reference_to, resolved
from .locks import locked
from .placing import make_ready, move, move_all, naming_a_full_disk, remove


class Publication:
    """The sole right to write some files or stores. A target that is a link stands for what it points to."""

    def __init__(self, targets: Sequence[Location]) -> None:
        self.targets = [resolved(target) for target in targets]
        self._owner = journal.Owner(uuid.uuid4().hex, lead=self.targets[0])
        self._taken: list[Location] = []
        self._process = os.getpid()

    @contextmanager
    def scratch(self, target: Location, private: bool = True) -> Iterator[Location]:
        """Yield a new folder beside a target, since a rename works only within one file system, and delete it after.

        Unless it is `private`, other users may enter it as they may enter any new folder.
        """
        folder = journal.hidden_folder(resolved(target)) / uuid.uuid4().hex
        try:
            with naming_a_full_disk(folder, target):
                if isinstance(folder, Path):
                    folder.mkdir(0o700 if private else 0o777)
                yield folder
        finally:
            with suppress(OSError):
                remove(folder)

    def check(self) -> None:
        """Refuse to go on if another run has taken a target over, as it may once a lease has run out."""
        for target in self.targets:
            if journal.owner_of(target) != self._owner:
                raise ClaimError(f"another run took {target} over while this one was stalled, so nothing was written")

    def commit(self, drafts: Sequence[Location], overwrite: bool = True, digests: Sequence[str] | None = None) -> None:
        """Give each draft its target's name. `digests` are the drafts' `content_digest`, if they are known."""
        self.check()
        pairs = list(zip(drafts, self.targets, strict=True))
        for draft, target in pairs:
            if isinstance(draft, Path) and isinstance(target, Path):
                make_ready(draft, target)

        if len(pairs) == 1 and not _must_be_set_aside(*pairs[0]):
            move(*pairs[0], overwrite)
            return

        steps = [
            self._prepare(draft, target, digests[index] if digests else None)
            for index, (draft, target) in enumerate(pairs)
        ]
        journal.begin(self._owner.lead, self.targets, steps)
        for target, step in zip(self.targets, steps):
            if step.is_set_aside:
                move(target, journal.old_copy(target))
        move_all(pairs)
        journal.end(self._owner.lead)

    def _prepare(self, draft: Location, target: Location, digest: str | None) -> journal.Step:
        """Keep what a draft will replace, and describe that step."""
        is_new = not target.exists()
        is_set_aside = _must_be_set_aside(draft, target)
        if not is_new and not is_set_aside:
            _keep_copy(target, journal.old_copy(target))
        if digest is None and draft.is_file():
            digest = content_digest(draft)
        name = reference_to(target, self._owner.lead.parent)
        return journal.Step(name, is_new=is_new, is_set_aside=is_set_aside, digest=digest)

    def _take_targets(self) -> None:
        for target in self.targets:
            self._taken.append(target)
            if journal.take(target, self._owner):
                continue
            self._evict(target)
            if not journal.take(target, self._owner):
                raise in_use(target)

    def _evict(self, target: Location) -> None:
        """Undo and clear what a dead writer left at a target. A live one holds its lock, which refuses us."""
        earlier = journal.owner_of(target)
        with ExitStack() as stack:
            if earlier is not None:
                is_gone = isinstance(earlier.lead, Path) and not earlier.lead.parent.exists()
                if earlier.lead != self._owner.lead and not is_gone:
                    stack.enter_context(locked(earlier.lead))
                journal.undo(earlier)
            if journal.owner_of(target) == earlier:
                journal.clear(target)

    def _leave(self) -> None:
        if os.getpid() != self._process:  # a forked child
            return
        journal.undo(self._owner)  # if this fails, the journal and the old files stay for the next to try
        for target in self._taken:
            if journal.owner_of(target) in (self._owner, None):
                journal.clear(target)


@contextmanager
def publishing(targets: Sequence[Location]) -> Iterator[Publication]:
    """Yield the sole right to write the targets, or raise ClaimError. Any failure leaves them as they were."""
    publication = Publication(targets)
    lead = publication.targets[0]
    with ExitStack() as stack:
        with naming_a_full_disk(journal.hidden_folder(lead), targets[0]):
            stack.enter_context(locked(lead))
            stack.callback(publication._leave)
            publication._take_targets()
        yield publication


def _must_be_set_aside(draft: Location, target: Location) -> bool:
    return isinstance(target, Path) and target.exists() and (draft.is_dir() or target.is_dir())


def _keep_copy(file: Location, copy: Location) -> None:
    if isinstance(file, Remote):
        move(file, copy)
        return
    try:
        os.link(file, str(copy))
    except OSError:  # a file system without links
        shutil.copy2(file, str(copy))
        make_ready(Path(str(copy)), file)
