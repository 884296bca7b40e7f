"""How far each voxel is divided by its own standard deviation before the prior weighs it.

At a power of 0 a voxel that varies little has little influence, and at 1 all voxels have the same. The power is learnt
by empirical Bayes, from the marginal likelihood of a ridge regression.
"""

import numpy as np
from scipy import special

from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.ridge import Ridge

_POWERS = np.linspace(0, 1, 5)
#: This share of the median variance is added to each, or a voxel that is nearly constant would get a huge weight.
_FLOOR = 0.05


class Standardiser:
    """The scaling of training `images` at the nodes. Voxels with the same number in `groups` have the same units."""

    def __init__(self, images: Images, interpolation: Interpolation | None, groups: np.ndarray) -> None:
        self.images, variance = images, images.spread()[0] ** 2
        if interpolation is not None:  # a node holds a weighted sum of voxels, and counts as their mean
            variance = variance / interpolation.pooling.sum(1, dtype=float) ** 2
            groups = groups[interpolation.pooling.argmax(1)]
        self._unit, self._relative = np.ones((2, len(variance)))
        for group in np.unique(groups[variance > 0]):
            own = (groups == group) & (variance > 0)
            typical = np.median(variance[own])
            self._unit[own], self._relative[own] = np.sqrt(typical), np.sqrt(variance[own] / typical + _FLOOR)

    def gains(self, power: float) -> np.ndarray:
        """Return the factor on each node's weight. The median factor is about one."""
        return (np.median(self._unit) / self._unit * self._relative**-power).astype(np.float32)

    def learn_power(self, outcome: np.ndarray, covariates: np.ndarray) -> float:
        """Return the power's posterior mean under a uniform prior, given a numeric `outcome` (rows, outputs)."""
        evidence = [Ridge(self.images, self.gains(x), covariates).log_evidence(outcome) for x in _POWERS]
        return float(special.softmax(evidence) @ _POWERS)
