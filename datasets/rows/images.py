"""Summary statistics of each image, by which an outlying image is found."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from pyrogrove.datasets.rows.duplicates import fingerprints, first_occurrence
from pyrogrove.datasets.rows.outliers import far_larger

_BLOCK = 2**18  # values that are read at a time
_OTHER_SCALE, _FAR = 5, 3  # factors of size, and of distance from the mean image
_UNLIKE = 1.5  # times the greatest distance from the mean image, or the greatest lesion
_EXCESS = 0.5, 2.0  # the least and most uncertainty that an unusual image adds, in standard deviations
_GROSSLY = 3  # times the limit of distance, beyond which a new image is on another scale
_HIGH_MARK = 50  # lesions are marked by 1, or else by a value above this, such as 100 or 255
_ROUNDING = 1e-7  # the relative error of single precision
MIN_NONZERO_VOXELS = 8  # images with fewer can be equal by chance, or be small by chance


class Measures(NamedTuple):
    """Summary statistics of images, with one value for each image."""

    size: np.ndarray  # the root mean square of its non-zero voxels
    nonzero: np.ndarray  # the number of those voxels
    distance: np.ndarray  # the root mean square of its difference from the mean image
    peak: np.ndarray  # its greatest value
    total: np.ndarray  # the sum of its values
    fingerprint: np.ndarray  # a hash of its values

    @classmethod
    def of(cls, voxels: np.ndarray, centre: np.ndarray) -> "Measures":
        """Measure finite float32 voxels (images, p), which are read once, in the order of their memory."""
        rows, columns = voxels.shape
        squares, nonzero, apart, peak, total = np.zeros((5, rows))
        fingerprint, whole = np.zeros(rows, np.uint64), slice(0, None)
        if voxels.flags.f_contiguous:
            tiles = [(whole, span) for span in gen_batches(columns, max(1, _BLOCK // rows))]
        else:
            tiles = [(span, whole) for span in gen_batches(rows, max(1, _BLOCK // columns))]
        for some, span in tiles:
            fingerprint[some] += fingerprints(voxels[some, span], span.start)
            block = voxels[some, span].astype(float)
            nonzero[some] += np.count_nonzero(block, axis=1)
            squares[some] += np.einsum("ij,ij->i", block, block)
            peak[some] = np.maximum(peak[some], block.max(1))
            total[some] += block.sum(1)
            block -= centre[span]
            apart[some] += np.einsum("ij,ij->i", block, block)
        size = np.sqrt(squares / np.maximum(nonzero, 1))
        return cls(size, nonzero, np.sqrt(apart / columns), peak, total, fingerprint)

    def on_another_scale(self, sparse: bool) -> np.ndarray:
        """Mark the images that are far brighter or fainter than the rest.

        Resampling makes a small lesion faint, so among lesion maps only the larger half can be too faint.
        """
        odd, filled = np.zeros(len(self.size), bool), self.nonzero > 0
        odd[filled] = far_larger(self.size[filled], _OTHER_SCALE)
        fewest = max(MIN_NONZERO_VOXELS, np.median(self.nonzero) if sparse else 0)
        judged = ~odd & (self.nonzero >= fewest)
        odd[judged] = far_larger(1 / self.size[judged], _OTHER_SCALE)
        return odd

    def marked_by_one(self, unit: float) -> np.ndarray:
        """Mark the maps of 0 and 1, resampled or not. `unit` is what the values were divided by.

        A sliver of a lesion coded as 255 may be as faint, but it has few voxels.
        """
        peak = self.peak * unit
        return np.isclose(peak, 1) | ((peak < 1) & (self.nonzero >= MIN_NONZERO_VOXELS))

    def with_another_mark(self, unit: float) -> np.ndarray:
        """If some lesions are coded as 1 and others as a value such as 255, mark the maps of the rarer kind."""
        ones, top = self.marked_by_one(unit), self.peak.max()
        if top * unit < _HIGH_MARK or not ones.any() or np.isclose(self.peak, top).sum() < 2:
            return np.zeros(len(ones), bool)
        high = ~ones & (self.peak * unit > 1)
        return ones if ones.sum() <= high.sum() else high

    def far_from_the_mean(self) -> np.ndarray:
        far, apart = np.zeros(len(self.size), bool), self.distance > 0
        far[apart] = far_larger(self.distance[apart], _FAR)
        return far & (far.mean() <= 0.1)  # more are a group, such as patients beside controls

    def inverted(self, voxels: int) -> np.ndarray:
        """Mark the lesion maps that fill nearly all the `voxels`, and three times as many as any other map."""
        full = self.nonzero > 0.8 * voxels
        return full & (self.nonzero > _FAR * self.nonzero[~full].max(initial=0)) & (full.mean() <= 0.1)

    def copies(self) -> np.ndarray:
        """For each image, return the first that it duplicates, or itself. Images imputed as the mean do not count."""
        telling = (self.nonzero >= MIN_NONZERO_VOXELS) & (self.distance > _ROUNDING * self.size)
        return np.where(telling, first_occurrence(self.fingerprint), np.arange(len(self.size)))


@dataclass(frozen=True)
class ImageRange:
    """The sizes, and the distance from the mean image, within which a new image is on the training images' scale.

    For lesion maps it also holds the mean and the greatest sum, and the value that codes a lesion, its `mark`.
    """

    smallest: float
    largest: float
    farthest: float
    mean_sum: float = np.inf
    greatest_sum: float = np.inf
    mark: float = 1.0

    @classmethod
    def of(cls, measures: Measures, ordinary: np.ndarray, sparse: bool, unit: float) -> "ImageRange":
        """Learn the range from the `ordinary` images, whose values were divided by `unit`.

        A lesion may be of any extent, so its scale is judged by its values alone.
        """
        size, distance = measures.size[ordinary], measures.distance[ordinary]
        may_be_faint = sparse or measures.nonzero[ordinary].min() < MIN_NONZERO_VOXELS
        smallest = 0 if may_be_faint else size.min() / _OTHER_SCALE
        farthest = np.inf if sparse else _FAR * distance.max()
        sums = measures.total[ordinary] if sparse else np.array([np.inf])
        limits = smallest, _OTHER_SCALE * size.max(), farthest, sums.mean(), _UNLIKE * sums.max()
        # With all their digits, these would identify the images that they come from.
        rounded = [float(f"{limit:.2g}") for limit in limits]
        mark = float(f"{measures.peak[ordinary].max() * unit:.3g}")
        return replace(cls(*rounded), mark=mark if sparse and mark >= _HIGH_MARK else 1.0)

    def excess(self, measures: Measures) -> np.ndarray:
        """Return the uncertainty that each image adds, in standard deviations of the outcome; 0 if it is ordinary."""
        by_distance = measures.distance * _FAR / _UNLIKE / self.farthest
        ratio = np.maximum(by_distance, measures.total / self.greatest_sum)
        unlike = (measures.size < self.smallest) | (measures.size > self.largest) | (ratio > 1)
        return unlike * (_UNLIKE * ratio - 1).clip(*_EXCESS)

    def unseen_excess(self, unseen: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the `excess` of lesions that lie mostly, or by more than an average lesion, in `unseen` voxels."""
        mostly_unseen = unseen > np.minimum(sums / 2, self.mean_sum)
        return mostly_unseen * np.sqrt(unseen.clip(0) / self.mean_sum).clip(*_EXCESS)

    def on_another_scale(self, measures: Measures, unit: float) -> np.ndarray:
        """Mark the new images that are clearly on another scale. An empty image and the mean image never are."""
        size, distance, filled = measures.size, measures.distance, measures.nonzero > 0
        faint = (size < self.smallest) & (distance > size / 100)
        if np.isinf(self.farthest) and self.largest * unit >= _OTHER_SCALE * _HIGH_MARK:
            faint = measures.marked_by_one(unit) | (measures.peak.max() * unit <= 1)
        return filled & (faint | (size > self.largest) | (distance > _GROSSLY * self.farthest))
