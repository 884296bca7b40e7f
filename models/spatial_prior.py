"""The soft-thresholded Gaussian process prior on the weights, equations (4), (6) and (7)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import special, stats
from scipy.interpolate import PchipInterpolator
from torch import Tensor

from pyrogrove.models._fused import FusedProjection
from pyrogrove.models.basis import Basis
from pyrogrove.models.decomposition import build_basis
from pyrogrove.models.images import Images
from pyrogrove.models.kernels import KERNELS, Kernel
from pyrogrove.models.lattice import Lattice
from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.tables import HoldsArrays, interpolate, table_nodes
from pyrogrove.models.whitened import Sites

#: A learnt inclusion probability is logit-normal with this median and deviation.
INCLUSION_MEDIAN, INCLUSION_SPREAD = 0.5, 1.5
SITES = ("coefficients", "length_scale_z", "inclusion_z")
_TABLE_ROWS, _SCALE_NODES = 257, 9


def threshold_for(inclusion: Any, units: int) -> Any:
    """The threshold at which any of `units` fields uses a voxel with the probability `inclusion`."""
    with np.errstate(divide="ignore"):
        return -special.ndtri(-np.expm1(np.log1p(-inclusion) / units) / 2)


def inclusion_for(threshold: Any, units: int) -> Any:
    """The inverse of `threshold_for`."""
    with np.errstate(divide="ignore"):
        return -np.expm1(units * np.log1p(-2 * special.ndtr(-threshold)))


def _checked_threshold(
    inclusion: float | None, threshold: float | None, units: int, voxels: int
) -> float | None:
    if inclusion is not None and threshold is not None:
        raise ValueError("Give `prior_inclusion` or `threshold`, not both: each determines the other.")
    if inclusion is not None:
        if not 0 < inclusion <= 1:
            raise ValueError(f"prior_inclusion must lie above 0 and at most at 1; got {inclusion!r}.")
        threshold = float(threshold_for(inclusion, units))
    if threshold is None:
        return None
    if not threshold >= 0:
        raise ValueError(f"threshold must not be negative; got {threshold!r}.")
    if (expected := voxels * inclusion_for(threshold, units)) < min(1, voxels / 100):
        raise ValueError(
            f"A threshold of {threshold:.3g} deviations switches every weight off: the prior expects "
            f"{expected:.2g} of the {voxels} voxels to be used. Lower `threshold` or raise `prior_inclusion`, "
            "or leave both out to have them learnt."
        )
    return float(threshold)


@dataclass(frozen=True)
class SpatialPrior(HoldsArrays):
    """`units` sparse, piecewise smooth weight maps, each weight of unit variance under the prior.

    `threshold` (ṽ) is in deviations of the field. Left out, it follows from a learnt probability that any
    unit uses a voxel.
    """

    basis: Basis
    units: int = 1
    threshold: float | None = None

    @classmethod
    def on(
        cls,
        mask: np.ndarray | None = None,
        *,
        spacing: tuple[float, ...] | None = None,
        coordinates: np.ndarray | None = None,
        units: int = 1,
        kernel: str | Kernel = "matern",
        length_scale: float | None = None,
        prior_inclusion: float | None = None,
        threshold: float | None = None,
    ) -> "SpatialPrior":
        """The prior on a boolean mask's true voxels, `spacing` apart, or else on free `coordinates` (p, d).

        The length scale is learnt unless given, and so is the threshold unless it or `prior_inclusion` is.
        """
        if not isinstance(kernel, Kernel) and not (isinstance(kernel, str) and kernel in KERNELS):
            raise ValueError(f"kernel must be one of {list(KERNELS)} or a kernel object; got {kernel!r}.")
        if coordinates is None:
            if mask is None or not 1 <= np.ndim(mask) <= 3:
                raise ValueError(
                    "Give a boolean array of one to three axes as `mask`, or else `coordinates`."
                )
            lattice = Lattice.from_mask(np.asarray(mask, dtype=bool), spacing)
        else:
            lattice = Lattice.from_coordinates(np.asarray(coordinates, dtype=float))
        threshold = _checked_threshold(prior_inclusion, threshold, units, len(lattice.index))
        kernel = KERNELS[kernel] if isinstance(kernel, str) else kernel
        return cls(build_basis(kernel, lattice, length_scale), units, threshold)

    @property
    def sites(self) -> Sites:
        """The standard normal latents."""
        sites: Sites = {"coefficients": {"unit": self.units, "basis_function": self.basis.size}}
        if self.basis.learns_length_scale:
            sites["length_scale_z"] = {}
        if self.threshold is None:
            sites["inclusion_z"] = {}
        return sites

    @cached_property
    def threshold_table(self) -> np.ndarray:
        """Internal: rows of the threshold, and of one over the deviation of a standard normal thresholded there."""
        if self.threshold is None:
            logits = special.logit(INCLUSION_MEDIAN) + INCLUSION_SPREAD * table_nodes(_TABLE_ROWS)
            v = threshold_for(special.expit(logits), self.units)
        else:
            v = np.array([self.threshold], dtype=float)
        variance = 2 * ((1 + v**2) * stats.norm.sf(v) - v * stats.norm.pdf(v))
        return np.stack([v, variance**-0.5], axis=1)

    def hyperparameters(self, latent: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The length scale and inclusion probability, where they are learnt, from their latents."""
        learnt = {}
        if self.basis.learns_length_scale:
            scales = self.basis.length_scales
            learnt["length_scale"] = np.interp(latent["length_scale_z"], table_nodes(len(scales)), scales)
        if self.threshold is None:
            threshold = np.interp(latent["inclusion_z"], table_nodes(_TABLE_ROWS), self.threshold_table[:, 0])
            learnt["prior_inclusion"] = inclusion_for(threshold, self.units)
        return learnt

    def weights(self, latent: Latent) -> Tensor:
        """The weight maps, (chains, voxels, units)."""
        field = self.basis.field(latent["coefficients"], latent.get("length_scale_z"))
        rows = interpolate(self.tensor(self.threshold_table, field), latent.get("inclusion_z"))
        threshold, gain = rows.view(-1, 2, 1, 1).unbind(1)
        return (field - field.clamp(-threshold, threshold)) * gain

    def project(self, latent: Latent, images: Images) -> Tensor:
        """Each weight map's product with each centred image, (chains, units, rows)."""
        if images.device.type != "cpu":
            return self.project_densely(latent, images)
        return FusedProjection.apply(self.basis, self.threshold_table, images, *map(latent.get, SITES))

    def project_densely(self, latent: Latent, images: Images) -> Tensor:
        """Internal: `project` by one dense product, which is how a GPU does it best."""
        weights = self.weights(latent).mT
        values = images.values if images.rows is None else images.values.index_select(1, images.rows)
        flat = weights.reshape(-1, weights.shape[2])
        return (flat @ values - (flat @ images.centre).unsqueeze(1)).view(*weights.shape[:2], -1)

    def image_scale(self, images: Images) -> np.ndarray:
        """For each of the basis's length scales, the number that gives `project` about unit variance.

        On smooth images, long length scales give far larger products than short ones. With one number for all,
        a strong signal would be taken for a smooth one.
        """
        generator = torch.Generator().manual_seed(0)  # fixed quadrature points, not a source of chance
        # Fields hardly ever cross a high threshold, and the variance depends little on it.
        threshold = min(float(np.median(self.threshold_table[:, 0])), 1.5 if len(images.centre) > 50 else 0.0)
        typical = replace(self, units=8, threshold=threshold)
        some = images[torch.linspace(0, len(images) - 1, min(len(images), 256)).long()]
        coefficients = torch.randn(16, 8, self.basis.size, generator=generator, dtype=images.dtype)

        def log_deviation(z: float) -> float:
            latent = {name: coefficients.new_full((16,), z) for name in typical.sites}
            products = typical.project(latent | {"coefficients": coefficients}, some)
            return float(products.double().square().mean().log() / 2)

        if not self.basis.learns_length_scale:
            return np.exp([-log_deviation(0.0)])
        nodes, wanted = table_nodes(_SCALE_NODES), table_nodes(len(self.basis.length_scales))
        return np.exp(-PchipInterpolator(nodes, [log_deviation(z) for z in nodes])(wanted))

    def sample(self, name: str) -> Tensor:
        """Inside a Pyro model of your own: sample the sites, prefixed by `name`, and give (voxels, units)."""
        latent = {
            site: pyro.sample(
                f"{name}_{site}", dist.Normal(0.0, 1.0).expand(tuple(axes.values())).to_event()
            )[None]
            for site, axes in self.sites.items()
        }
        return self.weights(latent)[0]
