"""From an SV-NN's draws to its predictions and to each voxel's effect on them.

Draws hold coefficients, so both are made a few draws at a time and reduced at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrogrove.analysis.posterior.fit import label_draws
from pyrogrove.analysis.posterior.groups import with_groups
from pyrogrove.datasets.tables.covariates import Covariates
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.svnn.model import SVNN

_NUMBERS_AT_ONCE = 2**22
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Slopes:
    """How the outcome's `response` answers to each unit's input, over the training images, for each draw.

    With the weights, this gives every voxel's effect, so that maps need no images.

    Attributes
    ----------
    mean
        (draws, maps, outputs), the mean of the derivatives. The maps are the units', then any diffuse effect's.
    products
        (draws, units, units), the mean of the products of the units' derivatives, summed over outputs.
    """

    mean: np.ndarray
    products: np.ndarray


class VoxelEffects(NamedTuple):
    """What each voxel does in some draws, on (draws, voxels, ...).

    Attributes
    ----------
    used
        Whether any unit gives it a weight.
    effect
        The mean over images of the predictor's derivative in it, (..., outputs).
    variation, largest
        That derivative's root mean square, over the draw's largest; and that largest, (draws,). This is the effect
        variation of equation (5), for small changes. It is the network's alone, without any diffuse effect.
    """

    used: Tensor
    effect: Tensor
    variation: Tensor
    largest: Tensor


def in_chunks(
    draws: xr.Dataset, numbers_a_draw: int, device: torch.device = _CPU
) -> Iterator[dict[str, Tensor]]:
    """All chains' draws in order, as sites with one leading axis, so few at a time that memory is bounded."""
    size = max(1, _NUMBERS_AT_ONCE // numbers_a_draw)
    arrays = {str(name): site.to_numpy() for name, site in draws.data_vars.items()}
    for chain in range(draws.sizes["chain"]):
        for start in range(0, draws.sizes["draw"], size):
            some = slice(start, start + size)
            yield {name: torch.tensor(values[chain, some], device=device) for name, values in arrays.items()}


def projections(model: SVNN, draws: xr.Dataset, images: Images) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
    widest = max(model.prior.units * model.likelihood.outputs, *model.dense_layers, 0)
    numbers = max(16 * widest * len(images), model.prior.units * model.prior.functions)
    for latent in in_chunks(draws, numbers, images.device):
        yield latent, model.project(latent, images)


def _summary(
    model: SVNN,
    outcome: Outcome,
    latent: dict[str, Tensor],
    projected: Tensor,
    inputs: Sequence[Any],
    shift: Any = 0.0,
) -> dict[str, np.ndarray]:
    predictor = model.head(latent, projected, *inputs[1:]).cpu()
    predictor += torch.tensor(shift, device="cpu").unsqueeze(-1)
    return outcome.summarise(predictor, {name: latent[name].cpu() for name in model.likelihood.sites})


def _joined(parts: list[dict[str, np.ndarray]]) -> Summary:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def summarise(
    model: SVNN, outcome: Outcome, draws: xr.Dataset, inputs: Sequence[Any], shift: Any = 0.0
) -> Summary:
    """`Outcome.summarise` of all chains' draws in order, at the rows of `inputs`, with a `shift` of their predictor."""
    parts = projections(model, draws, inputs[0])
    return _joined([_summary(model, outcome, *part, inputs, shift) for part in parts])


def summary_and_slopes(
    model: SVNN, outcome: Outcome, draws: xr.Dataset, inputs: Sequence[Any]
) -> tuple[Summary, Slopes]:
    """`summarise` at the training rows and the slopes there, in one pass over the images."""
    summaries, slopes = [], []
    for part in projections(model, draws, inputs[0]):
        summaries.append(_summary(model, outcome, *part, inputs))
        slopes.append(_slopes(model, outcome, *part, *inputs[1:]))
    return _joined(summaries), Slopes(*map(np.concatenate, zip(*slopes, strict=True)))


def identified(
    model: SVNN, outcome: Outcome, covariates: Covariates | None, draws: xr.Dataset, summary: Summary
) -> xr.Dataset:
    """The quantities that mean the same in every chain: the `summary`, learnt scales and covariate effects."""
    latent, lead = {str(name): site.to_numpy() for name, site in draws.items()}, ("chain", "draw")
    found = label_draws(outcome, draws.sizes["chain"], summary)
    learnt = model.prior.hyperparameters(latent)
    found = found.assign({name: ((*lead, "image")[: x.ndim], x) for name, x in learnt.items()})
    if model.diffuse:
        scales = model.diffuse.scales({"diffuse_scale_z": torch.tensor(latent["diffuse_scale_z"])}).numpy()
        found["diffuse_scale"] = (*lead, "diffuse_part"), outcome.scale * scales.astype(float)
        found = (
            found.assign_coords(diffuse_part=["between", "within"])
            if model.diffuse.parts > 1
            else found.squeeze("diffuse_part")
        )
    if covariates is not None and model.intercepts:
        names = ("group_scale_z", "group_z", *model.likelihood.sites)
        sites = {name: torch.tensor(np.concatenate(latent[name])) for name in names}
        deviations = model.intercepts.median * sites["group_scale_z"].exp().numpy()
        values, residual = model.intercepts.values(sites).numpy(), model.likelihood.residual_variance(sites)
        found = with_groups(found, outcome, covariates.groupings, deviations, values, residual)
    if covariates is None or not model.covariates:
        return found
    estimated = np.isfinite(covariates.scale)
    own = {name: torch.tensor(x) for name, x in latent.items() if x.ndim == 2 or name == "covariate_z"}
    effect = model.covariate_effects(own).numpy() * (outcome.scale / covariates.scale)
    effect = effect.swapaxes(2, 3)[:, :, estimated]
    effect = model.likelihood.contrasts(effect) * outcome.mean_slope(summary).reshape(len(effect), -1, 1, 1)
    axes = (*lead, "covariate", "category" if outcome.classes is not None else "contrast")
    found["covariate_effect"] = (axes[:3], effect[..., 0]) if effect.shape[-1] == 1 else (axes, effect)
    return found.assign_coords(covariate=covariates.names[estimated])


def with_contributions(
    posterior: xr.Dataset, model: SVNN, outcome: Outcome, draws: xr.Dataset, images: Images
) -> xr.Dataset:
    """With several images a subject, it gains each one's `image_contribution`.

    That is the deviation, over the training rows, of what the predictor loses when the image is set to its mean.
    """
    if not isinstance(prior := model.prior, JointPrior):
        return posterior
    widest, found = max(prior.units * len(prior.parts) * model.likelihood.outputs, *model.dense_layers, 0), []
    for latent in in_chunks(
        draws, max(16 * widest * len(images), prior.units * prior.functions), images.device
    ):
        products = prior.products(latent, images)
        if model.diffuse:
            products = torch.cat([products, _diffuse_by_image(model.diffuse, prior, latent, images)], 2)
        whole, *without = (
            outcome.response(model.head(latent, products.sum(0) - own), latent) for own in (0, *products)
        )
        found.append(
            (whole.unsqueeze(1) - torch.stack(without, 1)).var(2, correction=0).mean(2).sqrt().cpu().numpy()
        )
    sizes = outcome.scale * np.concatenate(found).reshape(draws.sizes["chain"], -1, len(prior.parts))
    return posterior.assign(image_contribution=(("chain", "draw", "image"), sizes))


def _diffuse_by_image(path: Diffuse, prior: JointPrior, latent: dict[str, Tensor], images: Images) -> Tensor:
    """What each image adds to the diffuse effect, (images, draws, outputs, rows)."""
    each = latent["diffuse_z"].split([len(part.basis.index) for part in prior.parts], 2)
    alone = (torch.cat([x * (x is own) for x in each], 2) for own in each)
    return torch.stack([path.project(latent | {"diffuse_z": z}, images) for z in alone])


def for_new_rows(model: SVNN, draws: xr.Dataset, inputs: Sequence[Any]) -> xr.Dataset:
    """The draws, with `Intercepts.evenly` in the slots that no data bear on, and with any `person_effects`."""
    if model.intercepts is None:
        return draws
    if (path := model.diffuse) and path.parts > 1:
        chunks = in_chunks(draws, 16 * path.outputs * max(len(inputs[0]), len(path.gains)))
        effects = torch.cat([path.person_effects(path.project(x, inputs[0]), inputs[1]) for x in chunks])
        by_chain = effects.unflatten(0, (draws.sizes["chain"], -1)).numpy()
        draws = draws.assign(person_effects=(("chain", "draw", "output", "person"), by_chain))
    site = draws["group_z"].copy()
    chains, count, outputs, _ = site.shape
    even = model.intercepts.evenly(chains * count, outputs)
    site.values[..., model.intercepts.new] = even.reshape(chains, count, outputs, -1)
    return draws.assign(group_z=site)


def _slopes(
    model: SVNN, outcome: Outcome, latent: dict[str, Tensor], projected: Tensor, *covariates: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    with torch.enable_grad():
        projected = projected.detach().requires_grad_()
        alone = model.head(latent, projected)  # the slopes are those for a new person
        predictor = outcome.response(
            alone + (model.head(latent, projected, *covariates) - alone).detach(), latent
        )
        outputs = predictor.sum((0, 1))  # rows and draws are independent, so one pass serves them all
        slopes = torch.stack([torch.autograd.grad(x, projected, retain_graph=True)[0] for x in outputs], -1)
    # The squares of slopes on images in tiny units overflow a float32.
    flat = slopes[:, : model.prior.units].flatten(2).double()
    return slopes.mean(2).cpu().numpy(), (flat @ flat.mT / slopes.shape[2]).cpu().numpy()


def voxel_effects(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, varying: np.ndarray, device: torch.device = _CPU
) -> Iterator[VoxelEffects]:
    """A few draws at a time. Voxels that are not `varying` have weights from the prior alone, and count as unused.

    The variation is for a change in each voxel as the prior standardised it.
    """
    start = 0
    prior, counted = model.prior, torch.tensor(varying, device=device).unsqueeze(-1)
    gains = torch.tensor(prior.voxel_gains, device=device)
    for latent in in_chunks(draws, prior.units * max(prior.nodes, prior.functions, len(varying)), device):
        every = model.weights(latent).mul_(counted).contiguous()
        weights = every[..., : prior.units]
        mean, products = (
            torch.tensor(x[start : start + len(weights)], device=device)
            for x in (slopes.mean, slopes.products)
        )
        start += len(weights)
        size = products.amax((1, 2), keepdim=True)
        products = (products / size).nan_to_num().to(weights.dtype)
        variation = torch.linalg.vecdot(weights @ products, weights).clamp_(min=0).sqrt_() / gains
        largest = variation.amax(1, keepdim=True)
        relative = (variation / largest).nan_to_num()
        yield VoxelEffects(
            weights.ne(0).any(-1), every @ mean, relative, largest[:, 0] * size[:, 0, 0].sqrt()
        )
