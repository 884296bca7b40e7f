"""`Moderation.applied` in compiled code, between the products with the images and the head."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled
from pyrogrove.models.spatial.products import Stage
from pyrogrove.models.svnn.compiled_head import Batch, softplus
from pyrogrove.models.svnn.moderation import Moderation


class Gains(NamedTuple):
    """Where the `scales` and the `slopes` γ start in a position. `terms` is c, (terms, rows)."""

    scales: int
    slopes: int
    sharpness: float
    owners: ndarray
    terms: ndarray


def moderation_stage(
    moderation: Moderation, starts: dict[str, int], batch: Batch, products: ndarray, stages: Sequence[Stage]
) -> Stage:
    """Wrap the `stages` that add to the `products` (chains, maps, rows), so that they reach the `batch` moderated."""
    terms = (moderation.coding.T @ batch.covariates).astype(products.dtype)
    places = starts["moderator_scale_z"], starts["moderator_z"]
    shared = batch, Gains(*places, float(moderation.sharpness), moderation.owners, terms), products
    return Stage(
        [
            partial(products.fill, 0),
            *(x for stage in stages for x in stage.forward),
            partial(_apply, *shared),
        ],
        [partial(_pull_back, *shared), *(x for stage in stages for x in stage.backward)],
    )


@compiled
def _fill_gain(gains: Gains, z: ndarray, k: int, units: int, gain: ndarray) -> None:
    gain.fill(1 if k < units else 0)
    for j, owner in enumerate(gains.owners):
        scale = softplus(z[gains.scales + owner], gains.sharpness)[0]
        slope = gain.dtype.type(scale * z[gains.slopes + k * len(gains.owners) + j])
        for i in range(len(gain)):
            gain[i] += slope * gains.terms[j, i]


@compiled
def _apply(batch: Batch, gains: Gains, products: ndarray) -> None:
    units, gain = batch.projected.shape[1], np.empty_like(products[0, 0])
    for c in range(len(products)):
        for k in range(products.shape[1]):
            _fill_gain(gains, batch.position[c], k, units, gain)
            out, own = batch.projected[c, k % units], products[c, k]
            for i in range(len(gain)):
                out[i] += gain[i] * own[i]


@compiled
def _pull_back(batch: Batch, gains: Gains, products: ndarray) -> None:
    """Replace the `products` with the slopes in them, and fill the gradient in the moderation's sites."""
    units, gain = batch.projected.shape[1], np.empty_like(products[0, 0])
    for c in range(len(products)):
        z, gradient = batch.position[c], batch.gradient[c]
        for owner in gains.owners:
            gradient[gains.scales + owner] = 0
        for k in range(products.shape[1]):
            given, own = batch.projected[c, k % units], products[c, k]
            for j, owner in enumerate(gains.owners):
                at, total = gains.slopes + k * len(gains.owners) + j, gain.dtype.type(0)
                for i in range(len(gain)):
                    total += given[i] * own[i] * gains.terms[j, i]
                scale, by_scale = softplus(z[gains.scales + owner], gains.sharpness)
                gradient[at] = total * scale
                gradient[gains.scales + owner] += total * z[at] * by_scale
            _fill_gain(gains, z, k, units, gain)
            for i in range(len(gain)):
                own[i] = given[i] * gain[i]
