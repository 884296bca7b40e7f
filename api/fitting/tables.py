"""The one way from a table's encoded rows to its posterior, whatever the model and the family."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.fit import Fit, label_draws
from pyrogrove.analysis.posterior.groups import with_groups
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.fitting.noise import with_varying_noise
from pyrogrove.inference.tables.problem import Draws, TableProblem, TableRun
from pyrogrove.inference.tables.usage import inclusion_by_chain
from pyrogrove.inference.tables.warping import with_tuned_warp
from pyrogrove.inputs.tables import TableMasker
from pyrogrove.models.likelihoods.outcome import BY_ROW, Outcome
from pyrogrove.posteriors.tables import TablePosterior
from pyrogrove.utils.workers import Workers, one_thread

Sampler = Callable[[TableProblem], TableRun]


def table_problem(
    encoding: Encoding, x: np.ndarray, outcome: Outcome, rng: np.random.Generator, workers: Workers
) -> TableProblem:
    levels = tuple(map(len, encoding.groupings.values()))
    return TableProblem(
        x, outcome, encoding.source[encoding.features], len(encoding.given), levels, rng, workers
    )


def fit_table(
    masker: TableMasker,
    problem: TableProblem,
    sampler: Sampler,
    selection_sweeps: int | None,
    varying_noise: bool,
) -> TablePosterior:
    """Fit the model to the outcome after any warp, and bring its draws back to the outcome's own units."""
    encoding, inclusion, noise = masker.encoding, None, None
    with one_thread():
        outcome = with_tuned_warp(problem.outcome, problem.x)
        problem = replace(problem, outcome=outcome.warped)
        if selection_sweeps is not None:
            # The selection has a generator of its own, so that the rest of the fit does not depend on its length.
            apart = replace(problem, rng=problem.rng.spawn(1)[0])
            if selection_sweeps:
                inclusion = inclusion_by_chain(apart, selection_sweeps, *encoding.sites(problem.x))
        run = sampler(problem)
        fit = Fit(
            problem.outcome,
            _labelled(run.posterior, run.chains, encoding),
            run.stats,
            run.backend,
            run.markov,
            monitored=("group_deviation",) if problem.levels else (),
            problems=tuple(map(messages.unsettled_network, run.unsettled)),
        )
        if varying_noise:
            fit, noise = with_varying_noise(fit, problem.x[:, encoding.features])
        return TablePosterior(
            masker=masker,
            model=run.posterior.model,
            fit=replace(fit, outcome=outcome, posterior=_unwarped(outcome, fit.posterior)),
            prior=_unwarped(outcome, _labelled(run.prior, 1, encoding)),
            noise_by_feature=noise,
            inclusion_by_chain=inclusion,
            **run.details,
        )


def _labelled(draws: Draws, chains: int, encoding: Encoding) -> xr.Dataset:
    """Name the axes of the draws, and keep what has a value for each row in single precision."""
    outcome = draws.model.outcome
    shrink = _compact if outcome.classes is None else lambda x: x.astype(np.float32)
    summary = {name: shrink(x) if x.ndim > 1 else x for name, x in draws.summary.items()}
    labelled = label_draws(outcome, chains, summary)
    return (
        with_groups(labelled, outcome, encoding.groupings, *draws.model.groups())
        if encoding.groupings
        else labelled
    )


def _unwarped(outcome: Outcome, draws: xr.Dataset) -> xr.Dataset:
    if outcome.warp is None:
        return draws
    found = outcome.unwarped({str(name): x.to_numpy() for name, x in draws.items()})
    axes = {name: ("chain", "draw", *own)[: found[name].ndim] for name, own in BY_ROW.items()}
    return draws.assign({name: (axes[name], _compact(found[name])) for name in BY_ROW})


def _compact(values: np.ndarray) -> np.ndarray:
    """Convert to single precision, unless that would overflow or blur values that lie far from zero."""
    size = np.abs(values).max()
    return values.astype(np.float32) if 1e-30 < size < min(1e3 * np.ptp(values), 1e30) else values
