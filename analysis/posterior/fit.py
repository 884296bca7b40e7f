"""What every estimator keeps of its fit, and the outcome's distribution that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.findings import Finding

SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True)
class Digest:
    """The summaries that replace the training rows in a model without its private part.

    `log_likelihood` has the shape (chain, draw), and is summed over the rows. `mixing` holds the R-hat and effective
    sample size of each monitored quantity, and `caveats` the family's caveats about the outcome. The `withheld` columns
    are those that have lost levels which might identify people. `counts` are as for a `Fit`, and files of formats 3
    and 4 lack them.
    """

    rows: int
    log_likelihood: np.ndarray
    mixing: dict[str, tuple[float, float]]
    caveats: tuple[Finding, ...]
    withheld: tuple[str, ...]
    typical_draw: int
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Fit:
    """Labelled draws with the outcome they were fitted to: enough for ArviZ and the report, with no inputs.

    Attributes
    ----------
    outcome
        The training outcome, and its likelihood.
    posterior
        Variables on (chain, draw, ...). `fitted` is the expected outcome of each training row in the
        outcome's units, (chain, draw, observation), or its class probabilities, (chain, draw, observation,
        category). Beside it is whatever else the likelihood needs, such as the residual standard deviation `noise`.
    sample_stats
        The statistics that the sampler recorded, on (chain, draw). There may be none.
    backend
        The name of the sampler or approximation that made the draws.
    markov
        Whether the draws are Markov chains. Draws from an approximation say nothing about convergence.
    monitored
        The model's own variables in `posterior` that are judged for convergence.
    problems
        What the estimator itself found wrong with the run.
    extendable
        Whether the estimator can go on from where these chains stopped.
    digest
        Present only in a model that was loaded without its private part, whose outcome and posterior have no rows.
    """

    outcome: Outcome
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    backend: str
    markov: bool = True
    monitored: tuple[str, ...] = ()
    problems: tuple[Finding, ...] = ()
    extendable: bool = False
    digest: Digest | None = None

    def need_rows(self, asker: str) -> None:
        """Raise an error that names the `asker`, if the model was loaded without its private part."""
        if self.digest is not None:
            raise ValueError(
                f"{asker} needs the training rows' results, and this model was loaded without them. They are in its "
                "private part, such as model.private.nc: put that file beside the model, and load it again."
            )

    @property
    def rows(self) -> int:
        """The number of training rows."""
        return len(self.observed) if self.digest is None else self.digest.rows

    @property
    def observed(self) -> np.ndarray:
        """The training outcome. Classes are given as positions along `category`."""
        return self.outcome.observed

    @property
    def summary(self) -> Summary:
        """The posterior with its chains end to end."""
        return {str(name): np.concatenate(x.to_numpy()) for name, x in self.posterior.items()}

    @property
    def caveats(self) -> tuple[Finding, ...]:
        """The ways in which the family may not suit the outcome."""
        return self.outcome.caveats if self.digest is None else self.digest.caveats

    @property
    def judged(self) -> list[str]:
        """The variables, apart from `fitted`, that are identified and so can be checked for convergence."""
        return [name for name in (*self.outcome.monitored, *self.monitored) if name in self.posterior]

    @property
    def counts(self) -> tuple[int, ...]:
        """The training rows of each class or ordinal level. Other outcomes have none."""
        if self.digest is not None:
            return self.digest.counts
        levels = self.outcome.class_count or len(self.outcome.likelihood.level_names)
        return tuple(np.bincount(self.outcome.coded.astype(int), minlength=levels).tolist()) if levels else ()

    @property
    def typical_draw(self) -> int:
        """The index, with the chains end to end, of the draw whose fitted values are nearest to their mean."""
        if self.digest is not None:
            return self.digest.typical_draw
        fitted = self.posterior["fitted"].to_numpy()
        fitted = fitted.reshape(fitted.shape[0] * fitted.shape[1], -1)
        return int(np.sum((fitted - fitted.mean(0)) ** 2, axis=1).argmin())

    def log_likelihood(self) -> xr.DataArray:
        """Return the log density of each observed outcome, (chain, draw, observation).

        The array is too large to keep, but its sum is kept, so that `total_log_likelihood` need not compute it again.
        """
        pointwise = _by_observation(self.outcome.log_density, self.posterior, in_threads)
        vars(self)["total_log_likelihood"] = pointwise.sum("observation").to_numpy()
        return pointwise

    @cached_property
    def total_log_likelihood(self) -> np.ndarray:
        """The log-likelihood summed over the training rows, (chain, draw)."""
        if self.digest is not None:
            return self.digest.log_likelihood
        return self.log_likelihood().sum("observation").to_numpy()

    def simulate(self, draws: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
        """Simulate an outcome for each draw and training row. The `draws` are laid out as `posterior` is."""
        return _by_observation(lambda summary: self.outcome.simulate(summary, rng), draws)


def label_draws(outcome: Outcome, chains: int, summary: Summary) -> xr.Dataset:
    """Lay out a summary, whose chains lie end to end, as `Fit.posterior`. A vector without named axes is by row."""
    draws = xr.Dataset()
    for name, values in summary.items():
        axes = outcome.axes.get(name, ("observation",))[: values.ndim - 1]
        draws[name] = (*SAMPLE_DIMS, *axes), values.reshape(chains, -1, *values.shape[1:])
    coords = {axis: np.arange(draws.sizes[axis]) for axis in (*SAMPLE_DIMS, "observation")}
    if outcome.classes is not None:
        coords["category"] = outcome.classes.astype(str)
    return draws.assign_coords(coords)


def _by_observation(
    of_summary: Callable[[Summary], np.ndarray], draws: xr.Dataset, each: Any = map
) -> xr.DataArray:
    """Apply a function to one chain at a time, which bounds its temporary arrays."""
    dims = (*SAMPLE_DIMS, "observation")
    chains = ({str(name): x.values[at] for name, x in draws.items()} for at in range(draws.sizes["chain"]))
    values = np.stack(list(each(of_summary, chains)))
    return xr.DataArray(values, dims=dims, coords={dim: draws[dim].to_numpy() for dim in dims})
