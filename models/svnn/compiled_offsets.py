"""The diffuse effect and the random intercepts in compiled code. Both add to the offset of a `Batch`."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled, in_place
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.products import Stage
from pyrogrove.models.svnn.compiled_head import Batch, softplus


class Scales(NamedTuple):
    """A diffuse effect's scales, whose latents begin at `start`. The terms of each part lie between its `bounds`."""

    start: int
    sharpness: float
    typical: float
    bounds: ndarray


def diffuse_stage(diffuse: Any, starts: dict[str, int], batch: Batch, images: Images) -> Stage:
    """Set the offset to the diffuse effect or, if that is integrated out, set its signal along each axis."""
    bounds = np.searchsorted(diffuse.part_of_term, np.arange(diffuse.parts + 1))
    scales = Scales(starts["diffuse_scale_z"], float(diffuse.sharpness), float(diffuse.typical_scale), bounds)
    if "diffuse_z" not in starts:
        forward = partial(_set_signal, batch, scales, diffuse.singular.astype(float))
        return Stage([forward], [partial(_pull_back_signal, batch, scales)])
    scaled, by_scaled = np.zeros((2, len(batch.position), diffuse.outputs, bounds[-1]), batch.position.dtype)
    product, shared = (
        diffuse.compiled(scaled, by_scaled, images, batch.offset),
        (batch, scales, starts["diffuse_z"]),
    )
    return Stage(
        [partial(_scale_latents, *shared, scaled), *product.forward],
        [*product.backward, partial(_pull_back_latents, *shared, by_scaled)],
    )


@in_place
def _set_signal(batch: Batch, scales: Scales, singular: ndarray) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        for part in range(len(scales.bounds) - 1):
            scale = scales.typical * softplus(z[scales.start + part], scales.sharpness)[0]
            for axis in range(scales.bounds[part], scales.bounds[part + 1]):
                batch.signal[c, axis] = scale * singular[axis]


@in_place
def _pull_back_signal(batch: Batch, scales: Scales) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        for part in range(len(scales.bounds) - 1):
            by_log_scale = 0.0
            for axis in range(scales.bounds[part], scales.bounds[part + 1]):
                by_log_scale += batch.signal[c, axis]
            scale, slope = softplus(z[scales.start + part], scales.sharpness)
            batch.gradient[c, scales.start + part] = by_log_scale * slope / max(scale, 1e-300)


@in_place
def _scale_latents(batch: Batch, scales: Scales, start: int, scaled: ndarray) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        for part in range(len(scales.bounds) - 1):
            scale = z.dtype.type(scales.typical * softplus(z[scales.start + part], scales.sharpness)[0])
            first, stop = scales.bounds[part], scales.bounds[part + 1]
            for o in range(scaled.shape[1]):
                own, out = z[start + o * scaled.shape[2] + first :], scaled[c, o, first:stop]
                for i in range(len(out)):
                    out[i] = scale * own[i]


@in_place
def _pull_back_latents(batch: Batch, scales: Scales, start: int, by_scaled: ndarray) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        for part in range(len(scales.bounds) - 1):
            height, slope = softplus(z[scales.start + part], scales.sharpness)
            first, stop = scales.bounds[part], scales.bounds[part + 1]
            scale, by_scale = z.dtype.type(scales.typical * height), z.dtype.type(0)
            for o in range(by_scaled.shape[1]):
                at = start + o * by_scaled.shape[2] + first
                own, by_own, given = z[at:], batch.gradient[c, at:], by_scaled[c, o, first:stop]
                for i in range(len(given)):
                    by_own[i] = scale * given[i]
                    by_scale += own[i] * given[i]
            batch.gradient[c, scales.start + part] = by_scale * scales.typical * slope


class Slots(NamedTuple):
    """Random intercepts: where their `scales` and `values` start in a position, and the rest as in `Intercepts`."""

    scales: int
    values: int
    median: float
    owners: ndarray
    places: ndarray


def intercepts_stage(intercepts: Intercepts, starts: dict[str, int], batch: Batch, table: ndarray) -> Stage:
    """Add the random intercepts to the offset. The `table` ends with each row's levels."""
    sites = starts["group_scale_z"], starts["group_z"]
    slots = Slots(*sites, float(intercepts.median), intercepts.owners, intercepts.places(table))
    return Stage([partial(_add_intercepts, batch, slots)], [partial(_pull_back_intercepts, batch, slots)])


@in_place
def _add_intercepts(batch: Batch, slots: Slots) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        for grouping in range(len(slots.places)):
            places = slots.places[grouping]
            sd = slots.median * math.exp(z[slots.scales + grouping])
            for o in range(batch.offset.shape[1]):
                for i, slot in enumerate(places):
                    batch.offset[c, o, i] += sd * z[slots.values + o * len(slots.owners) + slot]


@compiled
def _pull_back_intercepts(batch: Batch, slots: Slots) -> None:
    count, offset = len(slots.owners), batch.offset
    for c in range(len(batch.position)):
        z = batch.position[c]
        gradient = batch.gradient[c]
        gradient[slots.values : slots.values + offset.shape[1] * count].fill(0)
        for grouping in range(len(slots.places)):
            places = slots.places[grouping]
            sd, by_log_sd = slots.median * math.exp(z[slots.scales + grouping]), 0.0
            for o in range(offset.shape[1]):
                for i, slot in enumerate(places):
                    gradient[slots.values + o * count + slot] += sd * offset[c, o, i]
                    by_log_sd += sd * offset[c, o, i] * z[slots.values + o * count + slot]
            gradient[slots.scales + grouping] = by_log_sd
