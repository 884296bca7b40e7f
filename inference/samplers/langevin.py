"""What the Langevin samplers share: their state, warm-up, schedules and the step-size backoff against divergence."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from pyrogrove.inference.adaptation.influence import RowSampling
from pyrogrove.inference.adaptation.rprop import rprop_step
from pyrogrove.inference.adaptation.schedules import Cyclical, PolynomialDecay
from pyrogrove.inference.adaptation.tuning import Limits, Tuning, integration_error
from pyrogrove.inference.backend import Backend, evaluated, unevaluated
from pyrogrove.inference.samplers.compiled import (
    BLOW_UP_ERROR,
    BLOW_UP_GRADIENT,
    GRADIENT_CLIP,
    RECOVERY,
    SMALLEST_BACKOFF,
    run_compiled,
)
from pyrogrove.inference.state import State, saved_as
from pyrogrove.inference.targets import ModelTarget, Target
from pyrogrove.utils.settings import require_positive

#: On minibatches, the step sizes shrink between these fractions of the warm-up.
_COOLING = 0.3, 0.8
#: Step sizes are tuned every so many steps. The rows' influence is measured once a pass, but at most this often.
_TUNE_EVERY, _INFLUENCE_EVERY = 3, 12


@dataclass(kw_only=True)
class StepInfo:
    """The diagnostics of the latest step, each (chains,).

    Attributes
    ----------
    backoff
        The factor, at most 1, by which the chain has cut its step size to stay stable.
    relative_error
        The integration error, as a multiple of what is tolerated.
    divergences
        The number of divergent steps so far.
    """

    backoff: Tensor = saved_as("brake")
    relative_error: Tensor = saved_as("roughness")
    divergences: Tensor


@dataclass(kw_only=True)
class LangevinState(State):
    """The state of a Langevin sampler.

    Attributes
    ----------
    step_size, step_factor
        Each coordinate's h = √(2ε), and the factor on it that `step_scale` and the schedule give.
    tolerance
        The integration error that is tolerated in one step.
    last_move
        The latest move of Rprop, with which warm-up begins.
    info
        The diagnostics of the latest step.
    tuning, row_sampling
        What warm-up has learnt about the step sizes and the minibatches, where it learns them.
    """

    step_size: Tensor = saved_as("stride")
    step_factor: Tensor = saved_as("pace")
    tolerance: Tensor
    last_move: Tensor = saved_as("approach")
    info: StepInfo
    tuning: Tuning | None = None
    row_sampling: RowSampling | None = None


@dataclass(frozen=True, kw_only=True)
class Langevin(Backend):
    """A sampler that follows the gradient with added noise, and has no Metropolis correction.

    A subclass writes `_move`, `_limits` and `_noisy_curvature`, and may have a compiled `_kernel`.
    `SGLD` describes the parameters.
    """

    step_size: float | None = None
    step_scale: float = 1.0
    schedule: PolynomialDecay | Cyclical | None = None

    precondition: ClassVar[bool] = True
    state_type: ClassVar[type] = LangevinState
    statistics: ClassVar[tuple[str, ...]] = ("lp", "divergences", "brake")

    def __post_init__(self) -> None:
        require_positive(self, "step_size", "step_scale")

    @abstractmethod
    def _move(
        self, state: Any, step_size: Tensor, scaled_gradient: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """Return the new position, and any other field that moves with it, by name.

        `step_size` is h = √(2ε), and `scaled_gradient` is h times the gradient.
        """

    @abstractmethod
    def _limits(self, target: Target) -> Limits:
        """Return what this sampler tolerates when the gradients are exact."""

    @abstractmethod
    def _noisy_curvature(self, batches: float) -> float:
        """Return the curvature at which the noise of minibatches starts to widen the draws.

        With so many `batches` a pass, and a model that is right, its variance is (`batches` - 1) times the curvature.
        """

    def _noise_allowed(self) -> float:
        """Return the tolerated product of the curvature and the relative variance of independent gradient noise."""
        return self._noisy_curvature(2.0)

    def _noise(self, target: Target, shape: torch.Size, generator: Generator) -> Tensor:
        return target.noise(shape, generator)

    @property
    def replayable(self) -> bool:
        own = type(self).step is Langevin.step and type(self).transition is Langevin.transition
        return own and self.schedule is None

    def start(self, target: Target, position: Tensor, generator: Generator) -> LangevinState:
        zeros, one = position.new_zeros(len(position)), position.new_ones(())
        weighs_rows = self.step_size is None and isinstance(target, ModelTarget) and target.weighs_rows
        state = LangevinState(
            **unevaluated(position),
            step_size=torch.full_like(position[:1], math.sqrt(2 * (self.step_size or 0))),
            step_factor=one,
            tolerance=one * self._limits(target).error,
            last_move=torch.zeros_like(position),
            info=StepInfo(backoff=zeros + 1, relative_error=zeros, divergences=zeros),
            row_sampling=RowSampling.uniform(target) if weighs_rows else None,
        )
        state = evaluated(self.next_batch(state, target, 0, generator), target)
        return self._start_tuning(state, target, generator) if self.step_size is None else state

    def next_batch(self, state: LangevinState, target: Target, t: int, generator: Generator) -> LangevinState:
        state = super().next_batch(state, target, t, generator)
        return state.row_sampling.resample(state, target, generator) if state.row_sampling else state

    def step(self, state: LangevinState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        if t >= warmup and self._rescales:
            factor = self.step_scale * (self.schedule(t - warmup) if self.schedule else 1)
            state = replace(state, step_factor=torch.full_like(state.step_factor, math.sqrt(factor)))
        return super().step(state, target, t, warmup, generator)

    def transition(self, state: Any, target: Target, generator: Generator) -> LangevinState:
        return self.transitions(state, target, 1, generator)

    def transitions(self, state: Any, target: Target, count: int, generator: Generator) -> LangevinState:
        """Internal: make `count` transitions, in compiled code where both the target and this very class have it."""
        kernel = vars(type(self)).get("_kernel")
        if (
            kernel
            and state.tuning
            and not target.minibatched
            and (groups := target.compiled(len(state.position)))
        ):
            return run_compiled(
                kernel(self), state, self._scheduled_step_size(state), groups, count, generator
            )
        for _ in range(count):
            state = self._transition(state, target, generator)
        return state

    def _transition(self, state: Any, target: Target, generator: Generator) -> LangevinState:
        step_size = self._scheduled_step_size(state)
        scaled = state.gradient * step_size
        backoff, error = state.info.backoff, state.info.relative_error
        peak = scaled.abs().amax(1)
        if state.tuning:
            alarm = torch.maximum(error / BLOW_UP_ERROR, peak * backoff / BLOW_UP_GRADIENT).nan_to_num_(2.0)
            recovered = (backoff * RECOVERY).clamp_(max=1.0)
            backoff = recovered.div_(alarm.clamp_(1.0, 2.0)).clamp_(min=SMALLEST_BACKOFF)
        scaled = scaled.mul_(backoff.unsqueeze(1)).nan_to_num_().clamp_(-GRADIENT_CLIP, GRADIENT_CLIP)
        moved = self._move(
            state, backoff.unsqueeze(1) * step_size, scaled, self._noise(target, scaled.shape, generator)
        )
        new = evaluated(state, target, **moved)
        if not target.minibatched:  # minibatches hide the error, and their steps are far shorter anyway
            _, error = integration_error(state, new, state.tolerance)
        divergences = state.info.divergences + ~(peak * backoff <= GRADIENT_CLIP)
        new.info = StepInfo(backoff=backoff, relative_error=error, divergences=divergences)
        return new

    def adapt(self, state: LangevinState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        rprop_steps = self._rprop_steps(warmup)
        if t < rprop_steps:
            state, move = rprop_step(state, state.last_move, target)
            state = replace(state, last_move=move)
            return self._start_tuning(state, target, generator) if t == rprop_steps - 1 else state
        t, warmup = t - rprop_steps, warmup - rprop_steps
        before, state = state, self.transition(state, target, generator)
        if state.row_sampling and t % max(_INFLUENCE_EVERY, target.rows // target.batch_size) == 0:
            assert isinstance(target, ModelTarget)
            sampling = state.row_sampling.measured(state.position, target)
            pays = self._noise_allowed() / sampling.batch_noise > self._uniform_curvature(target)
            state = replace(state, row_sampling=replace(sampling, in_use=pays))
        if state.tuning is None or t % _TUNE_EVERY:
            return state
        error = state.info.relative_error
        if state.row_sampling:  # weighted batches allow steps so long that their error shows on one batch
            _, error = integration_error(evaluated(before, target), state, state.tolerance)
            error = error * state.row_sampling.in_use
        error = error.square() / state.info.backoff**3  # what it would have been without the backoff
        limits = self._annealed_limits(state, target, t / warmup)
        tuning = state.tuning.updated(state, state.step_size, error, target, t, warmup, limits)
        return replace(state, tuning=tuning, step_size=tuning.step_size(target, self.precondition))

    def _start_tuning(self, state: LangevinState, target: Target, generator: Generator) -> LangevinState:
        tuning = Tuning.cautious(target, state.gradient, self.precondition, generator)
        return replace(state, tuning=tuning, step_size=tuning.step_size(target, self.precondition))

    @property
    def _rescales(self) -> bool:
        """Whether the state's `step_factor` can differ from 1."""
        return self.schedule is not None or self.step_scale != 1

    def _scheduled_step_size(self, state: LangevinState) -> Tensor:
        return state.step_size * state.step_factor if self._rescales else state.step_size

    def _rprop_steps(self, warmup: int) -> int:
        return min(100, warmup // 8) if self.step_size is None else 0

    def _uniform_curvature(self, target: Target) -> float:
        return self._noisy_curvature(target.rows / target.batch_size)

    def _annealed_limits(self, state: LangevinState, target: Target, progress: float) -> Limits:
        """Steps that minibatches leave unbiased are too short to reach the posterior, so their warm-up starts hot."""
        limits = self._limits(target)
        if not target.minibatched:
            return limits
        noisy: float | Tensor = self._uniform_curvature(target)
        if state.row_sampling:
            noisy = (self._noise_allowed() / state.row_sampling.batch_noise).clamp(min=noisy).to(target.dtype)
        cold = 1 / (1 / limits.curvature + 1 / noisy)
        cooled = min(max((progress - _COOLING[0]) / (_COOLING[1] - _COOLING[0]), 0.0), 1.0)
        return limits._replace(curvature=limits.curvature ** (1 - cooled) * cold**cooled)
