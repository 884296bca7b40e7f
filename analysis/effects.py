"""From an SV-NN's draws to its predictions and to each voxel's effect on them.

Draws hold coefficients, so both are made a few draws at a time and reduced at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrogrove.models.images import Images
from pyrogrove.models.svnn import SVNN

_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Slopes:
    """How the predictor responds to each unit's input, over the training images, for each draw.

    With the weights, this gives every voxel's effect, so that maps need no images.

    Attributes
    ----------
    mean
        (draws, units, outputs), the mean of the derivatives.
    products
        (draws, units, units), the mean of their products, summed over outputs.
    """

    mean: np.ndarray
    products: np.ndarray


def in_chunks(draws: xr.Dataset, numbers_a_draw: int) -> Iterator[dict[str, Tensor]]:
    """All chains' draws in order, as sites with one leading axis, so few at a time that memory is bounded."""
    size = max(1, _NUMBERS_AT_ONCE // numbers_a_draw)
    arrays = {str(name): site.to_numpy() for name, site in draws.data_vars.items()}
    for chain in range(draws.sizes["chain"]):
        for start in range(0, draws.sizes["draw"], size):
            yield {name: torch.tensor(values[chain, start : start + size]) for name, values in arrays.items()}


def _projections(
    model: SVNN, draws: xr.Dataset, images: Images
) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
    widest = max(model.prior.units * model.likelihood.outputs, *model.dense_layers, 0)
    for latent in in_chunks(
        draws, max(16 * widest * len(images), model.prior.units * model.prior.basis.size)
    ):
        yield latent, model.prior.project(latent, images)


def _by_chain(draws: xr.Dataset, chunks: list[Tensor]) -> np.ndarray:
    return torch.cat(chunks).unflatten(0, (draws.sizes["chain"], -1)).numpy()


def expected_outcomes(model: SVNN, draws: xr.Dataset, inputs: Sequence[Any]) -> np.ndarray:
    """Each draw's expected outcome (chain, draw, rows), or class probabilities (chain, draw, rows, classes)."""
    parts = _projections(model, draws, inputs[0])
    return _by_chain(draws, [model.likelihood.mean(model.head(*part, *inputs[1:])) for part in parts])


def fitted_and_slopes(model: SVNN, draws: xr.Dataset, inputs: Sequence[Any]) -> tuple[np.ndarray, Slopes]:
    """`expected_outcomes` of the training rows and the slopes there, in one pass over the images."""
    fitted, slopes = [], []
    for part in _projections(model, draws, inputs[0]):
        fitted.append(model.likelihood.mean(model.head(*part, *inputs[1:])))
        slopes.append(_slopes(model, *part))
    return _by_chain(draws, fitted), Slopes(*map(np.concatenate, zip(*slopes, strict=True)))


def _slopes(model: SVNN, latent: dict[str, Tensor], projected: Tensor) -> tuple[np.ndarray, np.ndarray]:
    with torch.enable_grad():
        projected = projected.detach().requires_grad_()
        predictor = model.head(latent, projected)
        if predictor.shape[-1] > 1:  # what all classes share changes no probability
            predictor = predictor - predictor.mean(-1, keepdim=True)
        outputs = predictor.sum((0, 1))  # rows and draws are independent, so one pass serves them all
        slopes = torch.stack([torch.autograd.grad(x, projected, retain_graph=True)[0] for x in outputs], -1)
    flat = slopes.flatten(2).double()  # the squares of slopes on images in tiny units overflow a float32
    return slopes.mean(2).numpy(), (flat @ flat.mT / slopes.shape[2]).numpy()


def voxel_effects(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, varying: np.ndarray
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For a few draws at a time, three arrays on (draws, voxels, ...).

    Whether any unit uses the voxel; the mean over images of the predictor's derivative in it, (..., outputs);
    and that derivative's root mean square relative to the draw's largest, which is the effect variation of
    equation (5) for small changes. Voxels that are not `varying` have weights from the prior alone, and
    count as unused.
    """
    start = 0
    for latent in in_chunks(draws, model.prior.units * max(model.prior.basis.nodes, model.prior.basis.size)):
        weights = model.prior.weights(latent).mul_(torch.tensor(varying).unsqueeze(-1))
        mean, products = (
            torch.tensor(x[start : start + len(weights)]) for x in (slopes.mean, slopes.products)
        )
        start += len(weights)
        products = (products / products.amax((1, 2), keepdim=True)).nan_to_num().to(weights.dtype)
        variation = torch.linalg.vecdot(weights @ products, weights).clamp_(min=0).sqrt_()
        yield (
            weights.ne(0).any(-1),
            weights @ mean,
            (variation / variation.amax(1, keepdim=True)).nan_to_num(),
        )
