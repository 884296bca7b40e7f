"""Build an image model from an estimator's settings and its training data."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from pyrogrove.inference import MAP
from pyrogrove.inference.sampling import resolve_backend
from pyrogrove.inference.tables.problem import intercepts_for
from pyrogrove.inputs.images import ImageStudy
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.spatial.ridge import Ridge
from pyrogrove.models.spatial.standardising import Standardiser
from pyrogrove.models.svnn.model import ACTIVATIONS, SVNN, VolumeScale
from pyrogrove.models.svnn.moderation import Moderation
from pyrogrove.utils.settings import check_counts

Prior = SpatialPrior | JointPrior
_OF_THE_FIELD = ("kernel", "length_scale", "prior_inclusion", "threshold", "grid")
#: A grouping is one of repeated scans if so many of its levels repeat, and they hold at most so many rows on average.
_FEWEST_REPEATED, _MOST_SCANS = 10, 20


def build_model(
    study: ImageStudy, settings: Any, fine: np.ndarray, batch_size: int | None
) -> tuple[SVNN, Outcome]:
    """Give the model, whose grid has a node at each of the `fine` voxels, and the outcome with its tuned warp."""
    covariates, likelihood = study.masker.covariates, study.outcome.likelihood
    units, activation, dense_layers = _architecture(settings, likelihood.outputs)
    moderation, maps = None, units
    if covariates and covariates.moderators:
        owners = covariates.moderator_owners
        moderation = Moderation(covariates.moderator_coding, np.array(owners), units)
        maps *= 1 if activation else 1 + len(owners)
    prior = _weight_prior(study, settings, maps, fine)
    outcome = _with_tuned_warp(study, prior)
    levels = tuple(map(len, covariates.groupings.values())) if covariates else ()
    # A minibatch holds too few of a person's scans to give their mean.
    by_person = settings.within_between and (batch_size is None or batch_size >= len(study.fixed))
    model = SVNN(
        prior,
        likelihood,
        prior.image_scale(study.inputs[0]),
        activation,
        dense_layers,
        study.fixed.shape[1],
        intercepts=intercepts_for(levels, likelihood, outcome.coded),
        diffuse=_diffuse_effect(study, settings, prior, by_person),
        volume=VolumeScale(len(covariates.volume_names)) if covariates and covariates.volume else None,
        moderation=moderation,
        typical_scale=likelihood.typical_scale,
    )
    return model, outcome


def _architecture(settings: Any, outputs: int) -> tuple[int, str | None, tuple[int, ...]]:
    """Give the number of spatial units, the activation and the dense layers. A linear model has a unit an output."""
    if "activation" not in settings.get_params(deep=False):
        return outputs, None, ()
    activation, layers = settings.activation, settings.dense_layers
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}; got {activation!r}.")
    if np.ndim(layers) != 1:
        raise ValueError(f"dense_layers must be a sequence of widths, such as (64,); got {layers!r}.")
    units = max(8, 2 * outputs) if settings.hidden_units is None else settings.hidden_units
    check_counts(1, hidden_units=units, **{f"dense_layers[{at}]": width for at, width in enumerate(layers)})
    return int(units), activation, tuple(map(int, layers))


def _weight_prior(study: ImageStudy, settings: Any, units: int, fine: np.ndarray) -> Prior:
    """By default, lesion maps are not standardised, because a rare lesion must have little influence."""
    wanted, space, images = settings.scaling_power, study.masker.space, study.inputs[0]
    if wanted != "auto" and not (isinstance(wanted, Real) and 0 <= float(wanted) <= 1):
        raise ValueError(f"scaling_power must be 'auto', or lie between 0 and 1; got {wanted!r}.")
    slopes = study.outcome.likelihood.first_slopes(torch.tensor(study.outcome.coded)).numpy()
    parts = []
    for layer, span in zip(space.layers.values(), space.spans, strict=True):
        field = {name: getattr(settings, name) for name in _OF_THE_FIELD} | layer.geometry.prior_layout(
            layer.mask
        )
        nodes = fine[(span.start <= fine) & (fine < span.stop)] - span.start
        part = SpatialPrior.on(layer.mask, units=units, fine=nodes, **field)
        power = 0.0 if layer.sparse and wanted == "auto" else wanted
        groups = layer.geometry.unit_groups(layer.mask)
        if power or groups.any():
            standardiser = Standardiser(part.pool(images.part(span)), part.interpolation, groups)
            power = standardiser.learn_power(slopes, study.fixed) if power == "auto" else float(power)
            part = replace(part, gains=standardiser.gains(power), scaling_power=power)
        parts.append(part)
    return parts[0] if len(parts) == 1 else JointPrior.of(parts, images)


def _diffuse_effect(study: ImageStudy, settings: Any, prior: Prior, by_person: bool) -> Diffuse | None:
    """By default, lesion maps get none, because their diffuse effect is their volume.

    Nor does a search for the mode, in which the effect would fit every training row and leave no noise.
    """
    wanted = settings.diffuse
    if wanted not in ("auto", True, False):
        raise ValueError(f"diffuse must be 'auto', True or False; got {wanted!r}.")
    at_mode = isinstance(resolve_backend(settings.inference), MAP)
    layers = study.masker.space.layers.values()
    used = [not (at_mode or layer.sparse) if wanted == "auto" else bool(wanted) for layer in layers]
    if not any(used):
        return None
    gains = np.concatenate([own * use for own, use in zip(_gains(prior), used, strict=True)])
    likelihood, pooled = study.outcome.likelihood, prior.pool(study.inputs[0])
    effect = Diffuse.of(pooled, gains, likelihood.outputs, likelihood.typical_scale, prior.interpolation)
    levels = study.levels.T.astype(int)
    sizes = [np.bincount(codes) for codes in levels] if by_person else []
    repeated = [
        at for at, x in enumerate(sizes) if (x > 1).sum() >= _FEWEST_REPEATED and x.mean() <= _MOST_SCANS
    ]
    if not repeated:
        return effect
    finest = max(repeated, key=lambda at: len(sizes[at]))
    return effect.split_by(finest - len(sizes), levels[finest], pooled)


def _with_tuned_warp(study: ImageStudy, prior: Prior) -> Outcome:
    """Choose the warp's strength by the marginal likelihood of a ridge regression."""
    outcome = study.outcome
    if outcome.warp is None:
        return outcome
    ridge = Ridge(prior.pool(study.inputs[0]), np.concatenate(_gains(prior)), study.fixed)
    return replace(outcome, warp=outcome.warp.tuned(outcome.observed, ridge.rows, ridge.log_evidence))


def _gains(prior: Prior) -> list[np.ndarray]:
    """Give the gains at the nodes of each of a subject's images."""
    return [np.ones(len(x.basis.index)) if x.gains is None else x.gains for x in prior.parts]
