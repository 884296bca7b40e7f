"""A sampler that is wrong on purpose, to show that the checks of samplers can fail. The tests use it too."""

from dataclasses import dataclass

from pyrogrove.inference import SGHMC


@dataclass(frozen=True, kw_only=True)
class WrongNoise(SGHMC):
    factor: float = 2**0.5

    def _move(self, state, step_size, scaled_gradient, noise):
        return super()._move(state, step_size, scaled_gradient, self.factor * noise)
