"""MacKay's (1992) evidence method for a `Network`: the posterior mode, with a Laplace posterior around it.

Levenberg–Marquardt steps lower equation (7) of Chakraborty, Kamat and Chakraborty,

    E = β/2 Σ (ŷ - y)² + Σ α/2 θ²,

or its analogue for classes. Between steps the precisions move towards the largest marginal likelihood:
α = γ / Σ θ² in each group of weights and β = (n - γ) / Σ (ŷ - y)², where γ counts the weights that the data
determine. The curvature is Gauss–Newton's, so draws belong to the network linearised at the mode. Any other
family has its sites moved towards their mode, with the predictor's uncertainty averaged over, as in an EM step.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import linalg

from pyrogrove.models.likelihoods import Gaussian, Latent
from pyrogrove.models.likelihoods.regression import Mode, as_latent, misfit_terms, most_probable, sites_about
from pyrogrove.models.network import Network
from pyrogrove.models.sites import site_sizes

_UPDATE_EVERY = 3  # steps between updates of the precisions
# Precisions that are updated before the units have found any structure shrink the network to a linear one.
_LOOSE_START, _FIRST_UPDATE = 3.0, 15
_TOLERANCE = 0.05  # the fall of E, in nats, over such a round at which the search has settled
_PRIOR_WEIGHT = 0.01  # pseudo-observations at the starting precisions, which keep the updates finite
_MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Laplace:
    """A Gaussian posterior of a network's weights.

    Attributes
    ----------
    mode
        (size,): the most probable weights.
    deviations
        (draws, size): draws less the mode.
    scales, noise
        The prior deviation of each group of weights, and the noise deviation (1 for classes).
    determined
        γ, the effective number of weights.
    log_evidence
        log p(y | width), counting the modes that differ only by the order and signs of the units.
    settled
        Whether the search stopped by itself, before its last allowed step.
    by_group
        Each group's share of γ.
    sites
        (2 draws, size): the sites of a family that is not Gaussian, end to end.
    """

    mode: np.ndarray
    deviations: np.ndarray
    scales: np.ndarray
    noise: float
    determined: float
    log_evidence: float
    settled: bool
    by_group: np.ndarray
    sites: np.ndarray


class _Curvature:
    """H = c I + AᵀA for a Jacobian A, through the Gram matrix of its shorter side."""

    def __init__(self, jacobian: np.ndarray) -> None:
        self.a, self.wide = jacobian, jacobian.shape[0] < jacobian.shape[1]
        self.gram = jacobian @ jacobian.T if self.wide else jacobian.T @ jacobian

    def _factor(self, ridge: float) -> np.ndarray:
        matrix = self.gram.copy()
        matrix.flat[:: len(matrix) + 1] += max(ridge, 1e-13 * self.gram.trace())
        return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, vectors: np.ndarray, ridge: float = 1.0) -> np.ndarray:
        """H⁻¹ times `vectors`, at c = `ridge`."""
        factor = (self._factor(ridge), True)
        if not self.wide:
            return linalg.cho_solve(factor, vectors, check_finite=False)
        return (vectors - self.a.T @ linalg.cho_solve(factor, self.a @ vectors, check_finite=False)) / ridge

    def determined(self) -> tuple[np.ndarray, float]:
        """Each weight's share of γ, 1 - diag H⁻¹, and log det H, at c = 1."""
        factor = self._factor(1.0)
        inverse = linalg.lapack.dtrtri(factor, lower=True)[0]
        shares = ((inverse @ self.a) ** 2).sum(0) if self.wide else 1 - (inverse**2).sum(0)
        return shares.clip(0, 1), 2 * float(np.log(factor.diagonal()).sum())

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """(draws, size) from N(0, H⁻¹), at c = 1."""
        z = rng.standard_normal((self.a.shape[1], draws))
        if self.wide:  # z + Aᵀz' has the covariance H
            return self.solve(z + self.a.T @ rng.standard_normal((len(self.a), draws))).T
        return linalg.solve_triangular(self._factor(1.0), z, lower=True, trans="T").T


def fit_evidence(
    network: Network,
    x: np.ndarray,
    y: np.ndarray,
    *,
    draws: int,
    seed: int | np.random.SeedSequence | np.random.Generator,
    steps: int = 300,
    offset: np.ndarray | float = 0.0,
    scale: float | None = None,
    widest: float = math.inf,
) -> Laplace:
    """Fit `network` to inputs and an outcome of about unit size.

    `offset`, (rows, outputs), is added to the network's output. A `scale` fixes the prior deviation of every
    weight instead of learning it; a large one gives a plain least-squares network. A learnt deviation is at most
    `widest` times its median.
    """
    _check_memory(network, len(x))
    rng, groups, likelihood = np.random.default_rng(seed), network.groups, network.likelihood
    gaussian, observed = (
        likelihood if isinstance(likelihood, Gaussian) else None,
        torch.tensor(y, dtype=torch.float64),
    )
    scales = (
        min(_LOOSE_START, widest) * network.base_scales
        if scale is None
        else np.full(len(network.base_scales), scale)
    )
    start_noise = noise = 0.5 * max(float(np.std(y - np.ravel(offset))), 1e-6) if gaussian else 1.0
    layered = replace(network, scales="layer")
    weights = 0.5 * layered.base_scales[layered.groups] * rng.standard_normal(network.size)

    own = np.zeros(0 if gaussian else sum(site_sizes(likelihood.site_axes)))

    def sites() -> Latent:
        return gaussian.sites_for(observed.new_tensor(noise)) if gaussian else as_latent(likelihood, own)

    def plausible(hessian: _Curvature) -> np.ndarray:
        """(2, rows): each row's predictor, one posterior deviation to either side."""
        jacobian = network.jacobian(weights, x, np.ones((1, 1, 1))) * scales[groups]
        deviation = np.sqrt(np.einsum("ij,ji->i", jacobian, hessian.solve(jacobian.T)).clip(0))
        return predictor(weights).numpy()[:, 0] + [[-1], [1]] * deviation

    def predictor(weights: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(network.forward(weights, x) + offset)

    def misfit(output: torch.Tensor) -> float:
        return -float(likelihood.log_prob(output, latent, observed).numpy().sum())

    def penalty(weights: np.ndarray) -> float:
        return float(np.sum((weights / scales[groups]) ** 2)) / 2

    def energy(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """E, and the likelihood's Gauss–Newton terms. A Gaussian's hold E's first term, far more cheaply."""
        if gaussian:
            mix, error = gaussian.gauss_newton(predictor(weights), latent, y)
            return error @ error / 2 + penalty(weights), mix, error
        value, mix, error = misfit_terms(likelihood, y, predictor(weights).numpy(), own)
        return value + penalty(weights), mix, error

    def curvature(mix: np.ndarray) -> _Curvature:
        """In weights divided by their prior deviations, where the prior's curvature is the identity."""
        jacobian = network.jacobian(weights, x, mix)
        jacobian *= scales[groups]
        return _Curvature(jacobian)

    damping, fall, tuned, settled = float(len(x)), math.inf, False, False
    latent = sites()
    value, mix, error = energy(weights)
    for step in range(1, steps + 1):
        hessian = curvature(mix)
        gradient = hessian.a.T @ error + weights / scales[groups]
        for _ in range(20):
            move = hessian.solve(gradient, 1 + damping)
            trial = weights - scales[groups] * move
            after = energy(trial)
            if after[0] <= value:
                promised = move @ (gradient + damping * move) / 2
                damping = damping / 3 if value - after[0] > promised / 4 else 2 * damping + 0.1
                fall += value - after[0]
                weights, (value, mix, error) = trial, after
                break
            damping, tuned = 4 * damping + 0.1, True
        tuned |= damping < 1  # until then, a small fall may only mean cautious steps
        if step % _UPDATE_EVERY or step < _FIRST_UPDATE:
            continue
        if settled := tuned and fall < _TOLERANCE * max(1, len(x) / 500):
            break
        determined, _ = hessian.determined()
        if scale is None:
            squares = np.bincount(groups, weights**2) + _PRIOR_WEIGHT * network.base_scales**2
            scales = np.sqrt(squares / (np.bincount(groups, determined) + _PRIOR_WEIGHT))
            scales = np.minimum(scales, widest * network.base_scales)
        if gaussian:
            squares = (error @ error) * noise**2 + _PRIOR_WEIGHT * start_noise**2
            noise = math.sqrt(squares / (max(len(x) - determined.sum(), 0) + _PRIOR_WEIGHT))
        elif len(own):
            none, start = np.zeros((len(x), 0)), Mode(np.zeros(0), own)
            own = most_probable(
                likelihood, y, none, none[0], offset=plausible(hessian), start=start, steps=3
            ).sites
        latent = sites()
        fall, (value, mix, error) = 0.0, energy(weights)

    hessian = curvature(mix)
    determined, log_det = hessian.determined()
    # A unit that the data leave undetermined looks the same after a flip, so it adds no further modes.
    first_layer = determined[: (network.inputs + 1) * network.units].reshape(-1, network.units)
    active = int(np.sum(first_layer.sum(0) > 1))
    symmetry = active * math.log(2) + math.log(math.perm(network.units, active))
    log_evidence = symmetry - misfit(predictor(weights)) - penalty(weights) - log_det / 2
    deviations = hessian.sample(draws, rng) * scales[groups]
    drawn = np.zeros((2 * draws, 0))
    if len(own):
        drawn = sites_about(
            likelihood, y, plausible(hessian), own, rng.standard_normal((2 * draws, len(own)))
        )
    log_evidence, by_group = log_evidence - float(own @ own) / 2, np.bincount(groups, determined)
    return Laplace(
        weights, deviations, scales, noise, float(determined.sum()), log_evidence, settled, by_group, drawn
    )


def _check_memory(network: Network, rows: int) -> None:
    sides = sorted([rows * network.likelihood.outputs, network.size])
    needed = 8 * sides[0] * (2 * sides[1] + 4 * sides[0])
    if needed > _MAX_BYTES:
        raise MemoryError(
            f"The evidence method needs about {needed / 2**30:.0f} GiB for {rows} rows and {network.size} "
            f"weights, above its limit of {_MAX_BYTES // 2**30}. Use fewer features, rows or hidden units, "
            "or a gradient back end such as inference='sghmc'."
        )
