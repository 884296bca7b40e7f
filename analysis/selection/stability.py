"""What fits to subsamples agree on."""

from dataclasses import dataclass, field

import numpy as np

from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(Selection):
    """The result of `stability_selection`: the voxels that fits to most subsamples select.

    It has all the methods of a `Selection`.

    Attributes
    ----------
    mask : ndarray of bool, in the image's shape
        Whether each voxel is stable.
    probability : ndarray, in the image's shape
        The proportion of subsamples in which each voxel was selected.
    effect : ndarray, in the image's shape
        Each voxel's signed effect on the prediction, averaged over the fits.
    space : Space
        The geometry of the images.
    statement : str
        What the selection claims, in words.
    problems : tuple of Finding
        The warnings that the fits gave.
    regions : Selection
        The voxels that lie in some region of `find_regions` in most subsamples.
    """

    regions: Selection
    #: For each subsample, the flat indices of the voxels in its regions.
    _found: tuple[np.ndarray, ...] = field(repr=False)

    def of(self, regions: Regions) -> np.ndarray:
        """Measure the stability of regions that were found in the whole sample.

        Parameters
        ----------
        regions : Regions
            The result of `find_regions`, for images of the same shape.

        Returns
        -------
        ndarray of shape (n_regions,)
            For each region, the proportion of subsamples that have a region which overlaps it.
        """
        if regions.labels.shape != self.mask.shape:
            raise ValueError(f"The regions have the shape {regions.labels.shape}, not {self.mask.shape}.")
        numbers = np.arange(1, len(regions) + 1)
        return np.mean([np.isin(numbers, regions.labels.flat[places]) for places in self._found], axis=0)
