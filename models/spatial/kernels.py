"""Covariance kernels of the spatial prior. In two and three dimensions a kernel is the product over axes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


class Kernel(ABC):
    """A correlation function along one axis. To write a kernel of your own, subclass this and write `correlation`."""

    @abstractmethod
    def correlation(self, distance: np.ndarray) -> np.ndarray:
        """Evaluate the correlation.

        Parameters
        ----------
        distance : ndarray
            Distances along one axis, in units of the length scale.

        Returns
        -------
        ndarray
            The correlation at each distance.
        """


@dataclass(frozen=True)
class SquaredExponential(Kernel):
    """The squared exponential kernel exp(-r² / 2), which gives very smooth fields."""

    def correlation(self, distance: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * distance**2)


@dataclass(frozen=True)
class Exponential(Kernel):
    """The exponential kernel exp(-r), which gives rough fields that need many basis functions."""

    def correlation(self, distance: np.ndarray) -> np.ndarray:
        return np.exp(-distance)


@dataclass(frozen=True)
class Matern(Kernel):
    """The Matérn kernel, whose fields are smoother than the exponential's and rougher than the squared exponential's.

    Parameters
    ----------
    smoothness : {1.5, 2.5}, default=1.5
        The parameter ν. The field is once differentiable at 1.5, and twice at 2.5.
    """

    smoothness: float = 1.5

    def __post_init__(self) -> None:
        if self.smoothness not in (1.5, 2.5):
            raise ValueError(f"smoothness must be 1.5 or 2.5 (0.5 is Exponential); got {self.smoothness!r}.")

    def correlation(self, distance: np.ndarray) -> np.ndarray:
        r = math.sqrt(2 * self.smoothness) * distance
        return (1 + r + (r**2 / 3 if self.smoothness == 2.5 else 0)) * np.exp(-r)


@dataclass(frozen=True)
class ModifiedSquaredExponential(SquaredExponential):
    """The kernel exp(-a (|s|² + |s'|²) - b |s - s'|²) in its closed-form basis (Wu, Wu and Kang 2025, section 4.2).

    The coordinates s span [-1, 1] along the image's longest axis. The basis holds products of Hermite functions.

    Parameters
    ----------
    a : float, default=0.01
        How fast the variance falls away from the centre. The field is standardised at every voxel, so this acts only
        through the truncation of the basis.
    b : float, default=10.0
        How fast the correlation falls with distance, which fixes the length scale.
    degree : int, default=None
        The largest total degree of a product. With None, it is the least that keeps 95% of the variance.
    """

    a: float = 0.01
    b: float = 10.0
    degree: int | None = None

    def __post_init__(self) -> None:
        if not (self.a > 0 and self.b > 0 and (self.degree is None or self.degree >= 0)):
            raise ValueError(f"a and b must be positive, and degree not negative; got {self}.")

    def eigenfunctions(self, s: np.ndarray, degree: int) -> np.ndarray:
        """Internal: return each eigenfunction of one axis times the root of its eigenvalue, (points, degree + 1).

        The eigenvalues of one axis are (π/A)^(1/2) B^m; the paper prints the first factor squared.
        """
        c = math.sqrt(self.a**2 + 2 * self.a * self.b)
        total = self.a + self.b + c
        x = math.sqrt(2 * c) * s
        functions = [np.zeros_like(x), (2 * c / math.pi) ** 0.25 * np.exp(-0.5 * x**2)]
        for m in range(degree):  # the recurrence of the normalised functions, which cannot overflow
            before, last = functions[-2:]
            functions.append(math.sqrt(2 / (m + 1)) * x * last - math.sqrt(m / (m + 1)) * before)
        eigenvalues = math.sqrt(math.pi / total) * (self.b / total) ** np.arange(degree + 1)
        return np.stack(functions[1:], axis=1) * np.sqrt(eigenvalues)


KERNELS: dict[str, Kernel] = {
    "matern": Matern(),
    "squared_exponential": SquaredExponential(),
    "exponential": Exponential(),
    "modified_squared_exponential": ModifiedSquaredExponential(),
}
