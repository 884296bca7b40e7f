"""How strongly to warp the outcome of a table."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.scaling import Scaling

_MOST_ROWS, _TREES, _MOST_FEATURES = 1000, 60, 30


def with_tuned_warp(outcome: Outcome, x: np.ndarray) -> Outcome:
    """Choose the warp's strength by the normal likelihood of a small forest's out-of-bag errors."""
    if outcome.warp is None:
        return outcome
    rows = np.linspace(0, len(x) - 1, min(len(x), _MOST_ROWS)).astype(int)
    features = Scaling.standard(x).apply(x)[rows]
    forest = ExtraTreesRegressor(
        _TREES, max_features=min(x.shape[1], _MOST_FEATURES), bootstrap=True, oob_score=True, random_state=0
    )

    def log_evidence(y: np.ndarray) -> float:
        errors = forest.fit(features, y[rows]).oob_prediction_ - y[rows]
        return float(-len(rows) * np.log(np.mean(errors**2) + 1e-12) / 2)

    return replace(outcome, warp=outcome.warp.tuned(outcome.observed, rows, log_evidence))
