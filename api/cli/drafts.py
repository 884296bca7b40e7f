"""A run drafts its results in a subfolder, and they replace the earlier results only once all are written."""

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from pyrogrove.cli.inputs import spare_inputs
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.utils.writing import atomic, check_writable

LOCKS = (".pyrogrove.lock", ".pyrogrove.held")
_REPLACED = "replaced"
_EDITED = "pyrogrove-edited"


class Draft:
    """The subfolder `path` of a locked `folder`, which exists only while the command is unfinished.

    Results that belong in `private/` are drafted in a subfolder of that, so that they never lie among shared files.
    """

    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self.path = folder, folder / f"pyrogrove-{command}-unfinished"
        self.places = [self.path, folder / PRIVATE_FOLDER / self.path.name]
        #: The private files have a record of their own, since a short table could be guessed from its checksum.
        self._records = [f"{inside}.pyrogrove-{command}.sha256" for inside in ("", f"{PRIVATE_FOLDER}/")]

    def file(self, name: str, inside: str = "") -> Path:
        """Return the path at which a result is drafted, or its path `inside` a subfolder of the draft."""
        result = self.folder / name
        return result.parent / self.path.name / inside / result.name

    def restore(self, names: Collection[str]) -> None:
        """Put back those of these files that a killed run had moved out and not yet replaced."""
        for name in names:
            if self.file(name, _REPLACED).is_file() and not os.path.lexists(self.folder / name):
                self.file(name, _REPLACED).replace(self.folder / name)

    def check(self, names: Collection[str], earlier: Collection[str], inputs: Sequence[Path]) -> None:
        """Refuse if writing `names`, and removing the `earlier` results, would cost a file of the user's."""
        drafted = (file for place in self.places for file in place.rglob("*"))
        spare_inputs([*(self.folder / name for name in (*names, *earlier)), *drafted], inputs)
        if others := [name for name in names if name not in earlier and os.path.lexists(self.folder / name)]:
            raise FileExistsError(
                f"This command would overwrite {', '.join(others)} in {self.folder}, and has no record of "
                "writing that. Give another --out, or move what is there."
            )

    def begin(self, keep: Collection[str] = ()) -> None:
        """Discard what a stopped run drafted, apart from `keep`."""
        self.path.mkdir(exist_ok=True)
        for file in [file for place in self.places for file in place.glob("*")]:
            if file.name != _REPLACED and file not in map(self.file, keep):
                file.unlink()

    def publish(
        self,
        names: Sequence[str],
        earlier: Collection[str] = (),
        edited: Collection[str] = (),
        all_private: bool = False,
    ) -> None:
        """Move the `earlier` files out, in the reverse order of `names`, and then the drafted ones in.

        The folder therefore never mixes two runs, and holds the last of the `names` only together with all the
        rest. A failure undoes the moves. A file that is `edited`, or that has appeared in the way of a new one, is
        set aside. It goes into `private/` if it came from there, or if the earlier results are `all_private`.
        """
        new = [name for name in names if self.file(name).is_file()]
        moves, aside = [], []
        for name in reversed(names):
            file = self.folder / name
            if name in earlier and name not in edited:
                moves.append((file, self.file(name, _REPLACED)))
            elif name in earlier or (name in new and os.path.lexists(file)):
                parent = self.folder / PRIVATE_FOLDER if all_private else file.parent
                numbered = (parent / _EDITED / f"{number}-{file.name}" for number in itertools.count(1))
                aside.append((file, next(path for path in numbered if not os.path.lexists(path))))
                moves.append(aside[-1])
        moves += [(self.file(name), self.folder / name) for name in new]
        _move_all(moves)
        for place in filter(Path.exists, self.places):
            shutil.rmtree(place)
        for file, kept in aside:
            text = f"{file} was not as pyrogrove wrote it, so it was moved to {kept}."
            warn(Finding(text, "edited_result", {"file": str(file), "kept": str(kept)}))

    def recorded(self, names: Collection[str]) -> dict[str, str]:
        """Return those of these files that `publish_recorded` wrote and that are still there, with their checksums."""
        self.restore(self._records)
        listed = read_records(self.folder, self._records)
        return {name: x for name, x in listed.items() if name in names and (self.folder / name).is_file()}

    def publish_recorded(self, names: Sequence[str]) -> None:
        """Publish the drafted files in place of all that an earlier run of this command recorded, and record them."""
        earlier = self.recorded(names)
        edited = [name for name, recorded in earlier.items() if checksum(self.folder / name) != recorded]
        needed = [x for x in self._records if any(Path(x).parent == Path(name).parent for name in names)]
        self.write_records(needed, {x: checksum(self.file(x)) for x in names if self.file(x).is_file()})
        records = [name for name in self._records if (self.folder / name).is_file()]
        self.publish([*self._records, *names], [*records, *earlier], edited)

    def write_records(self, records: Collection[str], checksums: dict[str, str]) -> None:
        """Draft each of the `records`, which lists the files beside it in the format of `sha256sum`."""
        for record in records:
            beside = [name for name in checksums if Path(name).parent == Path(record).parent]
            with atomic(self.file(record)) as partial:
                partial.write_bytes("".join(f"{checksums[x]}  {Path(x).name}\n" for x in beside).encode())


def read_records(folder: Path, records: Collection[str]) -> dict[str, str]:
    """Return the files that these records of a folder list, with their recorded checksums."""
    listed = {}
    for record in records:
        text = (folder / record).read_text("utf-8", "replace") if (folder / record).is_file() else ""
        for recorded, name in re.findall(r"(?m)^([0-9a-f]{64})  (\w[\w.]*)$", text):
            listed[Path(record).with_name(name).as_posix()] = recorded
    return listed


def checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def drafting(folder: Path, command: str) -> Iterator[Draft]:
    """Make the folder, keep other runs out of it until the block ends or this process dies, and yield the draft."""
    folder = folder.expanduser()
    try:
        lock = _acquire(folder)
    except Timeout as error:
        raise BlockingIOError(
            f"Another run is writing in {folder}. Wait for it to end, or choose another folder. If that run was "
            f"killed on another machine, delete {error.lock_file}."
        ) from error
    draft = Draft(folder, command)
    try:
        yield draft
    finally:
        for place in (*draft.places, folder / PRIVATE_FOLDER):
            with suppress(OSError):  # a stopped run leaves what it drafted, if anything
                place.rmdir()
        with suppress(OSError):  # Windows cannot delete an open file
            (folder / LOCKS[0]).unlink()  # once released, the file might be the next run's lock
        lock.release()


def _acquire(folder: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(check_writable(folder / LOCKS[0]))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise
    except (OSError, NotImplementedError):  # some network disks have no locks
        lock = SoftFileLock(folder / LOCKS[1])
        lock.acquire(timeout=1)  # it takes a moment to clear away the file of a dead process
    return lock


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        # A failure here ends the undoing, since going on would mix two runs.
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        raise
