"""Selection at a Bayesian false discovery rate (Wu, Wu and Kang 2025, section 4.4)."""

import numpy as np
from numpy.typing import ArrayLike


def check_fdr(fdr: float) -> None:
    if not 0 < fdr < 1:
        raise ValueError(f"fdr must lie between 0 and 1, such as 0.05; got {fdr!r}.")


def select_fdr(probability: ArrayLike, fdr: float) -> np.ndarray:
    """The largest set of most probable items whose mean probability of being false is at most `fdr`.

    Items of equal probability enter together, and only if the whole selection still meets the level.
    Items of probability zero never enter. The result is boolean, in the shape of `probability`.
    """
    probability = np.asarray(probability, dtype=float)
    check_fdr(fdr)
    if not np.all((probability >= 0) & (probability <= 1)):
        raise ValueError("Inclusion probabilities must lie between 0 and 1.")
    values, counts = (x[::-1] for x in np.unique(probability[probability > 0], return_counts=True))
    expected_false = np.cumsum((1 - values) * counts) / np.cumsum(counts)
    admitted = values[expected_false <= fdr + 1e-12]  # 1 - 0.95 is a hair above 0.05 in floating point
    return probability >= admitted.min(initial=np.inf)


def fdp_and_power(selected: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The share of a selection that is false, 0 if it is empty, and the share of the truth that it holds."""
    return {
        "false_share": float((selected & ~truth).sum() / max(selected.sum(), 1)),
        "power": float((selected & truth).sum() / max(truth.sum(), 1)),
    }


def size_ratios(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each region's size over that of the true one it overlaps most; NaN if it is false. Both count from 1."""
    shared = np.zeros((labels.max() + 1, truth.max() + 1), int)
    np.add.at(shared, (labels, truth), 1)
    sizes, true_sizes = shared.sum(1), np.append(np.nan, shared.sum(0)[1:])
    shared[:, 0] = 0
    return (sizes / true_sizes[shared.argmax(1)])[1:]


def score_regions(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """How many regions there are, how many are false, the share of true ones found, and their median size."""
    ratios = size_ratios(labels, truth)
    true = ratios[np.isfinite(ratios)]
    return {
        "regions": len(ratios),
        "false_regions": len(ratios) - len(true),
        "found": np.count_nonzero(np.unique(truth[labels > 0])) / max(int(truth.max()), 1),
        "size_ratio": float(np.median(true)) if len(true) else np.nan,
    }
