"""What torch's distributions lack: two outcomes, distribution functions, explicit generators and quantiles."""

import math
import threading
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from pyro.distributions import StudentT, TorchDistribution, constraints
from scipy import special
from torch import Tensor, distributions

_GLOBAL_GENERATOR = threading.Lock()  # torch's distributions draw from it, so threads must take turns
_HALVINGS, _DOUBLINGS = 34, 64
_SIMULATED = 40_000  # so many outcomes put a normal's 5% point within about 0.01 standard deviations


class DeviceStudentT(StudentT):
    """Student's t, made without a copy from the host, which a CUDA graph could not record.

    torch's own builds a χ² distribution from a Python number. Only sampling needs that, so here it waits until then.
    """

    def __init__(self, df: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.df, self.loc, self.scale = torch.broadcast_tensors(df, loc, scale)
        distributions.Distribution.__init__(self, self.df.shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "DeviceStudentT":
        return DeviceStudentT(*(x.expand(batch_shape) for x in (self.df, self.loc, self.scale)))

    @property
    def _chi2(self) -> distributions.Chi2:
        return distributions.Chi2(self.df)


class OrderedProbit(TorchDistribution):
    """The number of `cutpoints` (..., cuts) below a normal of mean `location` (..., rows) and `noise` (...)."""

    arg_constraints: dict[str, Any] = {}

    def __init__(self, location: Tensor, noise: Tensor, cutpoints: Tensor) -> None:
        noise = noise.unsqueeze(-1)
        self.location, self.cutpoints = location / noise, cutpoints / noise
        super().__init__(self.location.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.cutpoints.shape[-1])

    def above(self, cut: int) -> Tensor:
        """Return the probability of a level above that cutpoint."""
        return torch.special.ndtr(self.location - self.cutpoints[..., cut, None])

    def log_prob(self, value: Tensor) -> Tensor:
        level, count = torch.broadcast_tensors(value.long(), self.location)[0], self.cutpoints.shape[-1]
        cuts = self.cutpoints.expand(*level.shape[:-1], count)
        low, high = (cuts.gather(-1, at.clamp(0, count - 1)) - self.location for at in (level - 1, level))
        # Mirrored into the lower tail, which keeps its digits. An end level is then open below.
        flip, end = (level == count) | ((low + high > 0) & (level > 0)), (level == 0) | (level == count)
        low, high = torch.where(flip, -high, low), torch.where(flip, -low, high)
        upper = torch.special.log_ndtr(high)
        ratio = (torch.special.log_ndtr(low) - upper).clamp(max=-torch.finfo(upper.dtype).eps)
        return upper + torch.log(-ratio.masked_fill(end, -100).expm1())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        latent = torch.normal(self.location.expand(self._extended_shape(sample_shape)), 1.0)
        cuts = self.cutpoints.expand(*latent.shape[:-1], -1).contiguous()
        return torch.searchsorted(cuts, latent.contiguous()).to(latent.dtype)


class CensoredLogNormal(TorchDistribution):
    """A log-normal time. The value -t stands for a time that is known only to exceed t, and is never sampled."""

    arg_constraints: dict[str, Any] = {}
    support = constraints.real

    def __init__(self, location: Tensor, noise: Tensor) -> None:
        self.log_time = distributions.Normal(location, noise, validate_args=False)
        super().__init__(self.log_time.batch_shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        normal, logs = self.log_time, value.abs().log()
        later = torch.special.log_ndtr((normal.loc - logs) / normal.scale)
        return torch.where(value > 0, normal.log_prob(logs) - logs, later)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.log_time.sample(sample_shape).exp()


@singledispatch
def cdf(distribution: distributions.Distribution, y: Tensor) -> Tensor:
    """Return the probability of at most y, or raise NotImplementedError."""
    return distribution.cdf(y)


@cdf.register
def _(distribution: distributions.Poisson, y: Tensor) -> Tensor:
    return torch.from_numpy(special.pdtr(y.numpy(), distribution.rate.numpy()))


@cdf.register
def _(distribution: distributions.NegativeBinomial, y: Tensor) -> Tensor:
    chance = torch.sigmoid(-distribution.logits).numpy()
    return torch.from_numpy(special.betainc(distribution.total_count.numpy(), y.numpy() + 1, chance))


@cdf.register
def _(distribution: distributions.StudentT, y: Tensor) -> Tensor:
    standard = ((y - distribution.loc) / distribution.scale).numpy()
    return torch.from_numpy(special.stdtr(distribution.df.numpy(), standard))


@singledispatch
def simulate(distribution: distributions.Distribution, rng: np.random.Generator) -> np.ndarray:
    """Draw one outcome for each member of the batch."""
    return _sample(distribution, (), int(rng.integers(2**62)))


@simulate.register
def _(distribution: distributions.Normal, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(distribution.loc.numpy(), distribution.scale.numpy())


@simulate.register
def _(distribution: distributions.Poisson, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(distribution.rate.clamp(max=1e15).numpy())  # a prior draw can exceed what numpy takes


@simulate.register
def _(distribution: distributions.NegativeBinomial, rng: np.random.Generator) -> np.ndarray:
    rates = rng.gamma(distribution.total_count.numpy(), distribution.logits.clamp(max=100).exp().numpy())
    return rng.poisson(rates.clip(max=1e15))


@simulate.register
def _(distribution: distributions.Bernoulli, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(distribution.batch_shape) > 1 - distribution.probs.numpy()).astype(int)


@simulate.register
def _(distribution: distributions.Categorical, rng: np.random.Generator) -> np.ndarray:
    below = distribution.probs.numpy().cumsum(-1)[..., :-1]
    return (rng.random((*distribution.batch_shape, 1)) > below).sum(-1)


def _sample(distribution: distributions.Distribution, shape: tuple[int, ...], seed: int) -> np.ndarray:
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return distribution.sample(torch.Size(shape)).numpy()


def solved_quantiles(
    each_cdf: Callable[[Tensor], Tensor], centre: Tensor, support: Any, levels: tuple[float, ...]
) -> np.ndarray:
    """Find each row's least y at which the draws' mean `each_cdf` reaches each level: (rows, levels).

    The search starts from the draws' `centre` (draws, rows), and a row's result does not depend on the others.
    """
    least, most = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    least, most = float(torch.as_tensor(least).min()), float(torch.as_tensor(most).max())
    whole: Callable[[Tensor], Tensor] = torch.floor if support.is_discrete else torch.clone

    def below(y: Tensor, level: float) -> Tensor:
        return each_cdf(whole(y)).mean(0) < level

    found = []
    for level in levels:
        low = high = centre.median(0).values.clamp(least, most)
        for doubling in range(_DOUBLINGS):
            raise_top, lower_bottom = below(high, level) & (high < most), ~below(low, level) & (low > least)
            if not (raise_top | lower_bottom).any():
                break
            high = (high + raise_top * 2.0**doubling).clamp(max=most)
            low = (low - lower_bottom * 2.0**doubling).clamp(min=least)
        for _ in range(_HALVINGS):
            # Above the support's end, `low` is known to fall short, so the next whole number is the answer.
            if support.is_discrete and (whole(high) - whole(low) <= (low > least) * 1).all():
                break
            middle = (low + high) / 2
            short = below(middle, level)
            low, high = torch.where(short, middle, low), torch.where(short, high, middle)
        found.append(whole(high).numpy())
    return np.stack(found, axis=1)


def simulated_quantiles(row: distributions.Distribution, levels: tuple[float, ...]) -> np.ndarray:
    """Return the quantiles of one row's mixture over the draws. The seed is fixed, so other rows do not affect them."""
    outcomes = _sample(row, (math.ceil(_SIMULATED / row.batch_shape.numel()),), seed=0)
    return np.quantile(outcomes, levels, method="inverted_cdf").astype(float)
