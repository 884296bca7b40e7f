"""What every estimator keeps of its fit, and the outcome's distribution that follows from it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr
from scipy import stats

Family = Literal["gaussian", "poisson", "categorical"]


@dataclass(frozen=True)
class Fit:
    """Labelled draws with the outcome they were fitted to: enough for ArviZ and the report, with no inputs.

    Attributes
    ----------
    family
        The outcome's distribution given `fitted`. Two classes are "categorical" too.
    posterior
        Variables on (chain, draw, ...). `fitted` is the expected outcome of each training row in the
        outcome's units, (chain, draw, observation), or its class probabilities, (chain, draw, observation,
        category). A Gaussian fit also has the deviation `noise`, (chain, draw) or (chain, draw, observation).
        Variables named in `monitored` are judged for convergence beside these.
    sample_stats
        What the back end recorded, on (chain, draw). May be empty.
    observed
        The training outcome; classes as positions along `category`.
    backend
        The name of what made the draws.
    markov
        Whether the draws are Markov chains. Draws from an approximation say nothing about convergence.
    monitored
        Further identified variables of `posterior`.
    problems
        Sentences on what the estimator itself found wrong with the run.
    """

    family: Family
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    observed: np.ndarray
    backend: str
    markov: bool = True
    monitored: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    def log_likelihood(self) -> xr.DataArray:
        """The log density of each observed outcome, (chain, draw, observation)."""
        fitted = self.posterior["fitted"].to_numpy().astype(float)
        if self.family == "categorical":
            chosen = fitted[:, :, np.arange(len(self.observed)), self.observed]
            values = np.log(np.maximum(chosen, np.finfo(np.float32).tiny))
        elif self.family == "poisson":
            values = stats.poisson.logpmf(self.observed, fitted)
        else:
            values = stats.norm.logpdf(self.observed, fitted, _noise(self.posterior))
        return _by_observation(values, self.posterior)


def simulate_outcomes(family: Family, draws: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
    """One new outcome for each draw and training row, from prior or posterior draws laid out as in `Fit`."""
    fitted = draws["fitted"].to_numpy().astype(float)
    if family == "categorical":
        values = (rng.random((*fitted.shape[:-1], 1)) > fitted.cumsum(-1)[..., :-1]).sum(-1)
    elif family == "poisson":
        values = rng.poisson(np.minimum(fitted, 1e15))  # a prior draw can exceed what numpy accepts
    else:
        values = rng.normal(fitted, _noise(draws))
    return _by_observation(values, draws)


def _noise(draws: xr.Dataset) -> np.ndarray:
    return np.atleast_3d(draws["noise"].to_numpy())


def _by_observation(values: np.ndarray, draws: xr.Dataset) -> xr.DataArray:
    dims = ("chain", "draw", "observation")
    return xr.DataArray(values, dims=dims, coords={dim: draws[dim].to_numpy() for dim in dims})
