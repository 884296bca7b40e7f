"""Penalised linear regression under any family with one output: for blends, baselines and a network's noise."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from pyrogrove.models.likelihoods.base import Likelihood
from pyrogrove.models.sites import split_sites
from pyrogrove.utils.torch_defaults import torch_defaults

_STEP = 1e-5  # the step of a finite difference
_SCALINGS = 50  # the most rounds of iterative scaling


class Mode(NamedTuple):
    """The most probable `weights` of a design, and the family's `sites` end to end."""

    weights: np.ndarray
    sites: np.ndarray


def as_latent(likelihood: Likelihood, sites: np.ndarray | Tensor) -> dict[str, Tensor]:
    """Return the family's sites by name, from (..., size)."""
    return split_sites(torch.as_tensor(sites, dtype=torch.float64, device="cpu"), likelihood.site_axes)


def _loss(likelihood: Likelihood, y: np.ndarray, predictors: np.ndarray, sites: np.ndarray) -> tuple:
    """Return minus the log posterior, averaged over `predictors`, and its gradients in the rows and the sites."""
    kernel = likelihood.compiled_kernel()
    if kernel is None:
        return _loss_by_autograd(likelihood, y, predictors, sites)
    y, once = y.astype(float), np.ones(len(y))
    lines = [kernel.log_density(sites, line, y, once) for line in predictors.astype(float, order="C")]
    values, slopes, by_sites = (np.add.reduce(part) / len(lines) for part in zip(*lines, strict=True))
    return sites @ sites / 2 - values.sum(), -slopes, sites - by_sites


@torch_defaults()
def _loss_by_autograd(
    likelihood: Likelihood, y: np.ndarray, predictors: np.ndarray, sites: np.ndarray
) -> tuple:
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (predictors, sites)]
    with torch.enable_grad():
        latent = as_latent(likelihood, leaves[1].expand(len(predictors), -1))
        density = likelihood.log_prob(leaves[0].unsqueeze(-1), latent, torch.tensor(y)).mean(0).sum()
        loss = leaves[1] @ leaves[1] / 2 - density
    by_row, by_site = torch.autograd.grad(loss, leaves)
    return loss.item(), by_row.sum(0).numpy(), by_site.numpy()


def misfit_terms(
    likelihood: Likelihood, y: np.ndarray, predictor: np.ndarray, sites: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return minus the log-likelihood of a `predictor` (rows, outputs), and `Likelihood.gauss_newton`'s M and r."""
    whole, latent = torch.from_numpy(predictor)[None], as_latent(likelihood, sites[None])
    closed_form = likelihood.gauss_newton(whole[0], y)
    if closed_form is None and likelihood.outputs > 1:
        raise ValueError(f"The evidence method takes a family with one output; got {likelihood}.")
    if closed_form is not None or likelihood.compiled_kernel() is None:
        value = -float(likelihood.log_prob(whole, latent, torch.tensor(y, dtype=whole.dtype)).numpy().sum())
        if closed_form is not None:
            return value, *closed_form
        slope, curvature = likelihood.row_slopes(whole, latent, y)
    else:
        loss, here, _ = _loss(likelihood, y, predictor.T, sites)
        beside = _loss(likelihood, y, predictor.T + _STEP, sites)[1]
        value, slope, curvature = loss - sites @ sites / 2, -here[None], (beside - here)[None] / _STEP
    information = likelihood.row_information(whole, latent, curvature)
    if not information.min() > 0:  # as for a Laplace distribution, whose log density is straight
        information = np.full(slope.shape, np.mean(slope**2) + 1e-12)
    root = np.sqrt(information[0])
    return value, root[:, None, None], -slope[0] / root


def best_shift(likelihood: Likelihood, y: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Return what to add to each output of all `predictors` (draws, rows, outputs), for the best mean log-likelihood.

    A true posterior needs none. Draws that lie evenly about a mode overstate a rare class, or a rate, through the link.
    """
    if likelihood.outputs == 1:
        return most_probable(
            likelihood, y, np.ones((len(y), 1)), np.full(1, 1e-6), offset=predictors[..., 0]
        ).weights
    shift = np.zeros(likelihood.outputs)
    shares = np.bincount(y.astype(int), minlength=likelihood.outputs) / len(y)
    for _ in range(_SCALINGS):
        expected = likelihood.mean(torch.from_numpy(predictors + shift)).numpy().mean((0, 1))
        step = np.log(shares.clip(1e-12) / expected.clip(1e-12))
        shift += step
        if np.abs(step).max() < 1e-3:
            break
    return shift


def most_probable(
    likelihood: Likelihood,
    y: np.ndarray,
    design: np.ndarray,
    precision: np.ndarray,
    *,
    centre: np.ndarray | float = 0.0,
    least: np.ndarray | None = None,
    offset: np.ndarray | float = 0.0,
    start: Mode | None = None,
    steps: int = 200,
) -> Mode:
    """Return the mode for a coded `y`, when the weights are normal about `centre`, and no lower than `least`.

    An `offset` of several lines, (draws, rows), stands for an uncertain one: the log density is averaged.
    """
    count, sites = design.shape[1], likelihood.site_count
    start = start or Mode(np.zeros(count) + centre, np.zeros(sites))
    # In these units every direction is about as stiff as the others.
    units = 1 / np.sqrt(np.append(precision + np.einsum("ij,ij->j", design, design), [len(y) / 4] * sites))

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, own = np.split(values * units, [count])
        loss, by_row, by_site = _loss(likelihood, y, np.atleast_2d(offset + design @ weights), own)
        pull = precision * (weights - centre)
        return loss + pull @ (weights - centre) / 2, units * np.append(by_row @ design + pull, by_site)

    lower = np.append(np.full(count, -np.inf) if least is None else least, [-8.0] * sites)
    upper = np.append(np.full(count, np.inf), [8.0] * sites)
    found = optimize.minimize(
        objective,
        np.concatenate(start) / units,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(lower / units, upper / units),
        options={"maxiter": steps, "ftol": 1e-7, "gtol": 1e-3},
    )
    return Mode(*np.split(found.x * units, [count]))


def sites_about(
    likelihood: Likelihood, y: np.ndarray, predictors: np.ndarray, mode: np.ndarray, normal: np.ndarray
) -> np.ndarray:
    """Turn standard `normal` draws into draws of Laplace's approximation of the sites, given `predictors`."""
    hessian = optimize.approx_fprime(mode, lambda sites: _loss(likelihood, y, predictors, sites)[2], _STEP)
    values, vectors = np.linalg.eigh(np.atleast_2d(hessian + hessian.T) / 2)
    return mode + normal / np.sqrt(values.clip(1)) @ vectors.T  # no wider than the prior
