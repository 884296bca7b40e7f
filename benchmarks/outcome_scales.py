"""`family="auto"` beside the named families, on simulated scores and counts: 300 rows train, and 1,000 test."""

import warnings

import numpy as np
import pandas as pd
from harness import cached, each, main, show, timed_fit
from scipy import stats

from pyrogrove import BNTRegressor, SVNNRegressor
from pyrogrove.datasets.simulation import smooth_noise

TRAIN, TEST = 300, 1000


def problem(inputs, outcome, rng):
    if inputs == "images":
        X = smooth_noise(TRAIN + TEST, (12, 12), rng)
        signal = stats.zscore(X[:, 3:6, 3:6].mean((1, 2), dtype=float))
    else:
        X = rng.standard_normal((TRAIN + TEST, 5))
        signal = stats.zscore(X[:, 0] + np.tanh(2 * X[:, 1]))
    if outcome == "score":  # a third of the rows lie at its ceiling
        return X, (100 + 22 * (0.8 * signal + 0.6 * rng.standard_normal(len(X)) - 0.43)).round().clip(0, 100)
    spread = 1 if outcome == "Poisson counts" else rng.gamma(2, 0.5, len(X))
    return X, rng.poisson(np.exp(0.7 + 0.7 * signal) * spread).astype(float)


def log_score(model, X, y):
    """The mean log score. A whole number that is no level of an ordinal fit shares the nearest one's probability."""
    if not hasattr(model, "predict_proba"):
        return model.posterior_.log_scores(X, y).mean()
    nearest = np.abs(np.arange(y.max() + 1)[:, None] - model.levels_).argmin(1)
    return (model.posterior_.log_scores(X, y) - np.log(np.bincount(nearest)[nearest[y.astype(int)]])).mean()


@cached
def fit(inputs, outcome, family, seed, settings):
    X, y = problem(inputs, outcome, np.random.default_rng(8000 + seed))
    kind, own = (SVNNRegressor, settings) if inputs == "images" else (BNTRegressor, {"selection_sweeps": 0})
    timed_fit(model := kind(family=family, random_state=seed, progress=False, **own), X[:TRAIN], y[:TRAIN])
    X, y = X[TRAIN:], y[TRAIN:]
    with warnings.catch_warnings(action="ignore"):
        low, high = model.predict_interval(X).T
        found = {
            "R²": model.score(X, y),
            "log score": np.nan if family == "gaussian" else log_score(model, X, y),
        }
    leaving = (low < 0) | (high > (100 if outcome == "score" else np.inf))
    return found | {"coverage": np.mean((low <= y) & (y <= high)), "leave the scale": leaving.mean()}


def compare(args, inputs, outcomes, repeats):
    cases = [
        (outcome, family)
        for outcome in outcomes
        for family in ("auto", "ordinal", "gaussian", "negative_binomial")
        if family != "negative_binomial" or "counts" in outcome
    ]
    means = {
        case: pd.DataFrame(
            each(args, fit, [(inputs, *case, s, args.settings) for s in args.seeds(repeats)])
        ).mean()
        for case in cases
    }
    show(f"From {inputs}, as means of {len(args.seeds(repeats))} data sets", pd.DataFrame(means).T)


def tables(args):
    compare(args, "tables", ("score", "Poisson counts", "overdispersed counts"), 3)


def images(args):
    compare(args, "images", ("score",), 3)


if __name__ == "__main__":
    main(__doc__, tables, images)
