"""Whether the headers of files that are used together put them in one space."""

import warnings
from collections.abc import Iterable, Sequence

from nibabel.orientations import aff2axcodes

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.files import ImageFile
from pyrogrove.utils.findings import Finding

#: Code 2 says only that an image was aligned to some other, which goes with any space.
_SPACES = {1: "scanner", 3: "Talairach", 4: "MNI", 5: "another template's"}
_SCANNER = 1
_REMEDY = "Write its true orientation into its sform (`set_sform` in nibabel), or convert it again."


def warn(doubts: Iterable[Finding]) -> tuple[Finding, ...]:
    """Say each aloud, and give them back to be kept as notes."""
    for doubt in (said := tuple(doubts)):
        warnings.warn(doubt, stacklevel=2)
    return said


def check_handedness(files: Sequence[ImageFile]) -> tuple[Finding, ...]:
    """One warning for all whose sform and qform mirror each other."""
    names = [file.name for file in files if file.header.mirrored_qform]
    return warn([messages.opposite_handedness(names[0], len(names))] if names else [])


def check_training(files: Sequence[ImageFile]) -> tuple[Finding, ...]:
    """Refuse files that do not tell left from right among files that do, and give the notes on them all."""
    lacking = [file for file in files if not file.grid.frame.oriented]
    if 0 < len(lacking) < len(files):
        raise _no_orientation([file.name for file in lacking], "the other images")
    notes = check_handedness(files) + _check_spaces([(file.name, file.grid) for file in files])
    if unplaced := [file.name for file in lacking if not file.grid.frame.code]:
        notes += warn([messages.no_orientation(unplaced[0], len(unplaced))])
    elif lacking:
        notes += (messages.analyze_convention(len(lacking)),)
    if scaled := [file for file in files if file.header.millimetres != 1]:
        notes += (messages.converted_units(scaled[0].name, len(scaled), scaled[0].header.unit),)
    return notes


def check_new(files: Sequence[ImageFile], training: Grid) -> tuple[Finding, ...]:
    """The same for images that a fitted model is given."""
    named = [(file.name, file.grid) for file in files]
    _check_orientation(named, training)
    return check_handedness(files) + _check_spaces([("the training images", training), *named])


def check_overlay(name: str, grid: Grid, images: Grid) -> tuple[Finding, ...]:
    """The same for a mask, an atlas or a background."""
    if grid.affine is None or images.affine is None:
        return ()
    _check_orientation([(name, grid)], images)
    if grid.matches(images) and _SCANNER in (grid.frame.code, images.frame.code):
        return ()  # ITK's programs write that code whatever the space, and one grid is the better evidence
    return _check_spaces([("the images", images), (name, grid)])


def _check_orientation(named: Sequence[tuple[str, Grid]], images: Grid) -> None:
    """A file with no orientation is never turned, and nothing is placed by an origin that no header gave."""
    lacking = [
        name
        for name, grid in named
        if not grid.frame.oriented
        and (images.frame.oriented or aff2axcodes(grid.affine) != aff2axcodes(images.affine))
    ]
    if lacking:
        raise _no_orientation(lacking, "the model's images")
    for name, grid in named:
        if not images.frame.code and grid.frame.oriented and not grid.matches(images):
            raise ValueError(
                f"{name} cannot be laid over the model's images: those have no orientation or origin (no sform and "
                "no qform), so it could land mirrored. Write their true orientation into their sforms, and fit again."
            )


def _no_orientation(names: list[str], others: str) -> ValueError:
    return ValueError(
        f"{messages.files(names[0], len(names))}: the header has no orientation (no sform and no qform, or "
        f"Analyze with no .mat file), unlike those of {others}, so left and right could be swapped. {_REMEDY}"
    )


def _check_spaces(named: Sequence[tuple[str, Grid]]) -> tuple[Finding, ...]:
    spaces: dict[str, list[str]] = {}
    for name, grid in named:
        if grid.frame.code in _SPACES:
            spaces.setdefault(_SPACES[grid.frame.code], []).append(name)
    if len(spaces) < 2:
        return ()
    counts = {space: len(names) for space, names in spaces.items()}
    return warn([messages.different_spaces({space: names[0] for space, names in spaces.items()}, counts)])
