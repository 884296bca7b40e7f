"""What fits to subsamples agree on."""

from dataclasses import dataclass, field

import numpy as np

from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(Selection):
    """The voxels that are selected in most subsamples, and the same of regions.

    Attributes
    ----------
    regions
        A `Selection` of the voxels that lie in some region of `find_regions` in most subsamples.
    """

    regions: Selection
    #: For each subsample, the flat places of its regions' voxels.
    _found: tuple[np.ndarray, ...] = field(repr=False)

    def of(self, regions: Regions) -> np.ndarray:
        """For each of `regions`, the share of subsamples with a region that overlaps it."""
        if regions.labels.shape != self.mask.shape:
            raise ValueError(
                f"The regions have the shape {regions.labels.shape}, and these maps {self.mask.shape}."
            )
        numbers = np.arange(1, len(regions) + 1)
        return np.mean([np.isin(numbers, regions.labels.flat[places]) for places in self._found], axis=0)
