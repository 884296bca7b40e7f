"""How a Langevin sampler's step size changes after warm-up: each gives a factor on ε at step t."""

import math
from dataclasses import dataclass

from pyrogrove.utils.settings import require_positive


@dataclass(frozen=True)
class PolynomialDecay:
    """(1 + t / offset)^-power, as in Welling and Teh (2011). The bias vanishes, and the mixing slows."""

    offset: float = 1000.0
    power: float = 0.55

    def __post_init__(self) -> None:
        require_positive(self, "offset", "power")

    def __call__(self, t: int) -> float:
        return (1 + t / self.offset) ** -self.power


@dataclass(frozen=True)
class Cyclical:
    """Half a cosine from 1 down to `floor`, again every `period` steps, after Zhang et al. (2020).

    With `thin` equal to `period`, every draw is taken where the steps are smallest.
    """

    period: int = 50
    floor: float = 0.05

    def __post_init__(self) -> None:
        require_positive(self, "period", "floor")

    def __call__(self, t: int) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * (t % self.period) / self.period)) / 2
