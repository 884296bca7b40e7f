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

For the effect at a moderator's level, X also holds the images times each of the moderators' terms, whose effects are
further fields. α is then unbiased whatever the region's effect is at the other levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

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
#: Shared errors cancel in a difference. So the fields of moderators and of compared outcomes get these shares of that.
_OF_MODERATORS, _OF_COMPARED = 0.25, 0.5
_LOCAL = 0.5  # This proportion of that variance is placed where the posterior has its effects.
_SIGNAL_TO_NOISE = np.geomspace(0.03, 30, 25)
_RATIOS = np.geomspace(0.01, 1, 5)  # of the variance of a moderator's field to that of the common one
_SINGULAR = 1e-10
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


class Correction(NamedTuple):
    """The correction of one contrast's effects. A `columns` axis has each level's regions in turn.

    Attributes
    ----------
    remainder
        The images u - Xᵀα, (1 + terms, nodes, columns): for the common effect, and for that of each moderator's term.
    added
        All that is added to the effects of those images, (draws, columns).
    influence, residuals
        How far each estimate moves with each row's standardised noise and random intercepts, (2, rows, columns), and
        what the fit leaves of those two, (2, rows).
    """

    remainder: np.ndarray
    added: np.ndarray
    influence: np.ndarray
    residuals: np.ndarray


def corrections(
    model: SVNN,
    fit: Fit,
    draws: xr.Dataset,
    inputs: TrainingInputs,
    regions: np.ndarray,
    root: sparse.csr_array,
    nonlinear: np.ndarray,
    terms: np.ndarray,
    levels: np.ndarray,
    compared: bool,
) -> Iterator[Correction]:
    """Yield each contrast's correction for the images of `regions`, given the field's covariance `root`.

    `nonlinear` is what each draw's network adds to a linear function at the rows, (draws, rows, contrasts). That
    function's slopes vary with the rows' `terms`, (rows, terms), and the effects are wanted at `levels` of those,
    (levels, terms). For the common effect there is one level and no term. Effects that will only be `compared` with
    another outcome's get a lighter correction.
    """
    count, grid, outcome = len(inputs.rows), model.prior.interpolation, fit.outcome
    images = inputs.images - inputs.images.mean(1, keepdims=True, dtype=float)
    throughout = regions if grid is None else regions / grid.pooling.sum(1)[:, None]
    loads, totals, smooth = images.T @ throughout, (throughout * regions).sum(0), root.T @ images
    gram, cross = smooth.T @ smooth, smooth.T @ (root.T @ regions)
    design, targets = (np.column_stack([np.ones(len(x)), x]) for x in (terms, levels))
    covariates = inputs.covariates[:, : model.covariates]
    fixed = _FLAT * np.column_stack([np.ones(count), covariates])
    members, rng = _members(model, draws, inputs.covariates), np.random.default_rng(0)
    groups, spread, _ = np.linalg.svd(members, full_matrices=False)
    total = draws.sizes["chain"] * draws.sizes["draw"]
    ranks = np.array([[rng.permutation(total), rng.permutation(total)] for _ in levels])
    scores = special.ndtri((ranks + 0.5) / total).swapaxes(0, 1)
    centre, sites = outcome.ask(_posterior_mean, fit.summary)
    found = (x[:, inputs.rows] for x in outcome.likelihood.working_response(centre, sites, outcome.coded))
    for at, (working, information) in enumerate(zip(*found, strict=True)):
        scale = np.sqrt(information)[:, None]
        others = scale * np.hstack([fixed, members])
        lower = linalg.cholesky(np.eye(count) + others @ others.T, lower=True)
        whiten = linalg.solve_triangular(lower, np.diag(scale[:, 0]), lower=True)
        sizes, variances, turn = _field(gram, terms, whiten, working)
        if compared:
            sizes, variances = _OF_COMPARED * sizes, _OF_COMPARED * variances
        kept = 1 / (1 + variances[:, None])
        load = np.stack([turn @ (loads * x[:, None]) for x in design.T], -1)
        inverse = np.linalg.pinv(
            np.einsum("nrs,nrt->rst", load * kept[..., None], load), _SINGULAR, hermitian=True
        )
        each = []
        for target in targets:
            known = turn @ (cross * (design @ (sizes * target))[:, None])
            lacking = totals[:, None] * target - np.einsum("nrs,nr->rs", load, kept * known)
            each.append(
                turn.T @ (kept * (known + np.einsum("nrs,rst,rt->nr", load, inverse, lacking, optimize=True)))
            )
        weights = np.hstack(each)
        influence = np.stack([weights / scale, groups @ (spread[:, None] * (groups.T @ weights))])
        error, shared = np.linalg.norm(influence, axis=1)
        moves = np.zeros((len(error), *centre.shape[1:]))
        moves[:, inputs.rows, at] = (weights / scale**2 / error).T
        residual = working - outcome.likelihood.contrasts(centre.numpy())[0, inputs.rows, at]
        own, of_groups = (_jointly(*pair) for pair in zip(influence, scores, strict=True))
        steps = residual @ weights / error
        noise = [_quantiles(outcome, centre, sites, *x) for x in zip(moves, steps, own.T, strict=True)]
        added = working @ weights + error * np.column_stack(noise) + shared * of_groups
        wanted = np.stack([np.kron(x, regions) for x in targets.T])
        yield Correction(
            wanted - np.stack([images @ (weights * x[:, None]) for x in design.T]),
            added - nonlinear[..., at] @ weights,
            influence,
            np.stack([scale[:, 0] * residual, _intercepts(model, draws, inputs.covariates, at)]),
        )


def _field(
    gram: np.ndarray, terms: np.ndarray, whiten: np.ndarray, working: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Learn the variances of the common field and of each term's, from the `working` response.

    Also return the axes of the whitened rows along which all those fields are independent: their variance along each,
    and the matrix that turns the rows onto them.
    """
    common = whiten @ gram @ whiten.T
    varying = whiten @ (gram * (terms @ terms.T)) @ whiten.T if terms.size else 0.0

    def along_axes(ratio: float) -> tuple[np.ndarray, np.ndarray]:
        variances, axes = linalg.eigh(common + ratio * varying)
        return variances.clip(0), axes.T @ whiten

    ratio = 0.0
    if terms.size:
        weights = [
            special.logsumexp(_log_evidence(x, turn @ working)[0]) for x, turn in map(along_axes, _RATIOS)
        ]
        ratio = float(np.exp(special.softmax(weights) @ np.log(_RATIOS)))
    variances, turn = along_axes(ratio)
    evidence, sizes = _log_evidence(variances, turn @ working)
    size = _INFLATION * float(np.exp(special.softmax(evidence) @ np.log(sizes)))
    if ratio := ratio * _OF_MODERATORS:
        variances, turn = along_axes(ratio)
    return size * np.r_[1, np.full(terms.shape[1], ratio)], size * variances, turn


def _log_evidence(variances: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weigh some factors on the `variances` of some axes by the outcome `along` them, at unit noise. Return both."""
    options = _SIGNAL_TO_NOISE / (variances.mean() or 1)
    total = 1 + np.outer(options, variances)
    return -(np.log(total) + along**2 / total).sum(1) / 2, options


def _jointly(influence: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Mix each level's normal `scores`, (levels, draws), so that a region's levels correlate as their estimates do."""
    root = np.linalg.qr(influence.reshape(len(influence), len(scores), -1).transpose(2, 0, 1), mode="r")
    root *= np.sign(np.diagonal(root, axis1=1, axis2=2))[..., None]
    lengths = np.linalg.norm(root, axis=1, keepdims=True)
    return np.einsum("kd,rkl->dlr", scores, root / np.where(lengths, lengths, 1)).reshape(scores.shape[1], -1)


def _intercepts(model: SVNN, draws: xr.Dataset, covariates: np.ndarray, output: int) -> np.ndarray:
    """Return the posterior mean of the sum of each row's random intercepts."""
    if model.intercepts is None:
        return np.zeros(len(covariates))
    sites = {
        name: torch.tensor(np.concatenate(draws[name].to_numpy())) for name in ("group_scale_z", "group_z")
    }
    return model.intercepts.values(sites).mean(0)[output].numpy()[model.intercepts.places(covariates)].sum(0)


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
