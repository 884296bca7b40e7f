"""`family="auto"`: what the training outcome alone shows of its scale."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from pyrogrove.models.likelihoods.base import Likelihood
from pyrogrove.models.likelihoods.gaussian import Gaussian
from pyrogrove.models.likelihoods.ordinal import Ordinal
from pyrogrove.models.likelihoods.warp import Warp
from pyrogrove.models.pooling import pooled

FEW_LEVELS = 12
_FEWEST_ROWS = 10
#: A floor or ceiling effect is a pile of at least `_PILE` rows at one end of the outcome. The ordinal family serves
#: better than a warp once the pile holds the first of these shares of a score's rows, or the second of a measurement's.
_PILE, _PILE_OF_SCORES, _PILE_OF_MEASUREMENTS = 4, 0.02, 0.05
#: A bound that no row passes is believed if a Gaussian would put this many rows, or this share of them, beyond it.
_SPILL, _SPILT_SHARE = 4.0, 0.02
#: The least skewness of an outcome that keeps one sign, and of one that does not. Noise that is added to a skewed
#: signal gives the second kind, and needs no warp.
_SKEW, _SKEW_OF_BOTH_SIGNS = 0.5, 1.2
_NORMALITY_LEVEL, _MOST_TESTED = 0.002, 5000


class Choice(NamedTuple):
    """A likelihood, any warp of the outcome before it, and the `reason` as a sentence."""

    likelihood: Likelihood
    warp: Warp | None
    reason: str


def choose_family(y: np.ndarray) -> Choice:
    """Choose the ordinal family for a score, a warped Gaussian for a skewed or bounded measure, or a Gaussian."""
    values, counts = np.unique(y, return_counts=True)
    whole = bool((values == values.round()).all())
    if len(values) <= FEW_LEVELS and len(y) >= max(_FEWEST_ROWS, (2 if whole else 8) * len(values)):
        kind = "is a count or a score, with" if whole else "takes"
        return Choice(
            Ordinal.on_scale_of(y), None, f"The outcome {kind} only {len(values)} different values."
        )
    if len(y) < _FEWEST_ROWS or not np.ptp(pooled(y)):
        return Choice(Gaussian(), None, "There are too few rows to judge the outcome's distribution.")
    # Rows of one person may all share a value, so a pile of measurements must stand out among the ties.
    usual = counts[[1, -2]] / 2 if whole else 2 * np.array([counts[1:6].max(), counts[-6:-1].max()])
    shares = np.where(counts[[0, -1]] >= np.maximum(_PILE, usual), counts[[0, -1]] / len(y), 0)
    if whole and values[0] == 0 and counts[0] >= _PILE:  # a count's zeros may be far fewer than its ones
        shares[0] = counts[0] / len(y)
    ends = zip(shares, ("floor", "ceiling"), values[[0, -1]], strict=True)
    piles = " and ".join(
        f"{share:.1%} of the rows at its {end} of {value:g}" for share, end, value in ends if share
    )
    if shares.max() >= (_PILE_OF_SCORES if whole else _PILE_OF_MEASUREMENTS):
        kind = "is a count or a score, with" if whole else "has"
        return Choice(Ordinal.on_scale_of(y), None, f"The outcome {kind} {piles}.")

    natural = _natural_bounds(y)
    floor, ceiling = np.where(shares > 0, values[[0, -1]], natural).tolist()
    spills = len(y) * stats.norm.sf(np.abs(natural - y.mean()) / y.std())
    reasons = [f"has {piles}"] if piles else []
    reasons += [
        f"is never {side} {bound:g}, as a Gaussian would be in {spill / len(y):.1%} of the rows"
        for side, bound, spill, share in zip(("below", "above"), natural, spills, shares, strict=True)
        if spill >= min(_SPILL, _SPILT_SHARE * len(y)) and not share
    ]
    if skew := _skewness(y):
        reasons.insert(0, f"is skewed (skewness {skew:.1f})")
        if whole and skew < 0 and counts[-1] > 1:  # a score that crowds towards the top of its scale
            ceiling = float(values[-1])
    if not reasons:
        return Choice(Gaussian(), None, "The outcome shows no floor, no ceiling and no clear skew.")
    return Choice(
        Gaussian(), Warp.to_normal_scores(y, floor, ceiling), f"The outcome {', and '.join(reasons)}."
    )


def _natural_bounds(y: np.ndarray) -> np.ndarray:
    """Return the outcome's likely floor and ceiling: 0 if it keeps one sign, and 1 or 100 if it crowds below those."""
    if y.max() <= 0:
        return np.array([-math.inf, 0.0])
    if y.min() < 0:
        return np.array([-math.inf, math.inf])
    reach = max(y.max(), min(y.max() + y.std() / 2, y.mean() + 3 * y.std()))
    return np.array([0.0, next((top for top in (1.0, 100.0) if y.max() <= top <= reach), math.inf)])


def _skewness(y: np.ndarray) -> float:
    """Return the skewness if it is large, significant, and still there after trimming 5% at each end, or else 0."""
    z = stats.zscore(y)
    skew, inner = float(stats.skew(z)), float(stats.skew(stats.trimboth(z, 0.05)))
    least = _SKEW_OF_BOTH_SIGNS if y.min() < 0 < y.max() else _SKEW
    if not (abs(skew) > least and inner * np.sign(skew) > least / 2):
        return 0.0
    return skew if len(y) > _MOST_TESTED or stats.shapiro(z).pvalue < _NORMALITY_LEVEL else 0.0
