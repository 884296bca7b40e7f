"""Problems whose true regions are known: ellipsoids planted in real lesion maps, or in smooth noise."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from harness import cached
from real_studies import stroke_study
from scipy import ndimage, stats

from pyrogrove.datasets import Space
from pyrogrove.datasets.maskers.reading import read_training_images
from pyrogrove.datasets.maskers.stacks import stack_images
from pyrogrove.datasets.simulation import smooth_noise

R2 = 0.4
#: A region's share of the voxels, and its longest axis over its shortest.
SHARES = {"lesions": (0.005, 0.02), "smooth": (0.02, 0.06)}
ELONGATION = 3.0
#: Outcomes that follow a lesion's millilitres, wherever it lies.
BY_SIZE = {"size": np.abs, "root": np.sqrt, "log": np.log, "ceiling": lambda ml: np.tanh(ml / 30)}


class Design(NamedTuple):
    images: str
    n: int
    regions: int
    outcome: str
    seed: int


class Problem(NamedTuple):
    """`X` goes to an estimator, and `voxels` are its values in `space`. `truth` numbers the regions from 1.

    `effects` are the changes in a linear outcome for one unit more throughout each region.
    """

    X: Any
    y: np.ndarray
    voxels: np.ndarray
    space: Space
    truth: np.ndarray
    effects: np.ndarray


def designs(images, repeats):
    """List each design `repeats[n]` times, for n images. `find_regions` was developed on seeds below 2,000."""
    cells = itertools.product(range(max(repeats.values())), (1, 2, 3), ("linear", "saturating"), (200, 944))
    return [
        Design(images, n, count, outcome, 9000 + at)
        for at, (repeat, count, outcome, n) in enumerate(cells)
        if repeat < repeats[n]
    ]


@cached
def lesion_maps(voxel_mm):
    return stack_images(stroke_study().X["image"].tolist(), voxel_mm=voxel_mm)


def ellipsoid(space, centre, voxels, rng):
    points = np.argwhere(space.mask)
    turn = stats.special_ortho_group.rvs(points.shape[1], random_state=rng)
    axes = ELONGATION ** rng.random(points.shape[1])
    nearest = np.argsort(np.linalg.norm((points - points[centre]) @ turn / axes, axis=1), kind="stable")
    return space.unmask(np.isin(np.arange(len(points)), nearest[:voxels]))


def problem(design, voxel_mm=8, side=30):
    """Plant regions where the images vary, at least two voxels apart, with equal effects on the outcome.

    A lesion saturates once it covers a third of its region. In smooth images a region's sign is random.
    """
    rng, lesions = np.random.default_rng(design.seed), design.images == "lesions"
    if lesions:
        maps = lesion_maps(voxel_mm)
        X = maps[np.sort(rng.permutation(len(maps))[: design.n])]
    else:
        X = smooth_noise(design.n, (side, side), rng)
    images = read_training_images(X)
    voxels, space = images.voxels, images.space
    variance, truth, signal = voxels.var(0, dtype=float), np.zeros(space.mask.shape, int), np.zeros(design.n)
    slopes = []
    while truth.max() < design.regions:
        size = round(rng.uniform(*SHARES[design.images]) * len(variance))
        region = ellipsoid(space, rng.choice(len(variance), p=variance / variance.sum()), size, rng)
        if truth[ndimage.binary_dilation(region, iterations=2)].any():
            continue
        truth[region], load = truth.max() + 1, voxels[:, region[space.mask]].mean(1, dtype=float)
        if design.outcome == "saturating":
            load = np.minimum(load, 1 / 3) if lesions else np.tanh(2 * stats.zscore(load))
        sign = 1 if lesions else rng.choice([-1, 1])
        signal += stats.zscore(load) * sign
        slopes.append(sign / load.std())
    y = rng.standard_normal(design.n)
    if design.outcome in BY_SIZE:
        signal = BY_SIZE[design.outcome](images.sums.astype(float) * space.geometry.millilitres)
    if signal.any():
        y = np.sqrt(R2) * stats.zscore(signal) + np.sqrt(1 - R2) * y
    return Problem(X, y, voxels, space, truth, np.sqrt(R2) * np.array(slopes) / signal.std())
