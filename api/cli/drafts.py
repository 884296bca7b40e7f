"""A run's results are written apart, and take the place of a folder's earlier ones only when all are there."""

import os
import shutil
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pyrogrove.cli.inputs import spare_inputs
from pyrogrove.cli.locking import hold
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import finding

_REPLACED = "replaced"
_EDITED = "pyrogrove-edited"


@finding
def edited_result(file: str, kept: str) -> str:
    return f"{file} was not as pyrogrove wrote it, so it was moved to {kept}."


class Draft:
    """The subfolder `path` of a held `folder`. It exists only while the command is unfinished.

    Results for the folder `private` are drafted in a subfolder of that.
    """

    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self.path = folder, folder / f"pyrogrove-{command}-unfinished"
        self.places = [self.path, folder / PRIVATE_FOLDER / self.path.name]

    def file(self, name: str, inside: str = "") -> Path:
        """Where a result is drafted."""
        result = self.folder / name
        return result.parent / self.path.name / inside / result.name

    def check(self, names: Collection[str], earlier: Collection[str], inputs: Sequence[Path]) -> None:
        """Refuse if writing `names`, and removing the `earlier` results, would cost a file of the user's."""
        drafted = (file for place in self.places for file in place.rglob("*"))
        spare_inputs([*(self.folder / name for name in (*names, *earlier)), *drafted], inputs)
        if others := [name for name in names if name not in earlier and os.path.lexists(self.folder / name)]:
            raise FileExistsError(
                f"This command would overwrite {', '.join(others)} in {self.folder}, which it did not write. Give "
                "another --out, or move what is there."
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

        So a folder never holds files of both, and holds the last name only with all the rest. A failure undoes
        the moves. A file that is `edited`, or that has appeared in the way of a new one, is set aside: among
        the private files if it was one, or if the earlier results were `all_private`.
        """
        new = [name for name in names if self.file(name).is_file()]
        moves, aside = [], []
        for name in reversed(names):
            file = self.folder / name
            if name in earlier and name not in edited:
                moves.append((file, self.file(name, _REPLACED)))
            elif name in earlier or (name in new and os.path.lexists(file)):
                parent = self.folder / PRIVATE_FOLDER if all_private else file.parent
                aside.append((file, _unused(parent / _EDITED, file.name)))
                moves.append(aside[-1])
        moves += [(self.file(name), self.folder / name) for name in new]
        _move_all(moves)
        for place in filter(Path.exists, self.places):
            shutil.rmtree(place)
        for file, kept in aside:
            warnings.warn(edited_result(str(file), str(kept)), stacklevel=1)


@contextmanager
def drafting(folder: Path, command: str) -> Iterator[Draft]:
    """Hold a folder for one run of a command."""
    draft = Draft(folder.expanduser(), command)
    with hold(draft.folder):
        try:
            yield draft
        finally:
            for place in (*draft.places, draft.folder / PRIVATE_FOLDER):
                with suppress(OSError):  # a stopped run leaves what it drafted, if anything
                    place.rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):  # stops at a failure, since going on would mix two runs
            if not os.path.lexists(source):
                target.replace(source)
        raise


def _unused(folder: Path, name: str) -> Path:
    number = 1
    while os.path.lexists(folder / f"{number}-{name}"):
        number += 1
    return folder / f"{number}-{name}"
