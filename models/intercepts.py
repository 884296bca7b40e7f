"""Random intercepts: one for each level of each grouping, such as a site, a family or a subject."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.tensors import HoldsArrays

MEDIAN = 0.35  # the prior median of a grouping's standard deviation, as a share of the outcome's spread


@dataclass(frozen=True)
class Intercepts(HoldsArrays):
    """Normal intercepts, whose standard deviation in each grouping is log-normal about `median`.

    A grouping of so many `levels` has one slot more, for a level that no training row had. A model's table of inputs
    ends with one column for each grouping, which holds each row's position among those slots.
    """

    levels: tuple[int, ...]
    median: float = MEDIAN

    def __post_init__(self) -> None:
        if not self.levels or min(self.levels) < 0 or not self.median > 0:
            raise ValueError(f"Random intercepts need levels, and a positive median; got {self}.")

    @property
    def slots(self) -> int:
        return sum(self.levels) + len(self.levels)

    @cached_property
    def owners(self) -> np.ndarray:
        """The grouping of each slot."""
        return np.repeat(np.arange(len(self.levels)), np.add(self.levels, 1))

    @cached_property
    def starts(self) -> np.ndarray:
        """Each grouping's first slot."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @property
    def new(self) -> np.ndarray:
        """Each grouping's slot for a new level."""
        return self.starts + self.levels

    def sites(self, outputs: int) -> Sites:
        return {
            "group_scale_z": {"grouping": len(self.levels)},
            "group_z": {"output": outputs, "slot": self.slots},
        }

    def places(self, x: np.ndarray) -> np.ndarray:
        """Return each row's slots, (groupings, rows)."""
        codes = x[:, -len(self.levels) :].astype(np.int64)
        if codes.size and not ((codes >= 0) & (codes <= self.levels)).all():
            raise ValueError(f"The last columns must hold positions among {self.levels} levels.")
        return np.ascontiguousarray((codes + self.starts).T)

    def rows_slots(self, x: Tensor) -> Tensor:
        """Return `places` on a tensor's device, (rows, groupings)."""
        return x[:, -len(self.levels) :].long() + self.tensor(self.starts, x)

    def values(self, latent: Latent) -> Tensor:
        """Return the intercepts, (..., outputs, slots)."""
        z = latent["group_z"]
        sds = self.median * latent["group_scale_z"].exp()
        return z * sds[..., self.tensor(self.owners, z)].unsqueeze(-2)

    def added(self, latent: Latent, x: Tensor) -> Tensor:
        """Return what they add to each row, (..., outputs, rows)."""
        return self.values(latent)[..., self.rows_slots(x)].sum(-1)

    def new_level_quantiles(self, draws: int, outputs: int) -> np.ndarray:
        """Return standard normal values for the new levels, (draws, outputs, groupings), in opposite pairs.

        No data bear on those slots, so evenly spaced quantiles replace their draws, and add no sampling error.
        """
        pairs = (draws + 1) // 2
        half = special.ndtri((np.arange(pairs) + 0.5) / (2 * pairs))
        rng, shape = np.random.default_rng(0), (pairs, outputs, len(self.levels))
        mixed = rng.permuted(np.broadcast_to(half[:, None, None], shape), axis=0) * rng.choice([-1, 1], shape)
        return np.stack([mixed, -mixed], axis=1).reshape(2 * pairs, *shape[1:])[:draws]
