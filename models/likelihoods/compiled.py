"""What the families' compiled kernels share, and how other compiled code calls a kernel.

A family's `compiled_kernel` is a `NamedTuple` of its constants, in the family's own file, with compiled methods:

`log_density(sites, predictor, y, counts)`
    Returns each row's log density, the slope of that in the row's predictor, and the gradient in the `sites` of the
    sum in which a row stands `counts` times. Several outputs lie end to end in the predictor and in its slopes.
`augment(sites, predictor, y, rng)`, which is optional
    Draws latent variables that make the trees' leaves conjugate. Returns each row's residual, each row's weight, and
    the variance at a weight of 1. The family's `augmentation` says what those mean.

numba compiles a caller once for each class of kernel, so no family can run another's code. It tells the classes apart
by name, so each needs a name of its own. The family's `distribution` states the mathematics, and tests hold the kernel
equal to it.
"""

import math
from enum import Enum, auto
from typing import Any

import numpy as np
from numba.extending import overload
from numpy import ndarray
from numpy.random import Generator

from pyrogrove.models.compiling import jit

Density = tuple[ndarray, ndarray, ndarray]
Augmented = tuple[ndarray, ndarray, float]

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FAR = 1e30  # the open end of an interval
_ROOT_HALF = math.sqrt(0.5)
_DEEP_TAIL = -35.0  # below this, the normal distribution function underflows

compiled = jit(error_model="numpy", nogil=True)


class Augmentation(Enum):
    """What the trees see of each row, given the latent variables that a kernel's `augment` draws."""

    NORMAL = auto()  # a normal residual, with one variance for all rows
    WEIGHTED = auto()  # a normal residual, whose precision is proportional to the row's weight
    COUNTS = auto()  # a Poisson rate in the place of the residual, and a count in the place of the weight


def log_density(kernel: Any, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
    """Call the kernel's method of this name, from compiled code too."""
    return kernel.log_density(sites, predictor, y, counts)


@overload(log_density)
def _log_density(kernel, sites, predictor, y, counts):  # type: ignore[no-untyped-def]
    method = kernel.instance_class.log_density
    return lambda kernel, sites, predictor, y, counts: method(kernel, sites, predictor, y, counts)


def augment(kernel: Any, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
    """Call the kernel's method of this name, from compiled code too."""
    return kernel.augment(sites, predictor, y, rng)


@overload(augment)
def _augment(kernel, sites, predictor, y, rng):  # type: ignore[no-untyped-def]
    method = kernel.instance_class.augment
    return lambda kernel, sites, predictor, y, rng: method(kernel, sites, predictor, y, rng)


@compiled
def empty_density(sites: ndarray, predictor: ndarray, y: ndarray) -> Density:
    """Allocate the three arrays that a kernel's `log_density` fills. The gradient in the sites starts at zero."""
    return np.empty(len(y)), np.empty(len(predictor)), np.zeros(len(sites))


@compiled
def digamma(x: float) -> float:
    """Return the derivative of the log gamma function, by its recurrence and its asymptotic series."""
    total = 0.0
    while x < 6:
        total -= 1 / x
        x += 1
    square = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@compiled
def _inverse_mills_ratio(z: float) -> float:
    """Return the normal density over its distribution function in the lower tail (Laplace's continued fraction)."""
    return -z - 1 / (z + 2 / (z + 3 / (z + 4 / z)))


@compiled
def log_normal_mass(low: float, high: float) -> tuple[float, float, float]:
    """Return the log probability that a standard normal lies between two ends, and its slopes in those ends."""
    flip = low + high > 0  # the lower tail keeps its digits
    a, b = (-high, -low) if flip else (low, high)
    if b < _DEEP_TAIL:
        by_a, by_b = _inverse_mills_ratio(a), _inverse_mills_ratio(b)
        share_below_a = min(math.exp((b - a) * (b + a) / 2) * by_b / by_a, 1 - 1e-15)
        value = -b * b / 2 - LOG_ROOT_TWO_PI + math.log((1 - share_below_a) / by_b)
        by_a, by_b = -by_a * share_below_a / (1 - share_below_a), by_b / (1 - share_below_a)
    else:
        mass, by_a = math.erfc(-b * _ROOT_HALF) / 2, 0.0
        if a > _DEEP_TAIL - 3:
            mass, by_a = mass - math.erfc(-a * _ROOT_HALF) / 2, -math.exp(-a * a / 2 - LOG_ROOT_TWO_PI)
        mass = max(mass, 1e-300)
        value, by_a, by_b = math.log(mass), by_a / mass, math.exp(-b * b / 2 - LOG_ROOT_TWO_PI) / mass
    return (value, -by_b, -by_a) if flip else (value, by_a, by_b)


@jit(error_model="numpy", _nrt=False)  # as the helpers of the tree sweep, which calls it
def normal_above(bound: float, rng: Generator) -> float:
    """Draw a standard normal above `bound`, by rejection from a normal or an exponential (Robert 1995)."""
    rate = (bound + math.sqrt(bound * bound + 4)) / 2
    while True:
        if bound < 0:
            z = rng.standard_normal()
            if z > bound:
                return z
        else:
            z = bound + rng.standard_exponential() / rate
            if rng.standard_exponential() > (z - rate) ** 2 / 2:
                return z
