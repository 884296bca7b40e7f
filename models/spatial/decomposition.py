"""From a kernel and a lattice to a truncated basis. No matrix is larger than one axis squared."""

import math

import numpy as np
from scipy import linalg, special

from pyrogrove.models.spatial.basis import REACH, Basis, unit_scale
from pyrogrove.models.spatial.kernels import Kernel, ModifiedSquaredExponential
from pyrogrove.models.spatial.lattice import Lattice
from pyrogrove.models.spatial.tables import table_nodes

#: The share of an axis's variance kept at a given length scale, and at the shortest that can be learnt.
KEPT_GIVEN, KEPT_SHORTEST = 0.999, 0.9
#: A learnt length scale is log-normal with this standard deviation, and is cut off below `SHORTEST` times its centre.
SPREAD, SHORTEST = 0.7, 1 / 3
#: Its centre is this many voxels, or as many more as keep the basis within these sizes.
CENTRE_VOXELS, MOST_FUNCTIONS, MOST_AN_AXIS = 3.0, 6000, 128
#: The curves of profiles are so smooth that finer weights could not be told apart.
MOST_ON_CURVES, FEWEST_A_CURVE = 1200, 24
_TABLE_ROWS = 33
_KEPT_HERMITE = 0.95
_LARGEST_BASIS = 20_000_000


def build_basis(kernel: Kernel, lattice: Lattice, length_scale: float | None = None) -> Basis:
    """Build the basis of a kernel for one length scale or, if that is None, for all that can be learnt."""
    if isinstance(kernel, ModifiedSquaredExponential):
        return _hermite_basis(kernel, lattice, length_scale)
    if length_scale is None:
        scales, counts = _learnable_scales(kernel, lattice)
    elif check_length_scale(length_scale) < 2 * lattice.resolution:
        raise ValueError(
            f"These points are placed on nodes {lattice.resolution:.3g} apart, which cannot carry a "
            f"length_scale of {length_scale:.3g}. Give at least twice that distance, or None to learn it."
        )
    else:
        scales, counts = np.array([float(length_scale)]), _counts(kernel, lattice, length_scale, KEPT_GIVEN)
    factors = [_factors(kernel, axis, scales, n) for axis, n in zip(lattice.smooth_axes, counts, strict=True)]
    if lattice.curves:
        factors.insert(0, np.tile(np.eye(lattice.separate, dtype=np.float32), (len(scales), 1, 1)))
    return Basis(tuple(factors), scales, lattice.index, np.ones(len(lattice.index), np.float32))


def check_length_scale(length_scale: float) -> float:
    if not 0 < length_scale < math.inf:
        raise ValueError(f"length_scale must be a positive number; got {length_scale!r}.")
    return length_scale


def scales_about(centre: float, longest: float = math.inf) -> np.ndarray:
    """Tabulate a learnt length scale over its latent, cut off above `longest` times its centre."""
    above, beyond = special.ndtr(-np.log([SHORTEST, longest]) / SPREAD)
    shares = beyond + (above - beyond) * special.ndtr(-table_nodes(_TABLE_ROWS, REACH))
    return centre * np.exp(-SPREAD * special.ndtri(shares))


def _gram(kernel: Kernel, axis: np.ndarray, length_scale: float) -> np.ndarray:
    return kernel.correlation(np.abs(axis[:, None] - axis[None]) / length_scale).prod(-1)


def _counts(kernel: Kernel, lattice: Lattice, length_scale: float, share: float) -> list[int]:
    """Count the eigenfunctions of each smooth axis that hold `share` of its variance."""
    spectra = [linalg.eigvalsh(_gram(kernel, axis, length_scale))[::-1] for axis in lattice.smooth_axes]
    return [int((values.cumsum() < share * values.sum()).sum()) + 1 for values in spectra]


def _learnable_scales(kernel: Kernel, lattice: Lattice) -> tuple[np.ndarray, list[int]]:
    centre = CENTRE_VOXELS * max(lattice.spacing, lattice.resolution)
    most = max(MOST_ON_CURVES / lattice.separate, FEWEST_A_CURVE) if lattice.curves else MOST_FUNCTIONS
    while True:
        counts = _counts(kernel, lattice, SHORTEST * centre, KEPT_SHORTEST)
        if math.prod(counts) <= most and max(counts) <= MOST_AN_AXIS:
            return scales_about(centre), counts
        centre *= 1.1


def _factors(kernel: Kernel, axis: np.ndarray, scales: np.ndarray, count: int) -> np.ndarray:
    """Return the leading eigenfunctions of one axis at each length scale, with rows of unit length."""
    factors: list[np.ndarray] = []
    for scale in scales:
        values, vectors = linalg.eigh(_gram(kernel, axis, scale))
        factor = (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :count]
        # A point far from all others may have no share in the leading functions; it then gets an even one.
        factor[np.linalg.norm(factor, axis=1) < 1e-9] = 1
        factor = factor / np.linalg.norm(factor, axis=1, keepdims=True)
        if factors:
            # Any rotation gives the same prior. This one changes the field least as the scale moves.
            factor = factor @ linalg.orthogonal_procrustes(factor, factors[-1])[0]
        factors.append(factor)
    return np.array(factors, dtype=np.float32)


def _hermite_basis(kernel: ModifiedSquaredExponential, lattice: Lattice, length_scale: float | None) -> Basis:
    if lattice.curves:
        raise ValueError(
            "The modified squared exponential cannot keep the curves of profiles apart. Use "
            "kernel='squared_exponential', or `profiles=False`."
        )
    if length_scale is not None:
        raise ValueError(
            "The modified squared exponential takes its length scale from `b`, so give no other."
        )
    dimensions = sum(axis.shape[1] for axis in lattice.axes)
    degree = _hermite_degree(kernel, dimensions) if kernel.degree is None else kernel.degree
    if (degree + 1) ** dimensions > _LARGEST_BASIS:
        raise ValueError(
            f"{kernel} needs degree {degree}, too many functions in {dimensions} dimensions. Give a smaller "
            "`degree`, or use kernel='squared_exponential', the same prior in far fewer functions."
        )
    axes = [_hermite_axis(kernel, x / lattice.radius, degree) for x in lattice.axes]
    factors, degrees = zip(*axes, strict=True)
    kept = np.flatnonzero(sum(np.ix_(*degrees)) <= degree)
    return Basis(
        factors=tuple(factor[None].astype(np.float32) for factor in factors),
        length_scales=np.array([lattice.radius / math.sqrt(2 * kernel.b)]),
        index=lattice.index,
        voxel_scale=unit_scale(factors, kept, lattice.index),
        kept=kept,
    )


def _hermite_degree(kernel: ModifiedSquaredExponential, dimensions: int) -> int:
    """Return the least total degree that keeps most of the variance at the image's centre."""
    by_degree = total = kernel.eigenfunctions(np.zeros(1), 2000)[0] ** 2
    for _ in range(dimensions - 1):
        total = np.convolve(total, by_degree)[: len(by_degree)]
    return int(np.searchsorted(total.cumsum(), _KEPT_HERMITE))


def _hermite_axis(
    kernel: ModifiedSquaredExponential, s: np.ndarray, degree: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the functions (nodes, functions) of one axis of the lattice, and the degree of each."""
    factor, degrees = np.ones((len(s), 1)), np.zeros(1, dtype=int)
    for column in s.T:
        left, right = np.nonzero(np.add.outer(degrees, np.arange(degree + 1)) <= degree)
        factor = factor[:, left] * kernel.eigenfunctions(column, degree)[:, right]
        degrees = degrees[left] + right
    return factor, degrees
