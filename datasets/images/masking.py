"""Which voxels a model uses: the user's mask, or those that the training images inform."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.files import is_image
from pyrogrove.datasets.images.given_masks import open_mask
from pyrogrove.datasets.images.surface_files import is_surface, open_surface
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import allocate

# The share of non-zero values, among voxels that vary, below which images count as lesion maps. Plain arrays
# are held to less, since handwriting and other drawings are mostly zero too.
_SPARSE_IMAGES, _SPARSE_ARRAYS = 0.5, 0.1
_ROUNDING = 2e-7  # averaging a constant can move its last bit
_NUMBERS_AT_ONCE = 2**23


class Tally:
    """Running summaries of each voxel over the images seen, and each image's sum, finite voxels and emptiness."""

    def __init__(self, voxels: int) -> None:
        self.images = 0
        self.low, self.high = np.full(voxels, np.inf, np.float32), np.full(voxels, -np.inf, np.float32)
        self.missing, self.nonzero = np.zeros(voxels, np.int32), np.zeros(voxels, np.int32)
        self.total = np.zeros(voxels)
        self.present: list[int] = []
        self.blank: list[bool] = []
        self.sums: list[float] = []

    def add(self, block: np.ndarray) -> None:
        self.images += len(block)
        seen = summed = block
        if not (finite := np.isfinite(block)).all():
            self.missing += (~finite).sum(0, dtype=np.int32)
            seen, summed = np.where(finite, block, np.nan), np.where(finite, block, 0)
        np.fmin(self.low, np.fmin.reduce(seen), out=self.low)
        np.fmax(self.high, np.fmax.reduce(seen), out=self.high)
        self.nonzero += (summed != 0).sum(0, dtype=np.int32)
        self.total += summed.sum(0, dtype=float)
        self.present += np.count_nonzero(finite, axis=1).tolist()
        self.sums += summed.sum(1, dtype=float).tolist()
        self.blank += np.logical_not(summed.any(1)).tolist()

    @property
    def mostly_missing(self) -> np.ndarray:
        """The images that have less than half the finite voxels of a usual one."""
        return 2 * np.array(self.present) < np.median(self.present)

    @property
    def means(self) -> np.ndarray:
        """Zero where they would give away one image's value."""
        return ((self.nonzero > 1) * self.total / np.maximum(self.images - self.missing, 1)).astype(
            np.float32
        )

    @property
    def varying(self) -> np.ndarray:
        return self.high - self.low > _ROUNDING * np.abs(self.high)

    def is_sparse(self, grid: Grid) -> bool:
        """Whether the images are like lesion maps: never negative, and either binary or mostly zero."""
        varying = self.varying
        if not varying.any() or self.low.min() < 0:
            return False
        share = self.nonzero[varying].mean() / self.images
        binary = np.allclose(self.total[varying], self.nonzero[varying] * float(self.high.max()), atol=0)
        return bool(binary or share < (_SPARSE_ARRAYS if grid.affine is None else _SPARSE_IMAGES))


def fewest_lesioned(images: int) -> int:
    """In how many lesion maps a voxel must be non-zero: 2 of 30, 3 of 100, 10 of 900."""
    return max(2, round(math.sqrt(images) / 3))


def automatic_mask(
    tally: Tally, grid: Grid, name: Callable[[int], str], *, finite_only: bool, filled: bool = False
) -> tuple[np.ndarray, list[Finding]]:
    """The flat mask of informative voxels, and a sentence for each kind that was left out.

    Where gaps are to be `filled`, a voxel may be missing in some images.
    """
    reasons: dict[Callable[[int], Finding], np.ndarray] = {}
    if grid.surface is not None:
        reasons[messages.medial_wall] = ~grid.surface.usable
    if filled:
        reasons[messages.absent_nodes] = tally.missing == tally.images
    else:
        reasons[messages.missing_voxels] = tally.missing > 0
    if not finite_only or not tally.varying.any():
        reasons[messages.constant_voxels] = ~tally.varying
    if not finite_only:  # a voxel that one image alone has would show in the mask
        fewest = fewest_lesioned(tally.images) if tally.is_sparse(grid) else 2
        reasons[partial(messages.rare_voxels, fewest=fewest, images=tally.images)] = tally.nonzero < fewest
    keep, notes = np.ones(grid.size, bool), []
    for note, found in reasons.items():
        if count := int((keep & found).sum()):
            notes.append(note(count))
        keep &= ~found
    if not keep.any() and tally.mostly_missing.any():
        raise ValueError(
            f"No voxel is left to fit: most or all are NaN or infinite in {name(int(np.argmin(tally.present)))}. "
            "Replace that image, or leave it out."
        )
    if not keep.any():
        raise ValueError(
            f"No voxel is left to fit, with {tally.images} sample(s). {' '.join(notes)} Check the images, or "
            "give a `mask` (and `impute=True` for missing values)."
        )
    return keep, notes


def lone_voxels(voxels: np.ndarray) -> np.ndarray:
    """Those that are not zero in exactly one of the images, (images, voxels)."""
    blocks = gen_batches(len(voxels), max(1, _NUMBERS_AT_ONCE // voxels.shape[1]))
    return np.asarray(sum(np.count_nonzero(voxels[rows], axis=0) for rows in blocks)) == 1


def blanked(voxels: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The images with zero in those voxels. The matrix that is given may be the user's, so it is not changed."""
    if not where.any() or not (voxels.any(0) & where).any():
        return voxels
    own = allocate(*voxels.shape, by_voxel=voxels.flags.f_contiguous)
    own[:] = voxels
    own[:, where] = 0
    return own


def read_mask(mask: Any, on_mesh: bool = False) -> Any:
    """All of a given mask that decides a result: its voxels, and their grid."""
    if is_surface(mask) or (on_mesh and is_image(mask)):
        return [replace(file, name="") for file in open_surface(mask, "the mask")]
    opened = open_mask(mask)
    return opened.inside, opened.grid
