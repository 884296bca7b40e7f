"""What every estimator keeps of its fit, and the outcome's distribution that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.utils.findings import Finding

_LEAD = ("chain", "draw")


@dataclass(frozen=True)
class Digest:
    """What stands in for the training rows in a model without its private part.

    `log_likelihood` is summed over the rows, (chain, draw). `mixing` has each judged quantity's R-hat and effective
    sample size, and `doubts` are those about the family. The `withheld` columns have lost levels.
    """

    rows: int
    log_likelihood: np.ndarray
    mixing: dict[str, tuple[float, float]]
    doubts: tuple[Finding, ...]
    withheld: tuple[str, ...]
    typical_draw: int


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
        category). Beside it is whatever else the likelihood needs, such as a Gaussian's deviation `noise`.
    sample_stats
        What the back end recorded, on (chain, draw). May be empty.
    backend
        The name of what made the draws.
    markov
        Whether the draws are Markov chains. Draws from an approximation say nothing about convergence.
    monitored
        The model's own variables in `posterior` that are judged for convergence.
    problems
        What the estimator itself found wrong with the run.
    extendable
        Whether the estimator can go on from where these chains stopped.
    digest
        Only in a model that was loaded without its private part, whose outcome and posterior have no rows.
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
        """Refuse what cannot be done without the private part."""
        if self.digest is not None:
            raise ValueError(
                f"{asker} needs the training rows' results, and this model was loaded without them. They are in its "
                "private part, such as model.private.nc: put that file beside the model, and load it again."
            )

    @property
    def rows(self) -> int:
        """How many were fitted."""
        return len(self.observed) if self.digest is None else self.digest.rows

    @property
    def observed(self) -> np.ndarray:
        """The training outcome; classes as positions along `category`."""
        return self.outcome.observed

    @property
    def summary(self) -> Summary:
        """The posterior with its chains end to end."""
        return {str(name): np.concatenate(x.to_numpy()) for name, x in self.posterior.items()}

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """Whether the family suits the outcome."""
        return outcome_caveats(self.outcome) if self.digest is None else self.digest.doubts

    @property
    def judged(self) -> list[str]:
        """The variables beside `fitted` that mean the same in every chain."""
        return [name for name in (*self.outcome.monitored, *self.monitored) if name in self.posterior]

    @property
    def typical_draw(self) -> int:
        """The one whose fitted values are nearest to their mean, counted through the chains."""
        if self.digest is not None:
            return self.digest.typical_draw
        fitted = self.posterior["fitted"].to_numpy()
        fitted = fitted.reshape(fitted.shape[0] * fitted.shape[1], -1)
        return int(np.sum((fitted - fitted.mean(0)) ** 2, axis=1).argmin())

    def log_likelihood(self) -> xr.DataArray:
        """The log density of each observed outcome, (chain, draw, observation)."""
        return _by_observation(self.outcome.log_density, self.posterior)

    def total_log_likelihood(self) -> np.ndarray:
        """Of all the rows, (chain, draw)."""
        return (
            self.digest.log_likelihood if self.digest else self.log_likelihood().sum("observation").to_numpy()
        )

    def simulate(self, draws: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
        """One new outcome for each draw and training row, from prior or posterior draws laid out as `posterior`."""
        return _by_observation(lambda summary: self.outcome.simulate(summary, rng), draws)


def outcome_caveats(outcome: Outcome) -> tuple[Finding, ...]:
    """The likelihood's doubts, as findings."""
    return tuple(Finding(d.text, d.kind, d.facts) for d in outcome.likelihood.caveats(outcome.observed))


def label_draws(outcome: Outcome, chains: int, summary: Summary) -> xr.Dataset:
    """The draws of `chains` chains, one after another, laid out as `Fit` asks. Other vectors are by row."""
    variables = {
        name: (
            (*_LEAD, *outcome.axes.get(name, ("observation",))[: values.ndim - 1]),
            values.reshape(chains, -1, *values.shape[1:]),
        )
        for name, values in summary.items()
    }
    draws = xr.Dataset(variables)
    coords = {axis: np.arange(draws.sizes[axis]) for axis in (*_LEAD, "observation")}
    return draws.assign_coords(
        coords | ({} if outcome.classes is None else {"category": outcome.classes.astype(str)})
    )


def _by_observation(of_summary: Callable[[Summary], np.ndarray], draws: xr.Dataset) -> xr.DataArray:
    dims = (*_LEAD, "observation")
    chains = ({str(name): x.values[at] for name, x in draws.items()} for at in range(draws.sizes["chain"]))
    values = np.stack([of_summary(summary) for summary in chains])
    return xr.DataArray(values, dims=dims, coords={dim: draws[dim].to_numpy() for dim in dims})
