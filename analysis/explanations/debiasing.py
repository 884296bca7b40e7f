"""A one-step correction of the posterior of a region's effect (Yiu, Fong, Holmes and Rousseau 2025).

The prior shrinks an effect, and spreads it over the places that vary with it. Let X be the images, u the image of a
region, z the working response, and w a draw of the voxels' mean effects, with the rows scaled to unit noise. Instead
of uᵀw, each draw is

    αᵀz + (u - Xᵀα)ᵀw + ‖α‖ε,      ε standard normal.

α gives the best linear estimate of the effect that is unbiased for a change throughout the region, when all other
effects are a smooth Gaussian field. So the posterior only supplies what that estimate cannot tell apart from the
region. For a family that is not Gaussian, ε follows the likelihood itself along the direction that α picks out.

What a draw's network adds to a linear function is taken out of z. It is neither noise nor a slope, so it would
otherwise give idle regions effects that their intervals do not allow for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import xarray as xr
from scipy import linalg, sparse, special
from torch import Tensor

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.torch_defaults import torch_defaults

#: A larger study keeps an evenly spaced sample of its rows. Its intervals have the same coverage, but are wider.
_MOST_ROWS, _MOST_NUMBERS = 3000, 2**27
#: The field's estimated variance is inflated by this factor, because the errors around a sharp effect share one sign.
_INFLATION = 20.0
_LOCAL = 0.5  # This proportion of that variance is placed where the posterior has its effects.
_SIGNAL_TO_NOISE = np.geomspace(0.03, 30, 25)
_FLAT = 100.0  # The prior standard deviation of the intercept and of the covariates' effects.
_STEPS = np.linspace(-9, 9, 73)  # The likelihood is evaluated at these distances, in standard errors.


@dataclass(frozen=True, eq=False)
class TrainingInputs:
    """Some `rows` of a fit: their `images` at the sampling grid's nodes, (nodes, rows), and their `covariates`."""

    rows: np.ndarray
    images: np.ndarray
    covariates: np.ndarray

    @classmethod
    def of(cls, model: SVNN, images: Images, covariates: Tensor | None = None) -> "TrainingInputs":
        """Copy the rows to keep, since the images may be the user's own array."""
        values = (images.pool(grid) if (grid := model.prior.interpolation) else images).values.numpy()
        count = min(len(images), _MOST_ROWS, _MOST_NUMBERS // len(values))
        rows = np.linspace(0, len(images) - 1, count).round().astype(int)
        table = np.zeros((len(images), 0), np.float32) if covariates is None else covariates.numpy()
        return cls(rows, np.take(values, rows, 1), table[rows])


def corrections(
    model: SVNN,
    fit: Fit,
    draws: xr.Dataset,
    inputs: TrainingInputs,
    regions: np.ndarray,
    root: sparse.csr_array,
    nonlinear: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each contrast's correction for the images of `regions`, given the field's covariance `root`.

    A correction is the images u - Xᵀα, (nodes, regions), and all that is added to their effects, (draws, regions).
    `nonlinear` is what each draw's network adds to a linear function at the rows, (draws, rows, contrasts).
    """
    count, grid, outcome = len(inputs.rows), model.prior.interpolation, fit.outcome
    images = inputs.images - inputs.images.mean(1, keepdims=True, dtype=float)
    throughout = regions if grid is None else regions / grid.pooling.sum(1)[:, None]
    loads, totals, smooth = images.T @ throughout, (throughout * regions).sum(0), root.T @ images
    gram, cross = smooth.T @ smooth, smooth.T @ (root.T @ regions)
    fixed = _FLAT * np.column_stack([np.ones(count), inputs.covariates[:, : model.covariates]])
    members, rng = _members(model, draws, inputs.covariates), np.random.default_rng(0)
    total = draws.sizes["chain"] * draws.sizes["draw"]
    scores = special.ndtri((np.array([rng.permutation(total), rng.permutation(total)]) + 0.5) / total)
    centre, sites = outcome.ask(_posterior_mean, fit.summary)
    found = (x[:, inputs.rows] for x in outcome.likelihood.working_response(centre, sites, outcome.coded))
    for at, (working, information) in enumerate(zip(*found, strict=True)):
        scale = np.sqrt(information)[:, None]
        others = scale * np.hstack([fixed, members])
        lower = linalg.cholesky(np.eye(count) + others @ others.T, lower=True)
        whiten = linalg.solve_triangular(lower, np.diag(scale[:, 0]), lower=True)
        variances, axes = linalg.eigh(whiten @ gram @ whiten.T)
        variances, turn = variances.clip(0), axes.T @ whiten
        size = _INFLATION * _field_variance(variances, turn @ working)
        kept, load, known = 1 / (1 + size * variances[:, None]), turn @ loads, size * turn @ cross
        lacking = (totals - (load * kept * known).sum(0)) / (load * kept * load).sum(0)
        weights = turn.T @ (kept * (known + load * lacking))
        error, shared = (np.linalg.norm(x, axis=0) for x in (weights / scale, members.T @ weights))
        moves = np.zeros((len(error), *centre.shape[1:]))
        moves[:, inputs.rows, at] = (weights / scale**2 / error).T
        step = (working - outcome.likelihood.contrasts(centre.numpy())[0, inputs.rows, at]) @ weights / error
        noise = [_quantiles(outcome, centre, sites, *own, scores[0]) for own in zip(moves, step, strict=True)]
        added = working @ weights + error * np.column_stack(noise) + shared * scores[1, :, None]
        yield regions - images @ weights, added - nonlinear[..., at] @ weights


def _posterior_mean(predictor: Tensor, latent: Latent) -> tuple[Tensor, Latent]:
    """Return the posterior mean as one draw. Averaging residuals over draws would let overfitting bias the effects."""
    return predictor.mean(0, keepdim=True), {name: x.mean(0, keepdim=True) for name, x in latent.items()}


def field_root(model: SVNN, neighbours: np.ndarray, sizes: np.ndarray) -> sparse.csr_array:
    """Return a root of the field's covariance at the nodes. `sizes` are the sizes of the voxels' effects."""
    gains = model.prior.voxel_gains
    if (grid := model.prior.interpolation) is None:
        links = sparse.csr_array((np.ones(neighbours.shape[1]), tuple(neighbours)), (len(gains),) * 2)
        blur = sparse.eye_array(len(gains)) + (links + links.T) / 2
    else:  # The interpolation already smooths the field.
        blur = sparse.eye_array(grid.pooling.shape[0])
        gains, sizes = (grid.pooling @ x / grid.pooling.sum(1) for x in (gains, sizes))
    local = blur @ np.square(sizes / gains, dtype=float) / blur.sum(1)
    return sparse.diags_array(gains * np.sqrt(1 - _LOCAL + _LOCAL * local / (local.mean() or 1))) @ blur


def _members(model: SVNN, draws: xr.Dataset, covariates: np.ndarray) -> np.ndarray:
    """Return a root of the covariance of the rows' random intercepts, which count as noise: (rows, levels)."""
    if (intercepts := model.intercepts) is None:
        return np.zeros((len(covariates), 0))
    variances = np.exp(2 * draws["group_scale_z"].to_numpy()).mean((0, 1))
    places = intercepts.places(covariates)
    slots = np.unique(places)
    members = (places[..., None] == slots).any(0)
    return members * intercepts.median * np.sqrt(variances[intercepts.owners[slots]])


def _field_variance(variances: np.ndarray, along: np.ndarray) -> float:
    """Estimate the factor on the `variances` of some axes from the outcome `along` them, at unit noise."""
    options = _SIGNAL_TO_NOISE / (variances.mean() or 1)
    total = 1 + np.outer(options, variances)
    return float(np.exp(special.softmax(-(np.log(total) + along**2 / total).sum(1) / 2) @ np.log(options)))


@torch_defaults()
def _quantiles(
    outcome: Outcome, centre: Tensor, sites: Latent, move: np.ndarray, step: float, scores: np.ndarray
) -> np.ndarray:
    """Return the likelihood's quantiles along the direction `move`, from Newton's `step`, at the normal `scores`.

    For a Gaussian they equal the `scores`. If all patients with a lesion in a region have one class, the upper tail is
    much longer.
    """
    moved = centre + torch.tensor(np.multiply.outer(step + _STEPS, move))
    log_density = outcome.likelihood.log_prob(moved, sites, torch.tensor(outcome.coded)).sum(1).numpy()
    density = special.softmax(np.nan_to_num(log_density, nan=-np.inf))
    return np.interp(scores, special.ndtri((density.cumsum() - density / 2).clip(1e-12, 1 - 1e-12)), _STEPS)
