"""Leave-one-out predictive skill from one fit, by ArviZ's Pareto-smoothed importance sampling."""

import warnings
from dataclasses import dataclass

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.inference_data import to_inference_data

_MOST_INFLUENTIAL = 0.01  # The estimate is reliable if at most this proportion of rows has a high Pareto k.
_FEWEST_DRAWS = 100


@dataclass(frozen=True)
class LeaveOneOut:
    """The `gain` in expected log predictive density over a model without predictors, and its standard `error`.

    The gain is summed over rows. `doubtful` counts the rows whose Pareto k is so high that their terms are unreliable.
    """

    gain: float
    error: float
    doubtful: int
    reliable: bool


def leave_one_out(fit: Fit) -> LeaveOneOut | None:
    """Estimate the gain, or return None if the draws are too few or only approximate the posterior."""
    from pyrogrove.analysis.posterior.libraries import arviz

    draws, rows = fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"], len(fit.observed)
    if not fit.markov or draws < _FEWEST_DRAWS or rows < 4:
        return None
    with warnings.catch_warnings(action="ignore"):  # The caller reports the rows with a high Pareto k.
        data = to_inference_data(fit, np.random.default_rng(0), log_likelihood=True)
        result = arviz.loo(data, pointwise=True, reff=1.0)
    pointwise = np.asarray(result.elpd_i if hasattr(result, "elpd_i") else result.loo_i)
    doubtful = int((~(np.asarray(result.pareto_k) <= min(1 - 1 / np.log10(draws), 0.7))).sum())
    gains = pointwise - fit.outcome.log_density_without_predictors()
    reliable = doubtful <= _MOST_INFLUENTIAL * rows and bool(np.isfinite(gains).all())
    return LeaveOneOut(float(gains.sum()), float(np.sqrt(rows) * gains.std(ddof=1)), doubtful, reliable)
