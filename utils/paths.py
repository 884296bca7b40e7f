"""What a file's name says: its hemisphere, both hemispheres at once, or one of its maps."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

#: In a path, this field stands for both hemispheres, in any of the `SPELLINGS`.
HEMI = "hemi"
SPELLINGS = (("lh", "rh"), ("L", "R"), ("left", "right"))
SIDES = SPELLINGS[-1]
_Name = TypeVar("_Name", str, Path)
_SIDE = re.compile(r"(?:^|[._-])([lr])h(?=[._]|$)|hemi-([LR])|\.([LR])\.")


def side_in_name(name: str) -> str | None:
    """Return the hemisphere that a file name gives by the conventions of FreeSurfer, BIDS or HCP, if any.

    The words "left" and "right" do not count, because they name a task just as often.
    """
    letters = {"".join(groups).lower() for groups in _SIDE.findall(Path(name).name)}
    if len(letters) != 1:
        return None
    return "right" if letters == {"r"} else "left"


def split_map(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split `tasks.dscalar.nii#faces` into the file, and the name or number of one of its maps."""
    whole = Path(path).expanduser()
    file, mark, chosen = str(whole).rpartition("#")
    return (Path(file), chosen) if mark and not whole.is_file() and Path(file).is_file() else (whole, None)


def exists(path: str | os.PathLike[str]) -> bool:
    """Say whether the file exists, whatever map its name chooses."""
    return split_map(path)[0].is_file()


def existing_pair(path_of: Callable[[str], _Name]) -> tuple[_Name, ...]:
    """Return the left and the right path, in the spelling of the hemispheres under which most files exist."""
    pairs = [tuple(map(path_of, spelling)) for spelling in SPELLINGS]
    return max(pairs, key=lambda pair: sum(map(exists, pair)))


def both_sides(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """Return the left and the right file of a path with `{hemi}`. Any other path is returned alone."""
    field, text = f"{{{HEMI}}}", os.fspath(path)
    return existing_pair(lambda side: text.replace(field, side)) if field in text else (text,)
