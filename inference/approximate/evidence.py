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
from scipy import linalg

from pyrogrove.models.likelihoods.regression import Mode, misfit_terms, most_probable, sites_about
from pyrogrove.models.network import Network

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
    centred_draws
        (draws, size): draws less the mode.
    scales, noise
        The prior standard deviation of each group of weights, and that of normal noise (1 for any other family).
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
    centred_draws: np.ndarray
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
        """Return H⁻¹ times `vectors`, at c = `ridge`."""
        factor = (self._factor(ridge), True)
        if not self.wide:
            return linalg.cho_solve(factor, vectors, check_finite=False)
        return (vectors - self.a.T @ linalg.cho_solve(factor, self.a @ vectors, check_finite=False)) / ridge

    def determined(self) -> tuple[np.ndarray, float]:
        """Return each weight's share of γ, 1 - diag H⁻¹, and log det H, at c = 1."""
        factor = self._factor(1.0)
        inverse = linalg.lapack.dtrtri(factor, lower=True)[0]
        shares = ((inverse @ self.a) ** 2).sum(0) if self.wide else 1 - (inverse**2).sum(0)
        return shares.clip(0, 1), 2 * float(np.log(factor.diagonal()).sum())

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array (draws, size) from N(0, H⁻¹), at c = 1."""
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

    `offset`, (rows, outputs), is added to the network's output. A `scale` fixes the prior standard deviation of every
    weight instead of learning it; a large one gives a plain least-squares network. A learnt scale is at most
    `widest` times its median.
    """
    _check_memory(network, len(x))
    rng, groups, likelihood = np.random.default_rng(seed), network.groups, network.likelihood
    normal = likelihood.is_normal  # its noise is then estimated in closed form, in the place of its site
    scales = min(_LOOSE_START, widest) * network.base_scales
    if scale is not None:
        scales = np.full(len(scales), scale)
    start_noise = noise = 0.5 * max(float(np.std(y - np.ravel(offset))), 1e-6) if normal else 1.0
    layered = replace(network, scales="layer")
    weights = 0.5 * layered.base_scales[layered.groups] * rng.standard_normal(network.size)
    sites = np.zeros(0 if normal else likelihood.site_count)

    def predictor_range(hessian: _Curvature) -> np.ndarray:
        """Return each row's predictor, one posterior standard deviation to either side: (2, rows)."""
        jacobian = network.jacobian(weights, x, np.ones((1, 1, 1))) * scales[groups]
        sd = np.sqrt(np.einsum("ij,ji->i", jacobian, hessian.solve(jacobian.T)).clip(0))
        return (network.forward(weights, x) + offset)[:, 0] + [[-1], [1]] * sd

    def energy(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return E, and the likelihood's Gauss–Newton terms."""
        predictor = network.forward(weights, x) + offset
        if normal:
            mix, error = np.full((1, 1, 1), 1 / noise), (predictor[:, 0] - y) / noise
            misfit = error @ error / 2
        else:
            misfit, mix, error = misfit_terms(likelihood, y, predictor, sites)
        return misfit + float(np.sum((weights / scales[groups]) ** 2)) / 2, mix, error

    def curvature(mix: np.ndarray) -> _Curvature:
        """Return the curvature in weights divided by their prior scales, where the prior's is the identity."""
        jacobian = network.jacobian(weights, x, mix)
        jacobian *= scales[groups]
        return _Curvature(jacobian)

    damping, fall, tuned, settled = float(len(x)), math.inf, False, False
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
                weights = trial
                value, mix, error = after
                break
            damping, tuned = 4 * damping + 0.1, True
        tuned |= damping < 1  # until then, a small fall may only mean cautious steps
        if step % _UPDATE_EVERY or step < _FIRST_UPDATE:
            continue
        settled = tuned and fall < _TOLERANCE * max(1, len(x) / 500)
        if settled:
            break
        determined, _ = hessian.determined()
        if scale is None:
            squares = np.bincount(groups, weights**2) + _PRIOR_WEIGHT * network.base_scales**2
            scales = np.sqrt(squares / (np.bincount(groups, determined) + _PRIOR_WEIGHT))
            scales = np.minimum(scales, widest * network.base_scales)
        if normal:
            squares = (error @ error) * noise**2 + _PRIOR_WEIGHT * start_noise**2
            noise = math.sqrt(squares / (max(len(x) - determined.sum(), 0) + _PRIOR_WEIGHT))
        elif len(sites):
            no_design, start = np.zeros((len(x), 0)), Mode(np.zeros(0), sites)
            sites = most_probable(
                likelihood, y, no_design, np.zeros(0), offset=predictor_range(hessian), start=start, steps=3
            ).sites
        value, mix, error = energy(weights)
        fall = 0.0

    hessian = curvature(mix)
    determined, log_det = hessian.determined()
    # A unit that the data leave undetermined looks the same after a flip, so it adds no further modes.
    first_layer = determined[: (network.inputs + 1) * network.units].reshape(-1, network.units)
    active = int(np.sum(first_layer.sum(0) > 1))
    symmetry = active * math.log(2) + math.log(math.perm(network.units, active))
    log_evidence = float(symmetry - value - log_det / 2 - sites @ sites / 2)
    if normal:
        log_evidence -= len(x) * math.log(noise * math.sqrt(2 * math.pi))
    centred_draws = hessian.sample(draws, rng) * scales[groups]
    drawn = rng.standard_normal((2 * draws, len(sites)))
    if len(sites):
        drawn = sites_about(likelihood, y, predictor_range(hessian), sites, drawn)
    by_group = np.bincount(groups, determined)
    return Laplace(
        weights, centred_draws, scales, noise, float(determined.sum()), log_evidence, settled, by_group, drawn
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
