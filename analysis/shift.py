"""How far a cohort lies from the training set, of which only means, standard deviations and a count are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.utils import gen_batches

from pyrogrove.utils.findings import Finding

#: A shift is clear if its standardised difference reaches the first, and its p-value, adjusted by Holm's method for
#: the number of variables, is below the second.
LEAST_DIFFERENCE, FALSE_ALARMS = 0.1, 0.01
_MOST_CLUSTERS = 500  # from which the voxels' correlation is estimated
_VALUES_AT_ONCE = 2**22


class Moments(NamedTuple):
    """A variable's mean and standard deviation in so many independent `rows`."""

    mean: float
    sd: float
    rows: float


class Shift(NamedTuple):
    """One variable in the training set and in the cohort.

    Its `part` is "images", "covariates", "features" or "outcome". The `statistic` is "mean", "median", "proportion",
    or "map" for the mean image, which has no single value. `difference` is in pooled standard deviations.
    """

    part: str
    variable: str
    statistic: str
    training: float
    cohort: float
    training_sd: float
    cohort_sd: float
    difference: float
    p_value: float
    unit: str = ""


def of_moments(part: str, variable: str, statistic: str, training: Moments, cohort: Moments) -> Shift:
    """Compare two means. The test takes the larger standard deviation for both, which skewed variables need."""
    sds = np.array([cohort.sd if np.isnan(training.sd) else training.sd, cohort.sd])
    change, difference, p_value = cohort.mean - training.mean, 0.0, 1.0
    if not np.isclose(cohort.mean, training.mean, rtol=1e-9, atol=0):
        with np.errstate(divide="ignore"):  # two constants that differ are infinitely far apart
            difference = change / np.sqrt(np.mean(sds**2))
            error = sds.max() * np.sqrt(1 / training.rows + 1 / cohort.rows)
            p_value = 2 * stats.t.sf(abs(change) / error, max(min(training.rows, cohort.rows) - 1, 1))
    values = training.mean, cohort.mean, training.sd, cohort.sd
    return Shift(part, variable, statistic, *values, float(difference), float(p_value))


def of_values(
    part: str,
    variable: str,
    training: Moments,
    values: np.ndarray,
    people: np.ndarray,
    statistic: str = "mean",
) -> Shift:
    """Compare the cohort's `values` with the training set, whose rows are taken to be as clustered as the cohort's."""
    effect = design_effect(values, people)
    cohort = Moments(values.mean(), values.std(), len(values) / effect)
    return of_moments(part, variable, statistic, training._replace(rows=training.rows / effect), cohort)


def of_proportion(
    part: str, variable: str, share: float, rows: float, marked: np.ndarray, people: np.ndarray
) -> Shift:
    """Compare the proportion of `marked` rows with its `share` of so many training `rows`, by Fisher's exact test."""
    training = Moments(share, np.sqrt(max(share * (1 - share), 0)), rows)
    shift = of_values(part, variable, training, marked.astype(float), people, "proportion")
    counts = np.array([[share * rows, (1 - share) * rows], [marked.sum(), (~marked).sum()]])
    p_value = stats.fisher_exact((counts / design_effect(marked, people)).round().astype(int)).pvalue
    return shift._replace(training_sd=np.nan, cohort_sd=np.nan, p_value=float(p_value))


def of_images(
    variable: str,
    centre: np.ndarray,
    sd: np.ndarray | None,
    rows: int,
    voxels: np.ndarray,
    people: np.ndarray,
) -> Shift:
    """Compare the cohort's mean image with the training `centre`.

    The difference is the root mean square over voxels, less what chance adds, over that of the standard deviations.
    Its null distribution follows from the cohort's own covariance, by Pearson's three-moment approximation.
    """
    codes = np.unique(people, return_inverse=True)[1]
    kept = np.flatnonzero(codes % -(-(codes.max() + 1) // _MOST_CLUSTERS) == 0)
    members = sparse.csr_array((np.ones(len(kept)), (np.unique(codes[kept], return_inverse=True)[1], kept)))
    members.resize(members.shape[0], len(codes))
    mean, squares, gram = voxels.mean(0, dtype=float), 0.0, np.zeros((members.shape[0],) * 2)
    for span in gen_batches(voxels.shape[1], max(1, _VALUES_AT_ONCE // len(voxels))):
        block = voxels[:, span] - mean[span]
        squares += np.vdot(block, block)
        gram += (totals := members @ block) @ totals.T
    own = squares / len(voxels)
    variances = np.array([own if sd is None else np.square(sd, dtype=float).sum(), own])
    effect = max(1, gram.trace() / len(kept) / own) if own else 1
    distance, by_chance = np.square(mean - centre).sum(), effect / np.array([rows - 1, len(voxels) - 1])
    weights = np.linalg.eigvalsh(gram).clip(0) if gram.any() else np.ones(1)
    weights *= variances.max() * by_chance.sum() / weights.sum()
    freedom = np.sum(weights**2) ** 3 / np.sum(weights**3) ** 2
    score = freedom + (distance - weights.sum()) * np.sqrt(freedom / np.sum(weights**2))
    difference = np.sqrt(max(distance - variances @ by_chance, 0) / variances.mean())
    blank = np.nan, np.nan, np.nan, np.nan
    return Shift("images", variable, "map", *blank, float(difference), float(stats.chi2.sf(score, freedom)))


def design_effect(values: np.ndarray, people: np.ndarray) -> float:
    """Return the factor, at least 1, by which people's repeated rows raise the variance of the mean."""
    centred = values - values.mean()
    return max(1.0, np.sum(np.bincount(people, centred) ** 2) / (centred @ centred)) if centred.any() else 1.0


def judged(shifts: Sequence[Shift]) -> tuple[pd.DataFrame, tuple[Finding, ...]]:
    """Return the table of all shifts, and a finding for each clear one, the largest first."""
    table = pd.DataFrame(list(shifts), columns=list(Shift._fields))
    ascending = table["p_value"].astype(float).sort_values()
    table["p_value"] = (ascending * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    table["shifted"] = (table["p_value"] < FALSE_ALARMS) & (table["difference"].abs() >= LEAST_DIFFERENCE)
    clear = sorted((shifts[at] for at in table.index[table["shifted"]]), key=lambda x: -abs(x.difference))
    table["variable"] += table.pop("unit").map(lambda unit: unit and f" ({unit})")
    return table.set_index("variable"), tuple(map(_named, clear))


def _named(shift: Shift) -> Finding:
    size = f" (standardised difference {shift.difference:+.2f})" if np.isfinite(shift.difference) else ""
    change = shift.cohort - shift.training
    if shift.statistic == "map":
        text = (
            f"The cohort's {shift.variable} differs from the training set's, by {shift.difference:.2f} standard "
            "deviations at a typical location. Check that the images were made and registered in the same way."
        )
    elif shift.statistic == "proportion":
        text = (
            f"The rows with {shift.variable} are {shift.cohort:.0%} of the cohort, against {shift.training:.0%} of the "
            f"training set{size}."
        )
    else:
        digits, unit = max(0, 2 - int(np.floor(np.log10(abs(change))))), shift.unit and f" {shift.unit}"
        by, new, old = (f"{x:,.{digits}f}{unit}" for x in (abs(change), shift.cohort, shift.training))
        text = (
            f"The cohort's {shift.statistic} {shift.variable} is {by} {'higher' if change > 0 else 'lower'} than the "
            f"training set's: {new} against {old}{size}."
        )
    facts = {name: getattr(shift, name) for name in ("part", "variable", "training", "cohort", "difference")}
    return Finding(text, "shift", facts)
