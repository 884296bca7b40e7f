"""Whether images that are to be resampled show the same place."""

from collections.abc import Callable, Sequence

import numpy as np
from nibabel.affines import apply_affine

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images.files import ImageFile

_MOST = 0.5
# A box about a brain can be a quarter of a box about the head, so only less than that counts as a part.
_PART, _SPECK = 0.2, 0.02
_SAMPLES = 20_000
_LATTICE = (np.indices((16, 16, 16)).reshape(3, -1).T + 0.5) / 16
_REMEDY = "Register it to the others, repair its header, or leave it out."


def check_first(files: Sequence[ImageFile]) -> None:
    """The first image gives the grid, so all would be cut down to it."""
    first, others = files[0], files[1:]
    held = _each(others, lambda grid: _share(grid, first.grid))
    within = _each(others, lambda grid: _share(first.grid, grid))
    if (odd := (held < _PART) | (np.maximum(held, within) < _MOST)).sum() > len(others) / 2:
        other = others[odd.argmax()]
        raise ValueError(
            f"{first.name} ({first.grid}) lies elsewhere than the other images, or is a small part of them: it "
            f"covers {held[odd.argmax()]:.0%} of {other.name} ({other.grid}). {_REMEDY}"
        )


def check_near(files: Sequence[ImageFile], grid: Grid) -> None:
    """Refuse, before any is read, an image that holds next to nothing of the grid."""
    shares = _each(files, lambda own: _share(grid, own) if not own.matches(files[0].grid) else 1.0)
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
    """Most files share a grid, which is measured once."""
    keys = [(file.grid.shape, file.header.affine.tobytes()) for file in files]
    found = {key: measure(file.grid) for key, file in dict(zip(keys, files, strict=True)).items()}
    return np.array([found[key] for key in keys])


def _share(grid: Grid, other: Grid) -> float:
    """Of one field of view that lies in another."""
    return _inside(_LATTICE * grid.shape - 0.5, grid, other, reach=0)


def _inside(voxels: np.ndarray, grid: Grid, other: Grid, reach: float) -> float:
    """The share of places on `grid` that lie in `other`, or within `reach` voxels of it."""
    assert grid.affine is not None and other.affine is not None
    step = np.linalg.solve(other.affine, grid.affine)
    places, margin = apply_affine(step, voxels), 0.5 + reach * np.abs(step[:3, :3]).sum(1)
    return float(((places > -margin) & (places < np.array(other.shape) - 1 + margin)).all(1).mean())
