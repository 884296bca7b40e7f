"""Voxel grids, the space that a header names for one, and moving an image from one to another."""

from dataclasses import dataclass

import numpy as np
from nibabel import Nifti1Image, orientations
from nibabel.affines import voxel_sizes
from scipy import ndimage

_TOLERANCE = 1e-3  # millimetres or voxels; headers hold single precision


@dataclass(frozen=True, eq=False)
class Frame:
    """NIfTI's codes for the `sform` and `qform`: 0 none, 1 scanner, 2 aligned, 3 Talairach, 4 MNI, 5 a template.

    Unless it is `oriented`, the header did not tell left from right, and the affine is a convention.
    `to_qform` leads from the affine's millimetres to the qform's, where those are another space.
    """

    sform: int = 2
    qform: int = 0
    oriented: bool = True
    to_qform: np.ndarray | None = None

    @property
    def code(self) -> int:
        """The code of the affine in use."""
        return self.sform or self.qform

    def image(self, values: np.ndarray, affine: np.ndarray) -> Nifti1Image:
        """Return an image with these codes, in millimetres.

        Without any code, nibabel gives it the code 2 if only an sform can hold `affine`.
        """
        header = Nifti1Image(values, affine, dtype=values.dtype).header
        header.set_xyzt_units("mm")
        header.set_sform(affine, self.sform)
        header.set_qform(affine if self.to_qform is None else self.to_qform @ affine, self.qform)
        if self.code:  # nibabel resets the codes if the affine differs from the header's by a rounding
            held = header.get_best_affine()
            affine = affine if np.allclose(affine, held) else held
        return Nifti1Image(values, affine, header)


@dataclass(frozen=True, eq=False)
class Grid:
    """An image's shape and, if it is a volume, its affine and the space that its header names."""

    shape: tuple[int, ...]
    affine: np.ndarray | None = None
    frame: Frame = Frame()

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def matches(self, other: "Grid") -> bool:
        if self.affine is None or other.affine is None:
            return self.shape == other.shape
        slack = _TOLERANCE * min(1, voxel_sizes(self.affine).min())
        return self.shape == other.shape and np.allclose(self.affine, other.affine, rtol=2e-7, atol=slack)

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        if self.affine is None:
            return shape
        sizes = " x ".join(f"{size:.4g}" for size in voxel_sizes(self.affine))
        origin = ", ".join(f"{x:.6g}" for x in self.affine[:3, 3])
        return f"{shape} voxels of {sizes} mm from ({origin})"


def with_voxel_size(grid: Grid, voxel_mm: float) -> Grid:
    """Return the grid of cubes that covers `grid`. An axis of one voxel (a single slice) stays as it is.

    Cubes are counted from the right, back, lower corner, however the image is stored, so that every
    orientation of an image gives the same cubes.
    """
    assert grid.affine is not None
    old = np.array(grid.shape)
    factor = np.where(old > 1, voxel_mm / voxel_sizes(grid.affine), 1.0)
    new = np.maximum(np.ceil(old / factor - _TOLERANCE), 1)
    from_start = [code in "LAS" for code in orientations.aff2axcodes(grid.affine)]
    step = np.diag([*factor, 1.0])
    step[:3, 3] = (factor - 1) / 2 + np.where(from_start, 0, old - new * factor)
    return Grid(tuple(int(length) for length in new), grid.affine @ step, grid.frame)


def reorient(grid: Grid, like: Grid) -> tuple[np.ndarray, Grid]:
    """Return nibabel's swaps and flips that store `grid` as `like` is stored, and the grid that they give."""
    assert grid.affine is not None and like.affine is not None
    turn = orientations.io_orientation(np.linalg.solve(like.affine, grid.affine))
    shape = tuple(grid.shape[axis] for axis in np.argsort(turn[:, 0]))
    return turn, Grid(shape, grid.affine @ orientations.inv_ornt_aff(turn, grid.shape), grid.frame)


def nearest(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Resample a mask or an atlas by nearest neighbour. It is zero beyond its edge."""
    step = _step(source, target)
    step[:3, 3] += _TOLERANCE  # so that rounding in the affines cannot break ties at random
    return ndimage.affine_transform(volume, step, output_shape=target.shape, order=0, mode="grid-constant")


def average(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Return the mean of `volume` over each voxel of `target`, which is stored in the same orientation.

    A voxel that touches a missing value, or lies wholly beyond the image, is NaN.
    """
    step = _step(source, target)
    scale, start = step.diagonal()[:3], step[:3, 3]
    if np.abs(step[:3, :3] - np.diag(scale)).max() * max(target.shape) > _TOLERANCE * 10:
        return _average_oblique(volume, step, target.shape)
    weights = [_overlaps(*axis) for axis in zip(source.shape, target.shape, scale, start, strict=True)]
    box = _occupied(volume)  # a lesion fills little of its image
    inside = volume[box].astype(float)
    parts = [matrix[:, span] for matrix, span in zip(weights, box, strict=True)]
    missing = ~np.isfinite(inside)
    inside[missing] = 0
    result = _apply(parts, inside)
    if missing.any():
        result[_apply(parts, missing.astype(float)) > 0] = np.nan
    for axis, matrix in enumerate(weights):
        result.swapaxes(0, axis)[~matrix.any(1)] = np.nan
    return result


def _step(source: Grid, target: Grid) -> np.ndarray:
    """Return the affine from the target's voxel indices to the source's."""
    assert source.affine is not None and target.affine is not None
    return np.linalg.solve(source.affine, target.affine)


def _overlaps(old: int, new: int, scale: float, start: float) -> np.ndarray:
    """Return the share (new, old) of each new voxel's covered length that each old voxel holds."""
    centres, cells = start + scale * np.arange(new)[:, None], np.arange(old)
    overlap = np.minimum(centres + scale / 2, cells + 0.5) - np.maximum(centres - scale / 2, cells - 0.5)
    overlap[overlap < _TOLERANCE] = 0
    return overlap / np.maximum(overlap.sum(1, keepdims=True), _TOLERANCE)


def _occupied(volume: np.ndarray) -> tuple[slice, ...]:
    """Return the smallest box that holds all non-zero voxels."""
    used = volume != 0
    plane = used.any(2)
    found = [np.flatnonzero(line) for line in (plane.any(1), plane.any(0), used.any((0, 1)))]
    return tuple(slice(at[0], at[-1] + 1) if at.size else slice(0, 1) for at in found)


def _apply(weights: list[np.ndarray], volume: np.ndarray) -> np.ndarray:
    for matrix in weights:  # each product moves its axis to the end, so three restore the order
        volume = np.tensordot(volume, matrix, (0, 1))
    return volume


def _average_oblique(volume: np.ndarray, step: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate at about the source's resolution on a subdivision of the target, then take block means."""
    parts = np.maximum(np.ceil(voxel_sizes(step) - _TOLERANCE), 1).astype(int)
    subdivide = np.diag([*(1 / parts), 1.0])
    subdivide[:3, 3] = (1 / parts - 1) / 2
    fine, matrix = tuple(parts * shape), step @ subdivide
    values = ndimage.affine_transform(
        volume.astype(float), matrix, output_shape=fine, order=1, mode="nearest"
    )
    covered = ndimage.affine_transform(
        np.ones(volume.shape, np.uint8), matrix, output_shape=fine, order=0, mode="grid-constant"
    )
    blocks = np.column_stack([shape, parts]).ravel()
    with np.errstate(invalid="ignore"):
        totals = np.where(covered, values, 0).reshape(blocks).sum((1, 3, 5))
        return totals / covered.reshape(blocks).sum((1, 3, 5))
