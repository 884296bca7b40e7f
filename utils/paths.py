"""What a file's name says: its hemisphere, both hemispheres at once, or one of its maps."""

import os
import re
from pathlib import Path

#: In a path, this field stands for both hemispheres, in any of the `SPELLINGS`.
HEMI = "hemi"
SPELLINGS = (("lh", "rh"), ("L", "R"), ("left", "right"))
SIDES = SPELLINGS[-1]
_SIDE = re.compile(r"(?:^|[._-])([lr])h(?=[._]|$)|hemi-([LR])|\.([LR])\.")


def side_in_name(name: str) -> str | None:
    """By the conventions of FreeSurfer, BIDS and HCP. The words "left" and "right" as often name a task."""
    said = {"".join(letters).lower() for letters in _SIDE.findall(Path(name).name)}
    return SIDES[said == {"r"}] if len(said) == 1 else None


def split_map(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`tasks.dscalar.nii#faces` as the file, and the name or number of one of its maps."""
    whole = Path(path).expanduser()
    file, mark, chosen = str(whole).rpartition("#")
    return (Path(file), chosen) if mark and not whole.is_file() and Path(file).is_file() else (whole, None)


def both_sides(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The left and the right file of a path with `{hemi}`; any other path alone."""
    if (field := f"{{{HEMI}}}") not in (text := os.fspath(path)):
        return (text,)
    pairs = [tuple(text.replace(field, side) for side in spelling) for spelling in SPELLINGS]
    return max(pairs, key=lambda pair: sum(split_map(name)[0].is_file() for name in pair))
