"""Schedules for a Langevin sampler's step size after warm-up. Each gives a factor on ε at step t."""

import math
from dataclasses import dataclass

from pyrogrove.utils.settings import require_positive


@dataclass(frozen=True)
class PolynomialDecay:
    """Multiply the step size by (1 + t / offset)^-power, as Welling and Teh (2011) do.

    The bias of the draws then vanishes in the long run, but the chains mix ever more slowly.

    Parameters
    ----------
    offset : float, default=1000.0
        The number of steps after warm-up over which the step size begins to fall.
    power : float, default=0.55
        The exponent of the decay.

    Examples
    --------
    >>> from pyrogrove.inference import PolynomialDecay
    >>> PolynomialDecay(offset=10, power=1)(30)
    0.25
    """

    offset: float = 1000.0
    power: float = 0.55

    def __post_init__(self) -> None:
        require_positive(self, "offset", "power")

    def __call__(self, t: int) -> float:
        return (1 + t / self.offset) ** -self.power


@dataclass(frozen=True)
class Cyclical:
    """Let the step size fall along half a cosine, again and again, after Zhang et al. (2020).

    With `thin` equal to `period`, every draw is taken where the steps are smallest.

    Parameters
    ----------
    period : int, default=50
        The number of steps in a cycle.
    floor : float, default=0.05
        The factor on the step size at the end of a cycle. At the start of a cycle the factor is 1.
    """

    period: int = 50
    floor: float = 0.05

    def __post_init__(self) -> None:
        require_positive(self, "period", "floor")

    def __call__(self, t: int) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * (t % self.period) / self.period)) / 2
