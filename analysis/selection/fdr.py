"""Selection at a Bayesian false discovery rate (Wu, Wu and Kang 2025, section 4.4)."""

import numpy as np
from numpy.typing import ArrayLike


def check_fdr(fdr: float) -> None:
    """Refuse a false discovery rate that is no proportion."""
    if not 0 < fdr < 1:
        raise ValueError(f"fdr must lie between 0 and 1, such as 0.05; got {fdr!r}.")


def select_fdr(probability: ArrayLike, fdr: float) -> np.ndarray:
    """Select the most probable items, as many as keep the Bayesian false discovery rate at most `fdr`.

    That rate is the mean, over the selected items, of the posterior probability of being false. Items of equal
    probability enter together, and only if the whole selection still meets the level. Items of probability zero never
    enter.

    Parameters
    ----------
    probability : array-like of any shape
        The posterior inclusion probability of each item.
    fdr : float
        The highest expected false discovery proportion to accept, between 0 and 1.

    Returns
    -------
    ndarray of bool
        Whether each item is selected, in the shape of `probability`.

    Examples
    --------
    >>> from pyrogrove.analysis import select_fdr
    >>> select_fdr([0.99, 0.2, 0.93, 0.8], fdr=0.05).tolist()
    [True, False, True, False]
    """
    probability = np.asarray(probability, dtype=float)
    check_fdr(fdr)
    if not np.all((probability >= 0) & (probability <= 1)):
        raise ValueError("Inclusion probabilities must lie between 0 and 1.")
    values, counts = (x[::-1] for x in np.unique(probability[probability > 0], return_counts=True))
    expected_false = np.cumsum((1 - values) * counts) / np.cumsum(counts)
    admitted = values[expected_false <= fdr + 1e-12]  # In floating point, 1 - 0.95 is just above 0.05.
    return probability >= admitted.min(initial=np.inf)


def fdp_and_power(selected: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return a selection's false discovery proportion, which is 0 if it is empty, and its power against `truth`."""
    return {
        "false_share": float((selected & ~truth).sum() / max(selected.sum(), 1)),
        "power": float((selected & truth).sum() / max(truth.sum(), 1)),
    }


def size_ratios(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each region's size divided by that of the true region it overlaps most, or NaN. Both maps count from 1."""
    shared = np.zeros((labels.max() + 1, truth.max() + 1), int)
    np.add.at(shared, (labels, truth), 1)
    sizes, true_sizes = shared.sum(1), np.append(np.nan, shared.sum(0)[1:])
    shared[:, 0] = 0
    return (sizes / true_sizes[shared.argmax(1)])[1:]


def score_regions(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Count the regions and the false ones, and give the proportion of true ones found and the median size ratio."""
    ratios = size_ratios(labels, truth)
    true = ratios[np.isfinite(ratios)]
    return {
        "regions": len(ratios),
        "false_regions": len(ratios) - len(true),
        "found": np.count_nonzero(np.unique(truth[labels > 0])) / max(int(truth.max()), 1),
        "size_ratio": float(np.median(true)) if len(true) else np.nan,
    }
