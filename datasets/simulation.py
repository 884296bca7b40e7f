"""Simulated studies whose true regions are known."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pyrogrove.datasets.images.meshes import TEMPLATE, read_mesh
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker


class Simulation(NamedTuple):
    """A simulated study.

    Attributes
    ----------
    images : ndarray of shape (n, *shape)
        One image for each subject.
    y : ndarray of shape (n,)
        The outcomes.
    truth : ndarray of bool, of an image's shape
        The voxels on which the outcome depends.
    """

    images: np.ndarray
    y: np.ndarray
    truth: np.ndarray


def smooth_noise(n: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian images of unit variance, with the correlation exp(-d² / 2) at a distance of d voxels."""
    images = rng.standard_normal((n, *shape), dtype=np.float32)
    for size in shape:
        root = linalg.cholesky(linalg.toeplitz(np.exp(-0.5 * np.arange(size) ** 2)))
        images = np.tensordot(images, root.astype(np.float32), axes=(1, 0))
    return images


def simulate_regions(
    n: int = 200, *, noise: float | None = None, random_state: int | None = None
) -> Simulation:
    """Simulate the study of Wu, Wu and Kang (2025, section 5.1): a square and a triangle in 30 × 30 images.

    The signal is 6 sin(1 + 3 m₁) - 3 exp(m₂) - 2, where m₁ and m₂ are the means of the two regions.

    Parameters
    ----------
    n : int, default=200
        The number of images.
    noise : float or None, default=None
        With None, the outcome is 1 where the signal is positive and 0 elsewhere, as in the paper. With a number, it
        is the signal plus Gaussian noise of that standard deviation. The signal's own is about 1.65.
    random_state : int or None, default=None
        The seed of the random numbers.

    Returns
    -------
    Simulation
        The `images` (n, 30, 30), the outcomes `y`, and the two regions as `truth`.

    Examples
    --------
    >>> from pyrogrove.datasets import simulate_regions
    >>> images, y, truth = simulate_regions(50, random_state=0)
    >>> images.shape, int(truth.sum())
    ((50, 30, 30), 100)
    """
    rng = np.random.default_rng(random_state)
    row, column = np.indices((30, 30))
    square = (row >= 3) & (row <= 10) & (column >= 3) & (column <= 10)
    triangle = (row <= 26) & (np.abs(column - 22) <= row - 21)
    truth = square | triangle
    images = smooth_noise(n, truth.shape, rng)
    images[:, truth] += rng.standard_normal((n, truth.sum()), dtype=np.float32)
    images /= 2
    signal = 6 * np.sin(1 + 3 * images[:, square].mean(1)) - 3 * np.exp(images[:, triangle].mean(1)) - 2
    y = (signal > 0).astype(int) if noise is None else signal + noise * rng.standard_normal(n)
    return Simulation(images, y, truth)


def plant_outcome(voxels: np.ndarray, effect: np.ndarray, r2: float, rng: np.random.Generator) -> np.ndarray:
    """Return an outcome of unit variance, of which the linear `effect` (p,) of `voxels` (n, p) explains `r2`."""
    if not 0 <= r2 <= 1:
        raise ValueError(f"r2 must lie between 0 and 1; got {r2!r}.")
    used = np.flatnonzero(effect)
    signal = voxels[:, used].astype(float) @ effect[used]
    if r2 > 0 and not signal.std() > 0:
        raise ValueError("The images do not vary in the planted region, so it can explain nothing.")
    signal = (signal - signal.mean()) / (signal.std() or 1.0)
    return np.sqrt(r2) * signal + np.sqrt(1 - r2) * rng.standard_normal(len(voxels))


def simulate_planted(
    effect: np.ndarray, n: int = 200, *, r2: float = 0.8, random_state: int | None = None
) -> Simulation:
    """Simulate images of smooth noise, and a continuous outcome that depends on them linearly.

    Parameters
    ----------
    effect : ndarray
        Each voxel's weight. Its shape is that of the images, and its scale does not matter.
    n : int, default=200
        The number of images.
    r2 : float, default=0.8
        The share of the outcome's variance that the images explain. With 0, the outcome is pure noise.
    random_state : int or None, default=None
        The seed of the random numbers.

    Returns
    -------
    Simulation
        The `images` (n, *effect.shape), the outcomes `y` of unit variance, and the voxels with an effect as `truth`.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove.datasets import simulate_planted
    >>> effect = np.zeros((12, 12))
    >>> effect[3:6, 3:6] = 1
    >>> simulate_planted(effect, n=40, random_state=0).images.shape
    (40, 12, 12)
    """
    rng = np.random.default_rng(random_state)
    effect = np.asarray(effect, dtype=float)
    images = smooth_noise(n, effect.shape, rng)
    y = plant_outcome(images.reshape(n, -1), effect.ravel(), r2, rng)
    return Simulation(images, y, (effect != 0) & (r2 > 0))


def surface_noise(n: int, surface: SurfaceMasker, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian maps (n, elements) of unit variance, after so many `steps` of averaging with the neighbours."""
    inside = surface.usable
    step = surface.links[inside][:, inside] + sparse.eye_array(inside.sum())
    step = (sparse.diags_array(1 / step.sum(1)) @ step).astype(np.float32)
    values = rng.standard_normal((inside.sum(), n), dtype=np.float32)
    for _ in range(steps):
        values = step @ values
    maps = np.zeros((n, len(inside)), np.float32)
    maps[:, inside] = values.T / values.std()
    return maps


def surface_patch(surface: SurfaceMasker, size: int, centre: int) -> np.ndarray:
    """Return the mask of the `size` elements that are nearest to `centre`, along the surface."""
    inside = surface.usable
    distance = np.full(len(inside), np.inf)
    distance[inside] = surface.distances(inside, int(inside[:centre].sum()))
    return np.isfinite(distance) & (distance <= np.sort(distance)[size - 1])


def simulate_surface(n: int = 300, *, r2: float = 0.8, random_state: int | None = None) -> Simulation:
    """Simulate smooth noise on fsaverage5, and a continuous outcome that depends on one patch of 150 vertices.

    The patch lies anywhere on the cortex, and the medial wall is zero. Fit the result with `mesh="fsaverage5"`.

    Parameters
    ----------
    n : int, default=300
        The number of subjects.
    r2 : float, default=0.8
        The share of the outcome's variance that the patch explains.
    random_state : int or None, default=None
        The seed of the random numbers.

    Returns
    -------
    Simulation
        The `images` (n, 20484) with the left hemisphere first, the outcomes `y`, and the patch as `truth`.
    """
    rng, surface = np.random.default_rng(random_state), SurfaceMasker(read_mesh(TEMPLATE))
    truth = surface_patch(surface, 150, int(rng.choice(np.flatnonzero(surface.usable))))
    images = surface_noise(n, surface, 6, rng)
    return Simulation(images, plant_outcome(images, truth.astype(float), r2, rng), truth & (r2 > 0))
