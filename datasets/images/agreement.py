"""Checks that the headers of files which are used together put them in one space, and show the same place."""

from collections.abc import Callable, Sequence

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import aff2axcodes

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.files import ImageFile
from pyrogrove.utils.findings import Finding, warn

#: Code 2 says only that an image was aligned to some other, which goes with any space.
_SPACES = {1: "scanner", 3: "Talairach", 4: "MNI", 5: "another template's"}
_SCANNER = 1
_MOST = 0.5  # the share of the needed voxels that a field of view must cover
# A box about a brain can be a quarter of a box about the head, so only less than that counts as a part.
_PART, _SPECK = 0.2, 0.02
_SAMPLES = 20_000
_LATTICE = (np.indices((16, 16, 16)).reshape(3, -1).T + 0.5) / 16
_REMEDY = "Register it to the others, repair its header, or leave it out."


def warned(*findings: Finding) -> tuple[Finding, ...]:
    """Issue each finding as a warning, and return them all, to be kept as notes."""
    for found in findings:
        warn(found)
    return findings


def check_handedness(files: Sequence[ImageFile]) -> tuple[Finding, ...]:
    """Give one warning for all the files whose sform and qform mirror each other."""
    names = [file.name for file in files if file.header.mirrored_qform]
    return warned(messages.opposite_handedness(names[0], len(names))) if names else ()


def check_training(files: Sequence[ImageFile]) -> tuple[Finding, ...]:
    """Refuse files that do not tell left from right among files that do, and return the notes on all headers."""
    lacking = [file for file in files if not file.grid.frame.oriented]
    if 0 < len(lacking) < len(files):
        raise _no_orientation([file.name for file in lacking], "the other images")
    notes = check_handedness(files) + _check_spaces([(file.name, file.grid) for file in files])
    if unplaced := [file.name for file in lacking if not file.grid.frame.code]:
        notes += warned(messages.no_orientation(unplaced[0], len(unplaced)))
    elif lacking:
        notes += (messages.analyze_convention(len(lacking)),)
    if scaled := [file for file in files if file.header.millimetres != 1]:
        notes += (messages.converted_units(scaled[0].name, len(scaled), scaled[0].header.unit),)
    return notes


def check_new(files: Sequence[ImageFile], training: Grid) -> tuple[Finding, ...]:
    """Check the images that a fitted model is given against its `training` grid, and return the notes on them."""
    named = [(file.name, file.grid) for file in files]
    _check_orientation(named, training)
    return check_handedness(files) + _check_spaces([("the training images", training), *named])


def check_overlay(name: str, grid: Grid, images: Grid) -> tuple[Finding, ...]:
    """Check the grid of a mask, an atlas or a background against that of the `images`, and return the notes on it."""
    if grid.affine is None or images.affine is None:
        return ()
    _check_orientation([(name, grid)], images)
    if grid.matches(images) and _SCANNER in (grid.frame.code, images.frame.code):
        return ()  # ITK's programs write that code whatever the space, and one grid is the better evidence
    return _check_spaces([("the images", images), (name, grid)])


def _check_orientation(named: Sequence[tuple[str, Grid]], images: Grid) -> None:
    """Refuse to turn a file that has no orientation, or to place anything by an origin that no header gave."""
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
        f"Analyze with no .mat file), unlike those of {others}, so left and right could be swapped. Write its true "
        "orientation into its sform (`set_sform` in nibabel), or convert it again."
    )


def _check_spaces(named: Sequence[tuple[str, Grid]]) -> tuple[Finding, ...]:
    spaces: dict[str, list[str]] = {}
    for name, grid in named:
        if grid.frame.code in _SPACES:
            spaces.setdefault(_SPACES[grid.frame.code], []).append(name)
    if len(spaces) < 2:
        return ()
    counts = {space: len(names) for space, names in spaces.items()}
    return warned(messages.different_spaces({space: names[0] for space, names in spaces.items()}, counts))


# Fields of view, for images that are to be resampled


def check_first(files: Sequence[ImageFile]) -> None:
    """Refuse a first image that lies elsewhere, since it gives the grid to which all would be cut down."""
    first, others = files[0], files[1:]
    held = _each(others, lambda grid: _share(grid, first.grid))
    within = _each(others, lambda grid: _share(first.grid, grid))
    odd = (held < _PART) | (np.maximum(held, within) < _MOST)
    if odd.sum() > len(others) / 2:
        other = others[odd.argmax()]
        raise ValueError(
            f"{first.name} ({first.grid}) lies elsewhere than the other images, or is a small part of them: it "
            f"covers {held[odd.argmax()]:.0%} of {other.name} ({other.grid}). {_REMEDY}"
        )


def check_near(files: Sequence[ImageFile]) -> None:
    """Refuse, before any is read, an image that holds next to nothing of the first image's grid."""
    grid = files[0].grid
    shares = _each(files, lambda own: 1.0 if own.matches(grid) else _share(grid, own))
    _refuse(files, shares, _SPECK, f"the first image, {files[0].name} ({grid})")


def check_cover(files: Sequence[ImageFile], grid: Grid, needed: np.ndarray, what: str) -> None:
    """Refuse an image that holds less than half of the `needed` voxels, since the rest would be made up or lost."""
    if not len(flat := np.flatnonzero(needed)):
        return
    chosen = flat[np.linspace(0, len(flat) - 1, min(len(flat), _SAMPLES)).astype(int)]
    voxels = np.column_stack(np.unravel_index(chosen, grid.shape))
    _refuse(files, _each(files, lambda own: _inside(voxels, grid, own, reach=0.499)), _MOST, what)


def _refuse(files: Sequence[ImageFile], shares: np.ndarray, least: float, what: str) -> None:
    if (odd := shares < least).any():
        file, more = files[int(odd.argmax())], int(odd.sum()) - 1
        raise ValueError(
            f"{file.name} ({file.grid}) lies elsewhere, or is cut short: it covers {shares[odd.argmax()]:.0%} of "
            f"{what}{f', and {more:,} more cover too little' if more else ''}. {_REMEDY}"
        )


def _each(files: Sequence[ImageFile], measure: Callable[[Grid], float]) -> np.ndarray:
    """Measure each file's grid. Most files share a grid, which is measured once."""
    keys = [(file.grid.shape, file.header.affine.tobytes()) for file in files]
    found = {key: measure(file.grid) for key, file in dict(zip(keys, files, strict=True)).items()}
    return np.array([found[key] for key in keys])


def _share(grid: Grid, other: Grid) -> float:
    """Return the share of one field of view that lies in another."""
    return _inside(_LATTICE * grid.shape - 0.5, grid, other, reach=0)


def _inside(voxels: np.ndarray, grid: Grid, other: Grid, reach: float) -> float:
    """Return the share of places on `grid` that lie in `other`, or within `reach` voxels of it."""
    assert grid.affine is not None and other.affine is not None
    step = np.linalg.solve(other.affine, grid.affine)
    places, margin = apply_affine(step, voxels), 0.5 + reach * np.abs(step[:3, :3]).sum(1)
    return float(((places > -margin) & (places < np.array(other.shape) - 1 + margin)).all(1).mean())
