"""The five measures of section 4.2 of Chakraborty, Kamat and Chakraborty."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from pyrogrove.analysis import messages


def regression_metrics(y: ArrayLike, predicted: ArrayLike, n_features: int) -> dict[str, float]:
    """`mae`, `mape`, `rmse`, `r2` and `adjusted_r2` of a model that uses `n_features` features.

    MAPE is a fraction. It leaves out outcomes of zero, with a warning. Adjusted R² is NaN without more
    rows than `n_features` + 1.
    """
    y, predicted = np.ravel(y).astype(float), np.ravel(predicted).astype(float)
    r2, spare, nonzero = float(metrics.r2_score(y, predicted)), len(y) - n_features - 1, y != 0
    if not nonzero.all():
        warnings.warn(messages.zero_outcomes(int(np.sum(~nonzero))), stacklevel=2)
    return {
        "mae": float(metrics.mean_absolute_error(y, predicted)),
        "mape": float(np.abs(1 - predicted[nonzero] / y[nonzero]).mean()) if nonzero.any() else np.nan,
        "rmse": float(metrics.root_mean_squared_error(y, predicted)),
        "r2": r2,
        "adjusted_r2": 1 - (1 - r2) * (len(y) - 1) / spare if spare > 0 else np.nan,
    }
