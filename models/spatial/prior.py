"""The soft-thresholded Gaussian process prior on the weights, equations (4), (6) and (7)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from scipy.interpolate import PchipInterpolator
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites, sample_site, typical_draw
from pyrogrove.models.spatial.basis import Basis
from pyrogrove.models.spatial.coarsening import NO_VOXELS, Interpolation, coarsen
from pyrogrove.models.spatial.decomposition import build_basis
from pyrogrove.models.spatial.fused import FusedProjection, Pullback, can_fuse, project
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.kernels import KERNELS, Kernel
from pyrogrove.models.spatial.lattice import Lattice
from pyrogrove.models.spatial.spectral import SpectralBasis, spectral_basis
from pyrogrove.models.spatial.tables import interpolate, table_nodes
from pyrogrove.models.tensors import HoldsArrays
from pyrogrove.utils.torch_defaults import torch_defaults

SITES = ("coefficients", "length_scale_z", "inclusion_z")
_SCALE_NODES = 9
_ABOVE_THRESHOLD = 2.0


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
    unit uses a voxel. That is logit-normal, with `inclusion_median` and the deviation `inclusion_spread`, and
    tabulated in `inclusion_rows` rows; these three are internal. So is `interpolation`, which gives the voxels'
    weights where the basis lies on a coarser grid, and so are `gains`, which multiply the weight at each node, and
    the `scaling_power` of the voxels' standard deviations from which those were made.
    """

    basis: Basis | SpectralBasis
    units: int = 1
    threshold: float | None = None
    inclusion_median: float = field(default=0.5, kw_only=True, repr=False)
    inclusion_spread: float = field(default=1.5, kw_only=True, repr=False)
    inclusion_rows: int = field(default=257, kw_only=True, repr=False)
    interpolation: Interpolation | None = field(default=None, kw_only=True, repr=False)
    gains: np.ndarray | None = field(default=None, kw_only=True, repr=False)
    scaling_power: float = field(default=0.0, kw_only=True, repr=False)

    #: Internal: the sites that `fused` takes, in order.
    fused_sites = SITES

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
        grid: str = "voxels",
        spectra: Sequence[Any] | None = None,
        curves: bool = False,
        fine: np.ndarray = NO_VOXELS,
    ) -> "SpatialPrior":
        """The prior on a boolean mask's true voxels, `spacing` apart, or else on free `coordinates` (p, d).

        The length scale is learnt unless given, and so is the threshold unless it or `prior_inclusion` is.
        With `grid="auto"`, large images get their weights by interpolation from a grid as fine as the basis.
        With `curves`, only the mask's last axis is smooth, and the others number independent curves.
        `spectra` is internal: the eigenfunctions of a mesh, of whose vertices the mask then picks some. So are the
        `fine` voxels, which a coarse grid keeps as nodes.
        """
        if grid not in ("auto", "voxels"):
            raise ValueError(f"grid must be 'auto' or 'voxels'; got {grid!r}.")
        if not isinstance(kernel, Kernel) and not (isinstance(kernel, str) and kernel in KERNELS):
            raise ValueError(f"kernel must be one of {list(KERNELS)} or a kernel object; got {kernel!r}.")
        kernel = KERNELS[kernel] if isinstance(kernel, str) else kernel
        if spectra is not None and mask is not None:
            threshold = _checked_threshold(prior_inclusion, threshold, units, int(mask.sum()))
            on_mesh, interpolation = spectral_basis(kernel, spectra, mask, length_scale, grid == "auto", fine)
            return cls(on_mesh, units, threshold, interpolation=interpolation)
        if coordinates is None:
            if mask is None or not 1 <= np.ndim(mask) <= 3:
                raise ValueError(
                    "Give a boolean array of one to three axes as `mask`, or else `coordinates`."
                )
            mask = np.asarray(mask, dtype=bool)
            lattice = Lattice.from_curves(mask) if curves else Lattice.from_mask(mask, spacing)
        else:
            lattice = Lattice.from_coordinates(np.asarray(coordinates, dtype=float))
        threshold = _checked_threshold(prior_inclusion, threshold, units, len(lattice.index))
        basis = build_basis(kernel, lattice, length_scale)
        if grid == "voxels":
            return cls(basis, units, threshold)
        basis, interpolation = coarsen(basis, lattice, fine)
        return cls(basis, units, threshold, interpolation=interpolation)

    @property
    def sites(self) -> Sites:
        """The standard normal latents."""
        sites: Sites = {"coefficients": {"unit": self.units, "basis_function": self.basis.size}}
        if self.basis.learns_length_scale:
            sites["length_scale_z"] = {}
        if self.threshold is None:
            sites["inclusion_z"] = {}
        return sites

    @property
    def functions(self) -> int:
        """Internal: the coefficients of one unit."""
        return self.basis.size

    @cached_property
    def part_of_function(self) -> np.ndarray:
        """Internal: a number from 0 for each of those. Coefficients of different numbers reach no weight in common."""
        if isinstance(self.basis, SpectralBasis):
            return np.concatenate([np.full(x.shape[1], at) for at, x in enumerate(self.basis.blocks)])
        return np.zeros(self.functions, int)

    @property
    def nodes(self) -> int:
        """Internal: where a unit's field is worked out."""
        return self.basis.nodes

    @property
    def voxels(self) -> int:
        """Internal: the weights of one unit."""
        return len(self.basis.index if self.interpolation is None else self.interpolation.corners)

    @cached_property
    def voxel_gains(self) -> np.ndarray:
        """Internal: the `gains` at the voxels."""
        if self.gains is None:
            return np.ones(self.voxels, np.float32)
        return self.gains if self.interpolation is None else self.interpolation.pooling.T @ self.gains

    @property
    def scale_rows(self) -> int:
        """Internal: the rows of a table over the length scale."""
        return len(self.basis.length_scales)

    def at_length_scale(self, table: Tensor, latent: Latent) -> Tensor:
        """Internal: each chain's row of such a table."""
        return self.basis.at_length_scale(table, latent.get("length_scale_z"))

    def _nodes(self, count: int) -> np.ndarray:
        return table_nodes(count, self.basis.reach)

    @property
    def fusable(self) -> bool:
        """Internal: whether the compiled products are this prior's. A subclass may state other weights."""
        return type(self) is SpatialPrior and type(self.basis) in (Basis, SpectralBasis)

    @cached_property
    def threshold_table(self) -> np.ndarray:
        """Internal: rows of the threshold, and of one over the deviation of a standard normal thresholded there."""
        if self.threshold is None:
            logits = special.logit(self.inclusion_median) + self.inclusion_spread * self._nodes(
                self.inclusion_rows
            )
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
            learnt["length_scale"] = np.interp(latent["length_scale_z"], self._nodes(len(scales)), scales)
        if self.threshold is None:
            threshold = np.interp(
                latent["inclusion_z"], self._nodes(self.inclusion_rows), self.threshold_table[:, 0]
            )
            learnt["prior_inclusion"] = inclusion_for(threshold, self.units)
        return learnt

    def weights(self, latent: Latent) -> Tensor:
        """The weight maps, (chains, voxels, units)."""
        at_nodes = self._thresholded(latent)
        return at_nodes if self.interpolation is None else self.interpolation(at_nodes)

    def _thresholded(self, latent: Latent) -> Tensor:
        smooth = self.basis.field(latent["coefficients"], latent.get("length_scale_z"))
        rows = interpolate(
            self.tensor(self.threshold_table, smooth), latent.get("inclusion_z"), self.basis.reach
        )
        threshold, gain = rows.view(-1, 2, 1, 1).unbind(1)
        weights = (smooth - smooth.clamp(-threshold, threshold)) * gain
        return weights if self.gains is None else weights * self.tensor(self.gains, weights).unsqueeze(-1)

    def pool(self, images: Images) -> Images:
        """Internal: the images as `project` multiplies them fastest."""
        direct = self.interpolation is None or not self.fusable or images.device.type != "cpu"
        return images if direct else images.pool(self.interpolation)  # type: ignore[arg-type]

    def project(self, latent: Latent, images: Images) -> Tensor:
        """Each weight map's product with each centred image, (chains, units, rows)."""
        images = self.pool(images)
        if not (self.fusable and can_fuse(latent, images)):
            return self.project_densely(latent, images)
        return FusedProjection.apply(
            self.basis, self.threshold_table, self.gains, images, *map(latent.get, SITES)
        )

    def fused(self, latents: Sequence[Any], images: Images) -> tuple[np.ndarray, Pullback]:
        """Internal: `project` on arrays, with the function from a gradient in it to those in the `fused_sites`."""
        return project(latents, self.basis, self.threshold_table, self.gains, self.pool(images))

    def project_densely(self, latent: Latent, images: Images) -> Tensor:
        """Internal: `project` by one dense product, which is how a GPU does it best."""
        weights = (self._thresholded(latent) if images.pooled else self.weights(latent)).mT
        return (weights.reshape(-1, weights.shape[2]) @ images.in_use()).view(*weights.shape[:2], -1)

    @torch_defaults()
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
        nodes, wanted = self._nodes(_SCALE_NODES), self._nodes(len(self.basis.length_scales))
        return np.exp(-PchipInterpolator(nodes, [log_deviation(z) for z in nodes])(wanted))

    def towards(self, images: Images, scores: Tensor) -> Tensor:
        """Internal: coefficients whose fields follow the images' covariance with `scores` (rows, units).

        Each field peaks well above the threshold, and has some noise of its own so that no two are alike. It also
        peaks where the grid has been refined, since a chain could search long for so small a place.
        """
        images, scores = self.pool(images), scores - scores.mean(0)
        covariance = (images.values if images.rows is None else images.in_use()) @ scores
        if self.interpolation is not None and not images.pooled:
            covariance = torch.from_numpy(self.interpolation.pooling @ covariance.cpu().numpy()).to(scores)
        if self.gains is not None:
            covariance = covariance * self.tensor(self.gains, covariance).unsqueeze(1)
        noise = typical_draw((1, self.units, self.basis.size)).to(scores)
        middle = scores.new_zeros(1) if self.basis.learns_length_scale else None
        field = partial(self.basis.field, length_scale_z=middle)
        peak, parts = float(np.median(self.threshold_table[:, 0])) + _ABOVE_THRESHOLD, [covariance]
        if (grid := self.interpolation) is not None and len(grid.fine):
            fine = np.isin(np.arange(len(covariance)), grid.corners[grid.fine, 0])
            parts.append(covariance * torch.tensor(fine).to(covariance).unsqueeze(1))
        pulls = (torch.autograd.functional.vjp(field, noise, part[None])[1] for part in parts)
        return sum(
            ((peak * x / field(x).abs().amax(1).unsqueeze(-1)).nan_to_num() for x in pulls), 0.2 * noise
        )[0]

    def sample(self, name: str) -> Tensor:
        """Inside a Pyro model of your own: sample the sites, prefixed by `name`, and give (voxels, units)."""
        zero, latent = torch.zeros(()), {}
        starts = {"coefficients": lambda: typical_draw((self.units, self.basis.size)).to(zero)}
        for site, axes in self.sites.items():
            latent[site] = sample_site(f"{name}_{site}", tuple(axes.values()), zero, starts.get(site))[None]
        return self.weights(latent)[0]
