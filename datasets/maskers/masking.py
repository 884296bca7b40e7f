"""The automatic mask: the voxels that the training images inform."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.base import Masker
from pyrogrove.datasets.maskers.sources import Source, in_blocks
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import allocate

_ROUNDING = 2e-7  # averaging a constant can move its last bit


class Tally:
    """Running summaries of each voxel over the images, and each image's sum, count of finite voxels and blankness."""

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
        """Whether each image has less than half the finite voxels of a usual one."""
        return 2 * np.array(self.present) < np.median(self.present)

    @property
    def means(self) -> np.ndarray:
        """Each voxel's mean, or zero where the mean would give away one image's value."""
        means = self.total / np.maximum(self.images - self.missing, 1)
        return np.where(self.nonzero > 1, means, 0).astype(np.float32)

    @property
    def varying(self) -> np.ndarray:
        return self.high - self.low > _ROUNDING * np.abs(self.high)

    def is_sparse(self, share: float) -> bool:
        """Return whether the images are like lesion maps: never negative, and binary or under `share` non-zero."""
        varying = self.varying
        if not varying.any() or self.low.min() < 0:
            return False
        binary = np.allclose(self.total[varying], self.nonzero[varying] * float(self.high.max()), atol=0)
        return bool(binary or self.nonzero[varying].mean() / self.images < share)


def survey(source: Source) -> tuple[Tally, Iterator[np.ndarray]]:
    """Return the tally of training images that come with no mask, and their blocks again."""
    tally = Tally(source.grid.size)
    blocks = source.scan(tally.add)
    source.check_cover(tally.varying, "the voxels that vary among the images")
    return tally, blocks


def fewest_lesioned(images: int) -> int:
    """Return in how many lesion maps a voxel must be non-zero: 2 of 30, 3 of 100, 10 of 900."""
    return max(2, round(math.sqrt(images) / 3))


def automatic_mask(
    tally: Tally, masker: Masker, names: list[str], *, fills_gaps: bool
) -> tuple[np.ndarray, list[Finding]]:
    """Return the flat mask of informative voxels, and a note on each kind of voxel that it leaves out.

    If the reader `fills_gaps`, a voxel may be missing in some of the images.
    """
    reasons = masker.excluded()
    if fills_gaps:
        reasons[messages.absent_nodes] = tally.missing == tally.images
    else:
        reasons[messages.missing_voxels] = tally.missing > 0
    if masker.has_background or not tally.varying.any():
        reasons[messages.constant_voxels] = ~tally.varying
    if masker.has_background:  # a voxel that one image alone has would show in the mask
        fewest = fewest_lesioned(tally.images) if tally.is_sparse(masker.sparse_share) else 2
        reasons[partial(messages.rare_voxels, fewest=fewest, images=tally.images)] = tally.nonzero < fewest
    keep, notes = np.ones(len(tally.total), bool), []
    for note, found in reasons.items():
        if count := int((keep & found).sum()):
            notes.append(note(count))
        keep &= ~found
    if not keep.any() and tally.mostly_missing.any():
        raise ValueError(
            f"No voxel is left to fit: most or all are NaN or infinite in {names[np.argmin(tally.present)]}. "
            "Replace that image, or leave it out."
        )
    if not keep.any():
        raise ValueError(
            f"No voxel is left to fit, with {tally.images} sample(s). {' '.join(notes)} Check the images, or "
            "give a `mask` (and `impute=True` for missing values)."
        )
    return keep, notes


def lone_voxels(voxels: np.ndarray) -> np.ndarray:
    """Return which columns of the matrix (images, voxels) are non-zero in exactly one image."""
    return np.asarray(sum(np.count_nonzero(voxels[rows], axis=0) for rows in in_blocks(*voxels.shape))) == 1


def blanked(voxels: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Return the images with zero in those voxels. The given matrix may be the user's, so it is not changed."""
    if not where.any() or not (voxels.any(0) & where).any():
        return voxels
    own = allocate(*voxels.shape, by_voxel=voxels.flags.f_contiguous)
    own[:] = voxels
    own[:, where] = 0
    return own
