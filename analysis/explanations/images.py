"""Each image's prediction shared out among its voxels, by integrated gradients (Sundararajan, Taly and Yan 2017).

The network reads an image through a few products, so the path is followed in those. A voxel then gets its distance
from the reference, times its weights, times the mean slopes along the path.
"""

from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrogrove.analysis.effects import in_chunks, summarise
from pyrogrove.analysis.explanations.results import Explanation, explained_classes
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.memory import available_memory

_STEPS = 16  # The trapezoid rule takes so many steps along the path.
_SD_DRAWS = 200  # About so many draws give the standard deviations. The means use all draws.


def explain_images(
    model: SVNN,
    outcome: Outcome,
    draws: xr.Dataset,
    space: Space,
    covariates: Covariates | None,
    inputs: list[Any],
    label: Any,
) -> Explanation:
    """Explain the predictions for `inputs`, which are the model's images and any covariates, on the CPU."""
    images: Images = inputs[0]
    rows, voxels = len(images), len(images.centre)
    if (needed := 4 * rows * (2 * space.mask.size + 6 * voxels)) > available_memory():
        raise MemoryError(f"The maps of {rows:,} images need {needed / 1e9:.3g} GB. Explain fewer at a time.")
    classes = explained_classes(
        outcome, label, rows, lambda: summarise(model, outcome, draws, inputs)["fitted"].mean(0)
    )
    lesions = np.array([layer.sparse for layer in space.layers.values()])
    reference = images.centre * torch.tensor(~lesions[space.voxel_layers])
    given = inputs[1] if covariates is not None else torch.zeros(rows, 0)
    empty = np.zeros(1) if covariates and covariates.volume and lesions[covariates.volume.layer] else None
    usual = torch.tensor([] if covariates is None else covariates.average_rows(empty)).to(given)

    count = draws.sizes["chain"] * draws.sizes["draw"]
    every, seen, sampled = max(1, count // _SD_DRAWS), 0, 0
    total, some, squares = torch.zeros(3, voxels, rows)
    baseline, beside = torch.zeros(2, rows, dtype=torch.float64)
    # Slopes are taken to the images' scale before they are squared, or tiny units would overflow.
    distance = images.values - reference.unsqueeze(1)
    size = float(distance.abs().max()) or 1.0
    prior, widest = model.prior, max(model.prior.units, outcome.likelihood.outputs, *model.dense_layers)
    numbers = max(prior.units * max(prior.nodes, voxels), widest * rows * 8) // 2
    for latent in in_chunks(draws, numbers):
        weights = model.weights(latent).contiguous()
        start = ((reference - images.centre) @ weights).unsqueeze(-1).expand(-1, -1, rows)
        origin, end = (start, usual.expand(rows, -1)), (model.project(latent, images), given)
        first, slopes, added = _along_the_path(model, outcome, latent, origin, end, classes)
        baseline, beside, slopes = baseline + first.sum(0), beside + added.sum(0), slopes * size
        total.addmm_(weights.transpose(0, 1).flatten(1), slopes.flatten(0, 1))
        for draw in range(-seen % every, len(weights), every):
            own = weights[draw] @ slopes[draw]
            some.add_(own)
            squares.addcmul_(own, own)
            sampled += 1
        seen += len(weights)
    spread = squares.div_(sampled).sub_(some.div_(sampled).square_()).clamp_(min=0).sqrt_()
    distance *= outcome.scale / size
    return Explanation(
        outcome.offset + outcome.scale * baseline.numpy() / count,
        space.unmask(total.mul_(distance).div_(count).T.numpy()),
        space.unmask(spread.mul_(distance.abs_()).T.numpy()),
        outcome.scale * beside.numpy() / count,
        None if outcome.classes is None else outcome.classes[classes],
        space=space,
    )


def _along_the_path(
    model: SVNN,
    outcome: Outcome,
    latent: dict[str, Tensor],
    start: tuple[Tensor, Tensor],
    end: tuple[Tensor, Tensor],
    classes: np.ndarray | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Integrate the gradient along the straight path from the `start`'s products and covariates to the `end`'s.

    The results are the prediction at the start (draws, rows), the mean slopes in the products (draws, units, rows), and
    what the covariates add (draws, rows). The trapezoid rule's small error is spread over the parts, so that they add
    up exactly.
    """
    move = end[0] - start[0]

    def of_images(products: Tensor) -> Tensor:
        return model.head(latent, model.moderated(latent, products, end[1]))

    shifts = [model.head(latent, *place) - of_images(place[0]) for place in (start, end)]
    slopes, added, values = torch.zeros_like(move), torch.zeros_like(move[:, 0]), []
    for step in range(_STEPS + 1):
        with torch.enable_grad():
            products = (start[0] + step / _STEPS * move).requires_grad_()
            shift = torch.lerp(shifts[0], shifts[1], step / _STEPS).requires_grad_()
            expected = outcome.expected(of_images(products) + shift, latent)
            if classes is not None:
                expected = expected[:, np.arange(len(classes)), classes]
            by_products, by_shift = torch.autograd.grad(expected.sum(), (products, shift))
        share = (1 if 0 < step < _STEPS else 0.5) / _STEPS
        slopes.add_(by_products, alpha=share)
        added.add_((by_shift * (shifts[1] - shifts[0])).sum(-1), alpha=share)
        values.append(expected.detach())
    parts = slopes * move
    error = values[-1] - values[0] - parts.sum(1) - added
    stretch = (error / (parts.abs().sum(1) + added.abs())).nan_to_num_(0, 0, 0)
    return values[0], slopes * (1 + stretch.unsqueeze(1) * parts.sign()), added + stretch * added.abs()
