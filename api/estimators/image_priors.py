"""What an image model takes from its settings and its training data before it is sampled."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from pyrogrove.datasets.geometry.space import Space
from pyrogrove.inference import MAP
from pyrogrove.inference.sampling import resolve_backend
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.spatial.ridge import Ridge
from pyrogrove.models.spatial.standardising import Standardiser

Prior = SpatialPrior | JointPrior
_OF_THE_FIELD = ("kernel", "length_scale", "prior_inclusion", "threshold", "grid")
#: A grouping is one of repeated scans if so many of its levels repeat, and they hold at most so many rows on average.
_FEWEST_REPEATED, _MOST_SCANS = 10, 20


def lesion_layer(wanted: bool | str, space: Space) -> int | None:
    """Which of a subject's images gives the lesion volume, if any: the first lesion map, or on request the first."""
    if wanted not in ("auto", True, False):
        raise ValueError(f"lesion_volume must be 'auto', True or False; got {wanted!r}.")
    lesions = [layer.sparse for layer in space.layers.values()]
    return int(np.argmax(lesions)) if wanted and (any(lesions) or wanted != "auto") else None


def weight_prior(
    settings: Mapping[str, Any],
    space: Space,
    images: Images,
    outcome: Outcome,
    covariates: np.ndarray,
    units: int,
    fine: np.ndarray,
) -> Prior:
    """That of the units' maps. "auto" does not standardise lesion maps: a rare lesion must have little say.

    The sampling grid has a node at each of the `fine` voxels.
    """
    power = settings["scaling_power"]
    if power != "auto" and not (isinstance(power, Real) and 0 <= float(power) <= 1):
        raise ValueError(f"scaling_power must be 'auto', or lie between 0 and 1; got {power!r}.")
    slopes, parts = outcome.likelihood.first_slopes(torch.tensor(outcome.coded)).numpy(), []
    for layer, span in zip(space.layers.values(), space.spans, strict=True):
        field = {name: settings[name] for name in _OF_THE_FIELD} | layer.geometry.prior_layout(layer.mask)
        nodes = fine[(span.start <= fine) & (fine < span.stop)] - span.start
        part = SpatialPrior.on(layer.mask, units=units, fine=nodes, **field)
        own, groups = (
            0.0 if layer.sparse and power == "auto" else power,
            layer.geometry.unit_groups(layer.mask),
        )
        if own or groups.any():
            pooled = part.pool(images if len(space.layers) == 1 else images.part(span))
            standardiser = Standardiser(pooled, part.interpolation, groups)
            own = standardiser.learn_power(slopes, covariates) if own == "auto" else float(own)
            part = replace(part, gains=standardiser.gains(own), scaling_power=own)
        parts.append(part)
    return parts[0] if len(parts) == 1 else JointPrior.of(parts, images)


def diffuse_effect(
    settings: Mapping[str, Any],
    space: Space,
    images: Images,
    outcome: Outcome,
    levels: np.ndarray,
    prior: Prior,
) -> Diffuse | None:
    """`levels` are (rows, groupings).

    "auto" gives lesion maps none, since their diffuse effect is their volume. Nor does it give one to a search for the
    mode, where the path would run through every training row and leave no noise.
    """
    if (wanted := settings["diffuse"]) not in ("auto", True, False):
        raise ValueError(f"diffuse must be 'auto', True or False; got {wanted!r}.")
    at_mode = isinstance(resolve_backend(settings["inference"]), MAP)
    used = [bool(wanted) and not (wanted == "auto" and (at_mode or x.sparse)) for x in space.layers.values()]
    if not any(used):
        return None
    gains = np.concatenate([own * use for own, use in zip(_gains(prior), used, strict=True)])
    likelihood, pooled = outcome.likelihood, prior.pool(images)
    path = Diffuse.of(pooled, gains, likelihood.outputs, likelihood.typical_scale, prior.interpolation)
    sizes = [np.bincount(codes) for codes in levels.T.astype(int)] if settings["within_between"] else []
    repeated = [
        at for at, x in enumerate(sizes) if (x > 1).sum() >= _FEWEST_REPEATED and x.mean() <= _MOST_SCANS
    ]
    if not repeated:
        return path
    finest = max(repeated, key=lambda at: len(sizes[at]))
    return path.split_by(finest - len(sizes), levels[:, finest].astype(int), pooled)


def with_tuned_warp(outcome: Outcome, images: Images, covariates: np.ndarray, prior: Prior) -> Outcome:
    """Judged by a ridge regression's marginal likelihood."""
    if outcome.warp is None:
        return outcome
    ridge = Ridge(prior.pool(images), np.concatenate(_gains(prior)), covariates)
    return replace(outcome, warp=outcome.warp.tuned(outcome.observed, ridge.rows, ridge.log_evidence))


def _gains(prior: Prior) -> list[np.ndarray]:
    """At the nodes of each of a subject's images."""
    parts = prior.parts if isinstance(prior, JointPrior) else (prior,)
    return [np.ones(len(x.basis.index)) if x.gains is None else x.gains for x in parts]
