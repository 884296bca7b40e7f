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
from pyrogrove.models.spatial.fused import FusedProjection, Weights, can_fuse
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.kernels import KERNELS, Kernel
from pyrogrove.models.spatial.lattice import Lattice
from pyrogrove.models.spatial.products import Chains
from pyrogrove.models.spatial.spectral import SpectralBasis, spectral_basis
from pyrogrove.models.spatial.tables import interpolate, table_nodes
from pyrogrove.models.tensors import HoldsArrays
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.torch_defaults import torch_defaults

SITES = ("coefficients", "length_scale_z", "inclusion_z")
_SCALE_NODES = 9
_ABOVE_THRESHOLD = 2.0


def threshold_for(inclusion: Any, units: int) -> Any:
    """Return the threshold at which any of `units` fields uses a voxel with the probability `inclusion`."""
    with np.errstate(divide="ignore"):
        return -special.ndtri(-np.expm1(np.log1p(-inclusion) / units) / 2)


def inclusion_for(threshold: Any, units: int) -> Any:
    """Return the probability that any of `units` fields exceeds the `threshold` at a voxel."""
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
            f"A threshold of {threshold:.3g} standard deviations switches every weight off: the prior expects "
            f"{expected:.2g} of the {voxels} voxels to be used. Lower `threshold` or raise `prior_inclusion`, "
            "or set both to None to have them learnt."
        )
    return float(threshold)


@dataclass(frozen=True)
class SpatialPrior(HoldsArrays):
    """The soft-thresholded Gaussian process prior on sparse, piecewise smooth weight maps.

    Each weight has unit variance under the prior. Make one with `SpatialPrior.on`. The attributes after `threshold` are
    internal.

    Attributes
    ----------
    basis : Basis or SpectralBasis
        The operator from standard normal coefficients to a Gaussian field.
    units : int
        The number of weight maps.
    threshold : float or None
        The threshold ṽ, in standard deviations of the field. If it is None, it follows from a learnt probability that
        any unit uses a voxel.
    inclusion_median, inclusion_spread : float
        The median of that probability's logit-normal prior, and the standard deviation of its logit.
    inclusion_rows : int
        The number of rows in which the threshold is tabulated.
    interpolation : Interpolation or None
        What gives the voxels' weights, if the basis lies on a coarser grid.
    gains : ndarray or None
        A factor on the weight at each node.
    scaling_power : float
        The power of the voxels' standard deviations from which the `gains` were made.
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
        """Build the prior on the voxels of a mask, or on free points.

        Parameters
        ----------
        mask : ndarray of bool, default=None
            The voxels that get a weight, in an array of one to three axes.
        spacing : tuple of float, default=None
            The distance between voxels along each axis of the mask. With None it is 1.
        coordinates : ndarray of shape (p, d), default=None
            The positions of free points in one to three dimensions, in place of a mask.
        units : int, default=1
            The number of weight maps.
        kernel : str or Kernel, default="matern"
            "matern", "squared_exponential", "exponential", "modified_squared_exponential", or a kernel object.
        length_scale : float, default=None
            The kernel's length scale, in the units of `spacing` or `coordinates`. With None it is learnt.
        prior_inclusion : float, default=None
            The prior probability that any unit uses a voxel. It is learnt if this and `threshold` are both None.
        threshold : float, default=None
            The threshold in standard deviations of the field, in place of `prior_inclusion`.
        grid : {"voxels", "auto"}, default="voxels"
            With "auto", large images get their weights by interpolation from a grid that is as fine as the basis.
        spectra : sequence, default=None
            Internal: the eigenfunctions of a mesh, of whose vertices the mask picks some.
        curves : bool, default=False
            Whether only the mask's last axis is smooth, while the other axes number independent curves.
        fine : ndarray of int, default=empty
            Internal: the voxels that a coarse grid keeps as nodes.

        Returns
        -------
        SpatialPrior
            The prior.

        Examples
        --------
        >>> import numpy as np
        >>> from pyrogrove.models import SpatialPrior
        >>> list(SpatialPrior.on(np.ones((6, 6), bool), units=2, length_scale=3.0).sites)
        ['coefficients', 'inclusion_z']
        """
        if grid not in ("auto", "voxels"):
            raise ValueError(f"grid must be 'auto' or 'voxels'; got {grid!r}.")
        if not isinstance(kernel, Kernel) and not (isinstance(kernel, str) and kernel in KERNELS):
            raise ValueError(f"kernel must be one of {list(KERNELS)} or a kernel object; got {kernel!r}.")
        kernel = KERNELS[kernel] if isinstance(kernel, str) else kernel
        basis: Basis | SpectralBasis
        if spectra is not None and mask is not None:
            basis, interpolation = spectral_basis(kernel, spectra, mask, length_scale, grid == "auto", fine)
        else:
            lattice = Lattice.of(mask, spacing, coordinates, curves)
            basis, interpolation = build_basis(kernel, lattice, length_scale), None
            if grid == "auto":
                basis, interpolation = coarsen(basis, lattice, fine)
        prior = cls(basis, units, interpolation=interpolation)
        return replace(prior, threshold=_checked_threshold(prior_inclusion, threshold, units, prior.voxels))

    @property
    def sites(self) -> Sites:
        """The named axes of each latent site. All the sites are standard normal."""
        sites: Sites = {"coefficients": {"unit": self.units, "basis_function": self.basis.size}}
        if self.basis.learns_length_scale:
            sites["length_scale_z"] = {}
        if self.threshold is None:
            sites["inclusion_z"] = {}
        return sites

    @property
    def functions(self) -> int:
        """Internal: the number of coefficients of one unit."""
        return self.basis.size

    @property
    def parts(self) -> tuple["SpatialPrior", ...]:
        """Internal: the prior of each of a subject's images, as a `JointPrior` has them."""
        return (self,)

    @property
    def part_of_function(self) -> np.ndarray:
        """Internal: the connected part of each coefficient, from 0. Different parts reach no weight in common."""
        return self.basis.part_of_function

    @property
    def nodes(self) -> int:
        """Internal: the number of places at which a unit's field is computed."""
        return self.basis.nodes

    @property
    def voxels(self) -> int:
        """Internal: the number of weights of one unit."""
        return len(self.basis.index if self.interpolation is None else self.interpolation.corners)

    @cached_property
    def voxel_gains(self) -> np.ndarray:
        """Internal: the `gains` at the voxels."""
        if self.gains is None:
            return np.ones(self.voxels, np.float32)
        return self.gains if self.interpolation is None else self.interpolation.pooling.T @ self.gains

    @property
    def scale_rows(self) -> int:
        """Internal: the number of rows in a table over the length scale."""
        return len(self.basis.length_scales)

    def at_length_scale(self, table: Tensor, latent: Latent) -> Tensor:
        """Internal: return each chain's row of such a table."""
        return interpolate(table, latent.get("length_scale_z"), self.basis.reach)

    @property
    def fusable(self) -> bool:
        """Internal: whether the compiled kernel computes this prior's products. A subclass may define other weights."""
        return type(self) is SpatialPrior and type(self.basis) in (Basis, SpectralBasis)

    @cached_property
    def threshold_table(self) -> np.ndarray:
        """Internal: rows of a threshold and of the factor that gives the thresholded field unit variance."""
        if self.threshold is None:
            z = table_nodes(self.inclusion_rows, self.basis.reach)
            logits = special.logit(self.inclusion_median) + self.inclusion_spread * z
            v = threshold_for(special.expit(logits), self.units)
        else:
            v = np.array([self.threshold], dtype=float)
        variance = 2 * ((1 + v**2) * stats.norm.sf(v) - v * stats.norm.pdf(v))
        return np.stack([v, variance**-0.5], axis=1)

    def hyperparameters(self, latent: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Convert draws of the standard normal sites into the hyperparameters that they stand for.

        Parameters
        ----------
        latent : dict of ndarray
            Draws of the prior's sites, by name.

        Returns
        -------
        dict of ndarray
            The draws of "length_scale" and "prior_inclusion", for each of them that is learnt.
        """
        learnt = {}
        if self.basis.learns_length_scale:
            scales = self.basis.length_scales
            z = table_nodes(len(scales), self.basis.reach)
            learnt["length_scale"] = np.interp(latent["length_scale_z"], z, scales)
        if self.threshold is None:
            z = table_nodes(self.inclusion_rows, self.basis.reach)
            threshold = np.interp(latent["inclusion_z"], z, self.threshold_table[:, 0])
            learnt["prior_inclusion"] = inclusion_for(threshold, self.units)
        return learnt

    def weights(self, latent: Latent) -> Tensor:
        """Compute the weight maps.

        Parameters
        ----------
        latent : dict of Tensor
            The prior's sites by name, each with a leading axis of chains.

        Returns
        -------
        Tensor of shape (chains, voxels, units)
            The weight of each voxel in each unit.
        """
        at_nodes = self._thresholded(latent)
        return at_nodes if self.interpolation is None else self.interpolation(at_nodes)

    def _thresholded(self, latent: Latent) -> Tensor:
        smooth = self.basis.field(latent["coefficients"], latent.get("length_scale_z"))
        table = self.tensor(self.threshold_table, smooth)
        rows = interpolate(table, latent.get("inclusion_z"), self.basis.reach)
        threshold, gain = rows.view(-1, 2, 1, 1).unbind(1)
        weights = (smooth - smooth.clamp(-threshold, threshold)) * gain
        return weights if self.gains is None else weights * self.tensor(self.gains, weights).unsqueeze(-1)

    def pool(self, images: Images) -> Images:
        """Internal: return the images in the form that `project` multiplies fastest."""
        return images.pool(self.interpolation) if self.fusable else images

    def project(self, latent: Latent, images: Images) -> Tensor:
        """Multiply each weight map with each centred image.

        Parameters
        ----------
        latent : dict of Tensor
            The prior's sites by name, each with a leading axis of chains.
        images : Images
            The images.

        Returns
        -------
        Tensor of shape (chains, units, rows)
            The products.
        """
        images = self.pool(images)
        if not (self.fusable and can_fuse(latent, images)):
            return self.project_densely(latent, images)
        weights = Weights(self.basis, self.threshold_table, self.gains)
        return FusedProjection.apply(weights, images, *map(latent.get, SITES))

    def compiled_parts(
        self, chains: Chains, starts: dict[str, int], scale: np.ndarray
    ) -> list[tuple[Weights, Chains]]:
        """Internal: describe each part to the compiled products, given where each site starts and the `image_scale`."""
        places = chains.with_sites(self.functions, *(starts.get(name, -1) for name in SITES))
        return [(Weights(self.basis, self.threshold_table, self.gains, scale), places)]

    def images_by_part(self, images: Images) -> list[Images]:
        """Internal: return what each part's weights multiply."""
        return [self.pool(images)]

    def project_densely(self, latent: Latent, images: Images) -> Tensor:
        """Internal: compute `project` as one dense product, which is fastest on a GPU."""
        weights = (self._thresholded(latent) if images.pooled else self.weights(latent)).mT
        return (weights.reshape(-1, weights.shape[2]) @ images.in_use()).view(*weights.shape[:2], -1)

    @torch_defaults()
    def image_scale(self, images: Images) -> np.ndarray:
        """Find the factor that gives the products of `project` about unit variance under the prior.

        There is one factor for each length scale, because on smooth images long length scales give far larger products
        than short ones. With a single factor, a strong signal would be taken for a smooth one.

        Parameters
        ----------
        images : Images
            The training images.

        Returns
        -------
        ndarray of shape (length scales,)
            The factors, which `SVNN` takes as its `image_scale`.
        """
        generator = torch.Generator().manual_seed(0)  # fixed quadrature points, not a source of chance
        # Fields hardly ever cross a high threshold, and the variance depends little on it.
        threshold = min(float(np.median(self.threshold_table[:, 0])), 1.5 if len(images.centre) > 50 else 0.0)
        typical = replace(self, units=8, threshold=threshold)
        some = self.pool(images)[torch.linspace(0, len(images) - 1, min(len(images), 256)).long()]
        coefficients = torch.randn(16, 8, self.basis.size, generator=generator, dtype=images.dtype)

        def log_sd(z: float) -> float:
            latent = {name: coefficients.new_full((16,), z) for name in typical.sites}
            products = typical.project(latent | {"coefficients": coefficients}, some)
            return float(products.double().square().mean().log() / 2)

        if not self.basis.learns_length_scale:
            return np.exp([-log_sd(0.0)])
        nodes, wanted = (table_nodes(count, self.basis.reach) for count in (_SCALE_NODES, self.scale_rows))
        return np.exp(-PchipInterpolator(nodes, list(in_threads(log_sd, nodes)))(wanted))

    def towards(self, images: Images, scores: Tensor) -> Tensor:
        """Internal: return coefficients whose fields follow the images' covariance with `scores` (rows, units).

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
        coefficients = 0.2 * noise
        for part in parts:
            _, direction = torch.autograd.functional.vjp(field, noise, part[None])
            coefficients += (peak * direction / field(direction).abs().amax(1).unsqueeze(-1)).nan_to_num()
        return coefficients[0]

    def sample(self, name: str) -> Tensor:
        """Sample the weight maps inside a Pyro model of your own.

        Parameters
        ----------
        name : str
            The prefix of the latent sites' names, such as "map" for "map_coefficients".

        Returns
        -------
        Tensor of shape (voxels, units)
            The weight maps.
        """
        zero, latent = torch.zeros(()), {}
        starts = {"coefficients": lambda: typical_draw((self.units, self.basis.size)).to(zero)}
        for site, axes in self.sites.items():
            latent[site] = sample_site(f"{name}_{site}", tuple(axes.values()), zero, starts.get(site))[None]
        return self.weights(latent)[0]
