"""From an SV-NN's draws to its predictions and to each voxel's effect on them.

Draws hold basis coefficients, not maps. So both are computed for a few draws at a time and reduced immediately.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
import xarray as xr
from sklearn.utils import gen_batches
from torch import Tensor

from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS, label_draws
from pyrogrove.analysis.posterior.groups import with_groups
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.cores import in_threads

Result = TypeVar("Result")
_NUMBERS_AT_ONCE = 2**22
_MEAN_SLOPE = "mean_slope"  # costly enough to be computed once a draw, and kept with its summary
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Slopes:
    """The derivatives of the outcome's `response` in each unit's input, summarised over the training images.

    With the weights, this gives every voxel's effect, so that maps need no images.

    Attributes
    ----------
    mean
        (draws, maps, outputs), the mean of the derivatives. The maps are the units', then any diffuse effect's.
    products
        (draws, units, units), the mean of the products of the units' derivatives, summed over outputs.
    moderated
        (draws, maps, outputs, terms), the least-squares slopes of the derivatives in any moderators' terms.
    """

    mean: np.ndarray
    products: np.ndarray
    moderated: np.ndarray


class VoxelEffects(NamedTuple):
    """What each voxel does in some draws, on (draws, voxels, ...).

    Attributes
    ----------
    used
        Whether any unit gives the voxel a non-zero weight.
    effect
        The derivative of the response in the voxel, averaged over the images, (..., outputs).
    variation
        That derivative's root mean square, divided by the largest in the draw. This is the effect variation of Wu, Wu
        and Kang's equation (5), for small changes. It describes the network alone, without any diffuse effect.
    largest
        The largest root mean square in each draw, (draws,).
    """

    used: Tensor
    effect: Tensor
    variation: Tensor
    largest: Tensor


def _spans(draws: xr.Dataset, numbers_a_draw: int) -> list[tuple[int, slice]]:
    """Split all chains' draws, in order, into chunks that bound the memory: each is a chain and some of its draws."""
    chunks = gen_batches(draws.sizes["draw"], max(1, _NUMBERS_AT_ONCE // numbers_a_draw))
    return list(product(range(draws.sizes["chain"]), chunks))


def over_chunks(
    work: Callable[[dict[str, Tensor], slice], Result],
    draws: xr.Dataset,
    numbers_a_draw: int,
    device: torch.device = _CPU,
) -> Iterator[Result]:
    """Yield `work` on each chunk of draws, given as sites with one leading axis and as a slice of all the draws."""
    arrays, each = {str(name): site.to_numpy() for name, site in draws.data_vars.items()}, draws.sizes["draw"]

    def on_chunk(span: tuple[int, slice]) -> Result:
        chain, some = span
        latent = {name: torch.tensor(values[chain, some], device=device) for name, values in arrays.items()}
        return work(latent, slice(chain * each + some.start, chain * each + some.stop))

    return (in_threads if device.type == "cpu" else map)(on_chunk, _spans(draws, numbers_a_draw))


def in_chunks(
    draws: xr.Dataset, numbers_a_draw: int, device: torch.device = _CPU
) -> Iterator[dict[str, Tensor]]:
    """Yield all chains' draws in order, as sites with one leading axis, in chunks that bound the memory."""
    return over_chunks(lambda latent, _: latent, draws, numbers_a_draw, device)


def _numbers_a_draw(model: SVNN, rows: int, parts: int = 1) -> int:
    """Estimate how many numbers one draw's predictions take, if each unit's input is kept in so many `parts`."""
    widest = max(model.prior.units * parts * model.likelihood.outputs, *model.dense_layers, 0)
    return max(16 * widest * rows, model.prior.units * model.prior.functions)


def projections(
    model: SVNN, draws: xr.Dataset, images: Images, then: Callable[..., Any] = lambda *both: both
) -> Iterator[Any]:
    """Yield a few draws at a time and the products of their weight maps with the images, or `then` of those two."""
    images = model.prior.pool(images)  # once, before the threads need it
    numbers = _numbers_a_draw(model, len(images))
    return over_chunks(
        lambda latent, _: then(latent, model.project(latent, images)), draws, numbers, images.device
    )


def _summary(model: SVNN, outcome: Outcome, latent: dict[str, Tensor], predictor: Tensor) -> Summary:
    return outcome.summarise(predictor.cpu(), {name: latent[name].cpu() for name in model.likelihood.sites})


def _joined(parts: Sequence[Summary]) -> Summary:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def summarise(
    model: SVNN, outcome: Outcome, draws: xr.Dataset, inputs: Sequence[Any], shift: Any = 0.0
) -> Summary:
    """Apply `Outcome.summarise` to all draws at the rows of `inputs`, after adding `shift` to their predictor."""

    def some(latent: dict[str, Tensor], projected: Tensor) -> Summary:
        predictor = model.head(latent, projected, *inputs[1:]).cpu()
        predictor += torch.tensor(shift, device="cpu").unsqueeze(-1)
        return _summary(model, outcome, latent, predictor)

    return _joined(list(projections(model, draws, inputs[0], some)))


def summary_and_slopes(
    model: SVNN, outcome: Outcome, draws: xr.Dataset, inputs: Sequence[Any]
) -> tuple[Summary, Slopes]:
    """Summarise the draws at the training rows and compute the slopes there, in one pass over the images."""

    def some(latent: dict[str, Tensor], projected: Tensor) -> tuple[Summary, tuple[np.ndarray, ...]]:
        predictor = model.head(latent, projected, *inputs[1:])
        summary = _summary(model, outcome, latent, predictor)
        if model.covariates:
            summary = {**summary, _MEAN_SLOPE: outcome.mean_slope(summary)}
        return summary, _slopes(model, outcome, latent, projected, predictor, *inputs[1:])

    summaries, slopes = zip(*projections(model, draws, inputs[0], some), strict=True)
    return _joined(summaries), Slopes(*map(np.concatenate, zip(*slopes, strict=True)))


def identified(
    model: SVNN, outcome: Outcome, covariates: Covariates | None, draws: xr.Dataset, summary: Summary
) -> xr.Dataset:
    """Label the quantities that mean the same in every chain: the `summary`, scales and covariate effects."""
    latent = {str(name): site.to_numpy() for name, site in draws.items()}
    summary = dict(summary)
    mean_slope = summary.pop(_MEAN_SLOPE, None)
    found = label_draws(outcome, draws.sizes["chain"], summary)
    for name, values in model.prior.hyperparameters(latent).items():
        found[name] = (*SAMPLE_DIMS, "image")[: values.ndim], values
    if model.diffuse:
        scales = model.diffuse.scales({"diffuse_scale_z": torch.tensor(latent["diffuse_scale_z"])}).numpy()
        found["diffuse_scale"] = (*SAMPLE_DIMS, "diffuse_part"), outcome.scale * scales.astype(float)
        if model.diffuse.parts > 1:
            found["diffuse_part"] = ["between", "within"]
        else:
            found = found.squeeze("diffuse_part")
    if covariates is not None and model.moderation:
        scales = model.moderation.scales(
            {"moderator_scale_z": torch.tensor(latent["moderator_scale_z"])}
        ).numpy()
        found["moderator_scale"] = (*SAMPLE_DIMS, "moderator"), scales.astype(float)
        found["moderator"] = covariates.moderator_names
    if covariates is not None and model.intercepts:
        names = ("group_scale_z", "group_z", *model.likelihood.sites)
        sites = {name: torch.tensor(np.concatenate(latent[name])) for name in names}
        sds = model.intercepts.median * sites["group_scale_z"].exp().numpy()
        values, residual = model.intercepts.values(sites).numpy(), model.likelihood.residual_variance(sites)
        found = with_groups(found, outcome, covariates.groupings, sds, values, residual)
    if covariates is None or not model.covariates:
        return found
    estimated = np.isfinite(covariates.scale)
    own = {name: torch.tensor(x) for name, x in latent.items() if x.ndim == 2 or name == "covariate_z"}
    effect = model.covariate_effects(own).numpy() * (outcome.scale / covariates.scale)
    effect = effect.swapaxes(2, 3)[:, :, estimated]
    mean_slope = outcome.mean_slope(summary) if mean_slope is None else mean_slope
    effect = model.likelihood.contrasts(effect) * mean_slope.reshape(len(effect), -1, 1, 1)
    axes = (*SAMPLE_DIMS, "covariate", "category" if outcome.classes is not None else "contrast")
    found["covariate_effect"] = (axes[:3], effect[..., 0]) if effect.shape[-1] == 1 else (axes, effect)
    return found.assign_coords(covariate=covariates.names[estimated])


def with_contributions(
    posterior: xr.Dataset, model: SVNN, outcome: Outcome, draws: xr.Dataset, images: Images
) -> xr.Dataset:
    """Add each image's `image_contribution` to the posterior, if a subject has several images.

    That is the standard deviation, over the training rows, of the change in the response when the image is replaced by
    its mean.
    """
    if len(model.prior.parts) == 1:
        return posterior
    prior, found = cast(JointPrior, model.prior), []
    for latent in in_chunks(draws, _numbers_a_draw(model, len(images), len(prior.parts)), images.device):
        products = prior.products(latent, images)
        if (
            model.diffuse
        ):  # An image's part of the diffuse effect is what remains with the others' weights at zero.
            each = latent["diffuse_z"].split([len(part.basis.index) for part in prior.parts], 2)
            alone = (torch.cat([x * (x is own) for x in each], 2) for own in each)
            diffuse = torch.stack([model.diffuse.project(latent | {"diffuse_z": z}, images) for z in alone])
            products = torch.cat([products, diffuse], 2)
        whole, *without = (
            outcome.response(model.head(latent, products.sum(0) - own), latent) for own in (0, *products)
        )
        lost = whole.unsqueeze(1) - torch.stack(without, 1)
        found.append(lost.var(2, correction=0).mean(2).sqrt().cpu().numpy())
    sizes = outcome.scale * np.concatenate(found).reshape(draws.sizes["chain"], -1, len(prior.parts))
    return posterior.assign(image_contribution=(("chain", "draw", "image"), sizes))


def for_new_rows(model: SVNN, draws: xr.Dataset, inputs: Sequence[Any]) -> xr.Dataset:
    """Prepare the draws for prediction: give new levels evenly spread intercepts, and add any `person_effects`."""
    if model.intercepts is None:
        return draws
    if (path := model.diffuse) and path.parts > 1:
        chunks = in_chunks(draws, 16 * path.outputs * max(len(inputs[0]), len(path.gains)))
        effects = torch.cat([path.person_effects(path.project(x, inputs[0]), inputs[1]) for x in chunks])
        by_chain = effects.unflatten(0, (draws.sizes["chain"], -1)).numpy()
        draws = draws.assign(person_effects=(("chain", "draw", "output", "person"), by_chain))
    site = draws["group_z"].copy()
    chains, count, outputs, _ = site.shape
    even = model.intercepts.new_level_quantiles(chains * count, outputs)
    site.values[..., model.intercepts.new] = even.reshape(chains, count, outputs, -1)
    return draws.assign(group_z=site)


def _slopes(
    model: SVNN,
    outcome: Outcome,
    latent: dict[str, Tensor],
    projected: Tensor,
    predictor: Tensor,
    *table: Tensor,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Slopes` for a few draws, at the training rows' `predictor`."""
    with torch.enable_grad():
        projected = projected.detach().requires_grad_()
        alone = model.head(
            latent, model.moderated(latent, projected, *table)
        )  # The slopes are those for a new person.
        response = outcome.response(alone + (predictor - alone).detach(), latent)
        outputs = response.sum((0, 1))  # Rows and draws are independent, so one pass serves them all.
        slopes = torch.stack([torch.autograd.grad(x, projected, retain_graph=True)[0] for x in outputs], -1)
    # The squares of slopes on images in tiny units overflow a float32.
    flat = slopes[:, : model.prior.units].flatten(2).double()
    mean, terms = slopes.mean(2), np.zeros((slopes.shape[2], 0), np.float32)
    if model.moderation:
        terms = model.moderation.terms(table[0]).cpu().numpy()
    moderated = (slopes - mean.unsqueeze(2)).mT.cpu().numpy() @ np.linalg.pinv(terms).T
    return mean.cpu().numpy(), (flat @ flat.mT / slopes.shape[2]).cpu().numpy(), moderated


def voxel_effects(
    model: SVNN,
    draws: xr.Dataset,
    slopes: Slopes,
    varying: np.ndarray,
    device: torch.device = _CPU,
    then: Callable[[VoxelEffects], Any] = lambda effects: effects,
) -> Iterator[Any]:
    """Yield the `VoxelEffects` of a few draws at a time, or what `then` reduces them to.

    Voxels that are not `varying` have weights from the prior alone, and count as unused. The variation is that for a
    change in each voxel on the scale to which the prior standardised it.
    """
    prior, counted = model.prior, torch.tensor(varying, device=device).unsqueeze(-1)
    gains = torch.tensor(prior.voxel_gains, device=device)

    def of_chunk(latent: dict[str, Tensor], some: slice) -> Any:
        every = model.weights(latent).mul_(counted).contiguous()
        weights = every[..., : prior.units]
        mean, products = (torch.tensor(x[some], device=device) for x in (slopes.mean, slopes.products))
        size = products.amax((1, 2), keepdim=True)
        products = (products / size).nan_to_num().to(weights.dtype)
        variation = torch.linalg.vecdot(weights @ products, weights).clamp_(min=0).sqrt_() / gains
        largest = variation.amax(1, keepdim=True)
        relative = (variation / largest).nan_to_num()
        used = weights.ne(0).any(-1)
        return then(VoxelEffects(used, every @ mean, relative, largest[:, 0] * size[:, 0, 0].sqrt()))

    return over_chunks(of_chunk, draws, prior.units * max(prior.nodes, prior.functions, len(varying)), device)
