"""Ordered levels: scores, scales, and any outcome that is taken by its ranks."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy import ndarray
from numpy.random import Generator
from scipy import ndimage, special, stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.categorical import log_share_among_others
from pyrogrove.models.likelihoods.checks import ordered_categories, regression_outcome
from pyrogrove.models.likelihoods.compiled import (
    FAR,
    Augmentation,
    Augmented,
    Density,
    compiled,
    empty_density,
    log_normal_mass,
    normal_above,
)
from pyrogrove.models.likelihoods.distributions import OrderedProbit
from pyrogrove.models.likelihoods.noisy import Noisy
from pyrogrove.models.pooling import pooled
from pyrogrove.models.sites import Sites
from pyrogrove.models.tensors import HoldsArrays

MOST_LEVELS = 100
_MOST_STEPS = 128  # a scale of up to this many steps has a level at every step


@compiled
def _cutpoints(table: ndarray, sites: ndarray) -> tuple[ndarray, ndarray]:
    """Return `Ordinal.cutpoints` between two open ends, and the gap below each cutpoint."""
    cuts, gaps = np.empty(len(table) + 2), np.zeros(len(table))
    move = centre = 0.0
    for k in range(len(table)):
        log_factor, usual = 0.0, table[k, 0] - table[max(k - 1, 0), 0]
        for j in range(table.shape[1] - 2):
            log_factor += table[k, 2 + j] * sites[1 + j]
        gaps[k] = usual * math.exp(log_factor)
        move += gaps[k] - usual
        cuts[k + 1] = table[k, 0] + move
        centre += table[k, 1] * move
    for k in range(len(table)):
        cuts[k + 1] -= centre
    cuts[0], cuts[-1] = -FAR, FAR
    return cuts, gaps


@compiled
def _normal_between(low: float, high: float, rng: Generator) -> float:
    """Draw a standard normal between two ends, by rejection from a uniform or a one-sided draw (Robert 1995)."""
    sign = 1.0 if low + high > 0 else -1.0
    low, high = min(sign * low, sign * high), max(sign * low, sign * high)
    nearest = max(low, 0.0)
    z, rejected = 0.0, True
    while rejected:
        if high * high - nearest * nearest < 2:
            z = low + (high - low) * rng.random()
            rejected = 2 * rng.standard_exponential() < z * z - nearest * nearest
        else:
            z = normal_above(low, rng)
            rejected = z > high
    return sign * z


class OrdinalKernel(NamedTuple):
    """The compiled form of `Ordinal`, and its latent normals between the cutpoints (Albert and Chib 1993)."""

    log_noise_centre: float
    table: ndarray

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        table, inverse = self.table, math.exp(-self.log_noise_centre - sites[0])
        cuts, gaps = _cutpoints(table, sites)
        by_cuts, by_all_cuts = np.zeros(len(cuts)), 0.0
        for i in range(len(y)):
            level = min(max(int(y[i]), 0), len(table))
            low, high = (cuts[level] - predictor[i]) * inverse, (cuts[level + 1] - predictor[i]) * inverse
            values[i], by_low, by_high = log_normal_mass(low, high)
            slopes[i] = -(by_low + by_high) * inverse
            by_sites[0] -= counts[i] * (by_low * low + by_high * high)
            by_cuts[level] += counts[i] * by_low * inverse
            by_cuts[level + 1] += counts[i] * by_high * inverse
            by_all_cuts -= counts[i] * slopes[i]
        by_move = 0.0
        for k in range(len(table) - 1, 0, -1):
            by_move += by_cuts[k + 1] - by_all_cuts * table[k, 1]
            for j in range(table.shape[1] - 2):
                by_sites[1 + j] += by_move * gaps[k] * table[k, 2 + j]
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        noise = math.exp(self.log_noise_centre + sites[0])
        cuts, residual = _cutpoints(self.table, sites)[0], np.empty(len(y))
        for i in range(len(y)):
            low, high = cuts[int(y[i])] - predictor[i], cuts[int(y[i]) + 1] - predictor[i]
            residual[i] = noise * _normal_between(low / noise, high / noise, rng)
        return residual, np.ones(len(y)), noise * noise


@dataclass(frozen=True)
class Ordinal(Noisy, HoldsArrays):
    """A cumulative probit: the level is where the predictor plus normal noise falls among the cutpoints.

    The prior centres the cutpoints on the normal scores of the levels' `shares`, and gives the gaps between them
    log-normal factors. The cutpoints' centre and their mean log gap are fixed, because the intercept and the noise
    already set the location and the scale. ``family="ordinal"`` takes the first three arguments from the training rows.

    Parameters
    ----------
    levels : tuple of float, default=(0.0, 1.0, 2.0, 3.0, 4.0)
        The scores of the levels, in rising order.
    shares : tuple of float, default=(0.2, 0.2, 0.2, 0.2, 0.2)
        The share of rows that the prior expects at each level.
    labels : tuple of str, default=()
        The names of the levels, for an outcome of text. Its scores are then the levels' positions.
    stretches : int, default=12
        The most runs of neighbouring gaps that have a factor of their own. This argument is internal.
    gap_deviation : float, default=0.5
        The prior standard deviation of the log of such a factor. This argument is internal.
    log_noise_centre : float, default=log(0.5)
        The prior mean of log σ, whose prior standard deviation is 1. This argument is internal.
    """

    levels: tuple[float, ...] = (0.0, 1.0, 2.0, 3.0, 4.0)
    shares: tuple[float, ...] = (0.2,) * 5
    labels: tuple[str, ...] = ()
    stretches: int = field(default=12, kw_only=True, repr=False)
    gap_deviation: float = field(default=0.5, kw_only=True, repr=False)

    known_as: ClassVar[str] = "ordered probit"
    monitors_sites: ClassVar[bool] = False
    effects_on_outcome: ClassVar[bool] = True
    predictor_name: ClassVar[str] = "the normal score of the outcome"
    parameter_axes: ClassVar[dict[str, tuple[str, ...]]] = {"cutpoints": ("cutpoint",)}
    augmentation: ClassVar[Augmentation] = Augmentation.NORMAL

    def __post_init__(self) -> None:
        rising = len(self.levels) > 1 and (np.diff(self.levels) > 0).all()
        shares = len(self.shares) == len(self.levels) and min(self.shares) > 0
        if not (rising and shares and len(self.labels) in (0, len(self.levels)) and self.stretches > 0):
            raise ValueError("An ordinal outcome needs rising levels, each with a share above zero.")

    @classmethod
    def on_scale_of(cls, y: np.ndarray) -> "Ordinal":
        """Internal: return the family of a count or score, with a level at every step, even one that no row reached."""
        values = np.unique(y)
        whole = (values == values.round()).all() and np.abs(values).max() < 2**53
        step = np.gcd.reduce(np.diff(values).astype(np.int64)) if whole else 0
        if np.ptp(values) > _MOST_STEPS * step:
            return cls().fitted_to(y, y)
        levels = np.arange(values[0], values[-1] + step / 2, step)
        shares = _smoothed(np.bincount(_nearest(levels, y)))
        return cls(tuple(levels.tolist()), tuple(shares.tolist()))

    @property
    def sites(self) -> Sites:  # type: ignore[override]
        """Internal: with up to three levels, nothing is left of the cutpoints to learn."""
        runs = min(len(self.levels) - 2, self.stretches)
        return {"noise_z": {}} | ({"gap_z": {"gap": runs}} if runs > 1 else {})

    @cached_property
    def table(self) -> np.ndarray:
        """Internal: each cutpoint's prior centre, its weight, and how the log gap below it follows `gap_z`."""
        shares, runs = np.array(self.shares) / sum(self.shares), self.sites.get("gap_z", {}).get("gap", 0)
        weights, gaps = shares[1:] + shares[:-1], len(shares) - 2
        mix = np.zeros((gaps + 1, runs))
        if runs:
            member = np.eye(runs)[np.arange(gaps) * runs // gaps]
            mix[1:] = self.gap_deviation * (member - np.average(member, axis=0, weights=shares[1:-1]))
        return np.column_stack([special.ndtri(shares.cumsum()[:-1]), weights / weights.sum(), mix])

    def cutpoints(self, latent: Latent) -> Tensor:
        """Internal: return the cutpoints, (..., levels - 1)."""
        table = self.tensor(self.table, latent["noise_z"])
        centres = table[:, 0].expand(*latent["noise_z"].shape, -1)
        if "gap_z" not in self.sites:
            return centres
        gaps = table[:, 0].diff(prepend=table[:1, 0])
        moves = (gaps * (latent["gap_z"] @ table[:, 2:].T).expm1()).cumsum(-1)
        return centres + moves - (moves @ table[:, 1]).unsqueeze(-1)

    def distribution(self, predictor: Tensor, latent: Latent) -> OrderedProbit:
        # The distribution is that of a level's position, and not of its score.
        return OrderedProbit(predictor.squeeze(-1), self.log_noise(latent).exp(), self.cutpoints(latent))

    def compiled_kernel(self) -> Any:
        return OrdinalKernel(float(self.log_noise_centre), self.table.copy())  # a read-only one compiles anew

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        above = self.distribution(predictor, latent or {}).above
        steps = (step * above(cut) for cut, step in enumerate(np.diff(self.levels).tolist()))
        return sum(steps, start=predictor.new_zeros(())) + self.levels[0]

    def probabilities(self, predictor: Tensor, latent: Latent) -> np.ndarray:
        """Internal: return the probability of each level, averaged over the draws: (rows, levels)."""
        density = self.distribution(predictor, latent).log_prob
        places = torch.arange(len(self.levels))
        return torch.stack([density(place).exp().mean(0) for place in places], dim=1).numpy()

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        below = self.probabilities(predictor, latent).cumsum(1)[:, :-1]
        return np.stack([(below < level).sum(1) for level in levels], axis=1)

    def read(self, y: Any, rows: int) -> np.ndarray:
        if (categories := ordered_categories(y)) is not None:
            codes = pd.Categorical(y).codes
            y = np.where(codes < 0, np.nan, _scores_of(categories)[codes])
        hint = "Give the outcome as an ordered Categorical, or recode its levels as numbers."
        return regression_outcome(y, rows, hint)

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        levels, labels = np.unique(y), ()
        if (categories := ordered_categories(given)) is not None:
            if len(categories) > MOST_LEVELS:
                raise ValueError(f"The outcome has {len(categories)} categories; at most {MOST_LEVELS} fit.")
            levels = _scores_of(categories)
            labels = () if _numbers(categories).tolist() == levels.tolist() else tuple(map(str, categories))  # type: ignore[assignment]
        elif (len(levels) > MOST_LEVELS or not _on_a_scale(levels)) and np.ptp(pooled(y)):
            levels = _representatives(pooled(y)) if len(levels) > MOST_LEVELS else np.unique(pooled(y))
        counts = np.bincount(_nearest(levels, y), minlength=len(levels)) + 0.5
        return replace(
            self, levels=tuple(levels.tolist()), shares=tuple((counts / counts.sum()).tolist()), labels=labels
        )

    def encode(self, y: np.ndarray) -> np.ndarray:
        return _nearest(np.array(self.levels), y).astype(float)

    def decode(self, coded: np.ndarray) -> np.ndarray:
        return np.array(self.levels)[coded.astype(int)]

    def as_given(self, y: np.ndarray) -> Any:
        """Internal: the result lists all the levels, so that a fit to some of the rows still has them."""
        if not np.isin(y, self.levels).all():
            return y
        return pd.Categorical.from_codes(self.encode(y).astype(int), self.labels or self.levels, ordered=True)

    @property
    def level_names(self) -> dict[float, str]:
        return dict(zip(self.levels, self.labels or (f"{level:g}" for level in self.levels), strict=True))

    def named(self, scores: np.ndarray) -> np.ndarray:
        return np.array(self.labels, dtype=object)[scores.astype(int)] if self.labels else scores

    def scored(self, named: Any) -> np.ndarray:
        if not self.labels:
            return np.asarray(named, dtype=float)
        text = np.asarray(named, dtype=object).astype(str)
        if (places := pd.Index(self.labels).get_indexer(text.ravel())).min() < 0:
            raise ValueError(
                f"The outcome has the levels {list(self.labels)}, and not {text.flat[places.argmin()]!r}."
            )
        return places.reshape(text.shape).astype(float)

    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.decode(np.searchsorted(np.quantile(signal, special.ndtr(self.table[:, 0])), signal))

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return super().parameters(latent, scale) | {"cutpoints": self.cutpoints(latent)}

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        return log_share_among_others(y)


def _smoothed(counts: np.ndarray) -> np.ndarray:
    """Estimate the levels' shares. The inner ones are smoothed as far as best predicts each row from the others."""
    inner, found = counts[1:-1].astype(float), counts + 0.5
    if inner.sum() > 1:
        best, prior = -np.inf, 1 / len(inner)
        for width, own in itertools.product((0.5, 1, 2, 4, 8), (0, 0.25, 0.5, 0.75, 1)):
            blur = own * np.eye(len(inner)) + (1 - own) * ndimage.gaussian_filter1d(np.eye(len(inner)), width)
            if (score := inner @ np.log(np.maximum(inner @ blur - blur.diagonal(), 0) + prior)) > best:
                best, found[1:-1] = score, inner @ blur + prior
    return found / found.sum()


def _scores_of(categories: pd.Index) -> np.ndarray:
    """Rising numbers are their own scores. Any other categories score their positions."""
    numbers = _numbers(categories)
    rising = np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()
    return numbers if rising else np.arange(len(categories), dtype=float)


def _numbers(categories: pd.Index) -> np.ndarray:
    """Return the categories as numbers, with NaN for a word."""
    return np.asarray(pd.to_numeric(categories.astype(str), errors="coerce"), dtype=float)


def _nearest(levels: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, y)


def _on_a_scale(values: np.ndarray) -> bool:
    """Return whether these are the steps of a scale, and not measurements that each belong to one row."""
    return bool(
        np.ptp(values) <= _MOST_STEPS * np.diff(values).min() and (np.round(values, 2) == values).all()
    )


def _representatives(y: np.ndarray) -> np.ndarray:
    """Return at most `MOST_LEVELS` of the values, evenly spaced in normal scores from the least to the greatest."""
    reach = stats.norm.isf(0.5 / len(y))
    shares = special.ndtr(np.linspace(-reach, reach, MOST_LEVELS))
    return np.unique(np.quantile(y, shares, method="inverted_cdf"))
