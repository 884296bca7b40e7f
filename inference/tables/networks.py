"""Fit networks of one width or several, by the evidence method or by a gradient back end."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special

from pyrogrove.inference.approximate.evidence import Laplace, fit_evidence
from pyrogrove.inference.loop import Loop
from pyrogrove.inference.sampling import resolve_backend, resolve_length
from pyrogrove.inference.tables.problem import PRIOR_DRAWS, Draws, TableProblem, TableRun, intercepts_for
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.regression import best_shift
from pyrogrove.models.network import Network, log_width_prior
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.networks import NetworkDraws, Networks
from pyrogrove.models.tables.pipeline import Feed, Pipeline
from pyrogrove.models.tables.terms import TermDraws

LAPLACE_DRAWS = 200
_PATIENCE = 3  # widths in a row that must be worse before the search over widths ends
_MAX_WORK = 3e9  # multiplications in one Gauss–Newton matrix, beyond which no wider network is tried
_MOST_OUTPUTS = 100_000  # roughly how many of the draws' outputs `recentred` reads


def check_success_probability(p: float) -> None:
    """Refuse a parameter that the geometric prior on the width cannot take."""
    if not 0 < p < 1:
        raise ValueError(f"p must lie between 0 and 1; got {p!r}.")


def fit_network(
    problem: TableProblem, widths: Sequence[int], p: float, scales: Any, fixed_width: bool, **sampling: Any
) -> TableRun:
    """Fit a plain network. Its width has a geometric prior with the parameter `p`, unless it is a `fixed_width`.

    `sampling` holds `inference`, `chains`, `warmup`, `draws`, `thin` and `progress`, as `sample` takes them. A gradient
    back end samples the most probable of the `widths`.
    """
    likelihood, features, y, rng = problem.outcome.likelihood, problem.feature_scaling, problem.y, problem.rng
    x, intercepts = features.apply(problem.x), intercepts_for(problem.levels, likelihood, y)

    def finish(networks: Networks, terms: TermDraws, p: float | None) -> TableRun:
        stages = (Pipeline(features, None, networks),)
        model = TableModel(problem.scaled_outcome, stages, (terms.with_even_new_levels(),))
        return run_of_pipelines(problem, model, [Feed(x)], p)

    units = widths[0]
    if sampling["inference"] == "evidence" or len(widths) > 1:
        draws = sampling["draws"] or LAPLACE_DRAWS
        networks, terms = fit_by_evidence(
            x, y, likelihood, widths, rng, draws=draws, p=p, scales=scales, intercepts=intercepts
        )
        if sampling["inference"] == "evidence":
            return finish(networks, terms, None if fixed_width else p)
        units = int(np.bincount(networks.hidden_units).argmax())
    network = Network(len(problem.source), units, likelihood, scales, intercepts)
    target = ModelTarget(network, [torch.tensor(x).float()], torch.tensor(y).float())
    backend, chains = resolve_backend(sampling["inference"]), sampling["chains"]
    length = resolve_length(backend, chains, sampling["warmup"], sampling["draws"], sampling["thin"])
    loop = Loop(target, backend, sampling["progress"], resumable=False)
    run = loop.start(chains, length, int(rng.integers(2**31)))
    sites = {name: np.concatenate(run.draws[name].to_numpy()) for name in network.sites}
    member, terms = _from_sites(network, sites)
    found = finish(Networks((member,)), terms, None)
    return replace(found, chains=chains, stats=run.stats, backend=run.backend, markov=run.markov)


def run_of_pipelines(
    problem: TableProblem, model: TableModel, feeds: Sequence[Feed], p: float | None, **details: Any
) -> TableRun:
    """End the fit of a model whose stages are pipelines, given what their networks were fed at the training rows.

    The prior keeps the fitted trees, and draws the networks anew. Their width is geometric if `p` is given.
    """

    def draws_of(own: TableModel) -> Draws:
        stages: tuple[Any, ...] = own.stages
        predictions = [stage.predict_from(feed) for stage, feed in zip(stages, feeds, strict=True)]
        summary = own.summarise(predictions, problem.x)
        return Draws(own, summary | {"hidden_units": stages[0].networks.hidden_units})

    pipelines: tuple[Any, ...] = model.stages
    networks, terms = zip(*(_from_prior(own.networks, problem.rng, p) for own in pipelines), strict=True)
    if not problem.conjugate:  # the networks' program lacks the random intercepts, and may lack the family
        likelihood = model.stage_likelihood
        terms = tuple(
            TermDraws.prior(likelihood, own.intercepts, PRIOR_DRAWS, problem.rng) for own in model.terms
        )
    stages = tuple(replace(own, networks=new) for own, new in zip(pipelines, networks, strict=True))
    prior = replace(model, stages=stages, terms=terms)
    unsettled = tuple(width for own in pipelines for width in own.networks.unsettled)
    return TableRun(draws_of(model), draws_of(prior), unsettled=unsettled, details=details)


def fit_by_evidence(
    x: np.ndarray,
    y: np.ndarray,
    likelihood: Likelihood,
    widths: Sequence[int],
    rng: np.random.Generator,
    *,
    draws: int = LAPLACE_DRAWS,
    p: float = 0.5,
    scales: Any = "input",
    intercepts: Intercepts | None = None,
    **options: Any,
) -> tuple[Networks, TermDraws]:
    """Fit `widths` until more units stop helping, and weigh them by their evidence times the geometric prior.

    A width also carries the prior of any that the list skips before the next.
    """
    pairs = math.ceil(draws / 2)
    # Without a bound, the weights' scales grow until a few events are separated, and the draws mean nothing.
    options.setdefault("widest", max(1.0, math.sqrt(likelihood.events(y))))
    inputs = x.shape[1] - (len(intercepts.levels) if intercepts else 0)
    fits: list[tuple[Network, Laplace]] = []
    log_posterior: list[float] = []
    for units, following in zip(widths, [*widths[1:], widths[-1] + 1], strict=True):
        network = Network(inputs, units, likelihood, scales, intercepts)
        short, long = sorted([len(x) * likelihood.outputs, network.size])
        if fits and (short**2 * long > _MAX_WORK or np.argmax(log_posterior) < len(fits) - _PATIENCE):
            break
        fit = fit_evidence(network, x, y, draws=pairs, seed=rng.spawn(1)[0], **options)
        fits.append((network, fit))
        log_prior = special.logsumexp([log_width_prior(k, p) for k in range(units, following)])
        log_posterior.append(fit.log_evidence + log_prior)
    counts = np.diff(np.round(pairs * special.softmax(log_posterior).cumsum()), prepend=0).astype(int)
    kept = [(network, fit, count) for (network, fit), count in zip(fits, counts, strict=True) if count]
    unsettled = tuple(network.units for network, fit, count in kept if not fit.settled and count > pairs / 10)
    members, each = zip(*(_from_laplace(*member, len(x), rng) for member in kept), strict=True)
    networks, terms = Networks(members, unsettled), TermDraws.join(each)
    if not likelihood.is_normal:
        networks = recentred(networks, likelihood, x, y, options.get("offset", 0.0) + terms.added(x))
    return networks, terms


def recentred(
    networks: Networks, likelihood: Likelihood, x: np.ndarray, y: np.ndarray, offset: np.ndarray | float
) -> Networks:
    """Add `best_shift` to each mode's output bias. `offset` is the rest of each draw's predictor."""
    outputs = networks.outputs(x) + offset
    # This is odd, so that both sides of the antithetic pairs are taken.
    every = (outputs.size // _MOST_OUTPUTS + 1) | 1
    shift = best_shift(likelihood, y, outputs[::every])

    def shifted(member: NetworkDraws) -> NetworkDraws:
        assert member.mode is not None
        return replace(member, mode=member.mode + np.pad(shift, (len(member.mode) - len(shift), 0)))

    return replace(networks, members=tuple(map(shifted, networks.members)))


def noise_sites(likelihood: Any, noise: np.ndarray) -> np.ndarray:
    """Return the sites, (draws, 1), at which a normal family's noise has these standard deviations."""
    return likelihood.sites_for(torch.tensor(noise, dtype=torch.float64))["noise_z"].numpy()[:, None]


def _from_prior(fitted: Networks, rng: np.random.Generator, p: float | None) -> tuple[Networks, TermDraws]:
    like = fitted.members[0].network
    widths = np.full(PRIOR_DRAWS, like.units) if p is None else rng.geometric(p, PRIOR_DRAWS)
    drawn = []
    for units, count in zip(*np.unique(widths, return_counts=True), strict=True):
        network = replace(like, units=int(units))
        sites = {name: rng.standard_normal((count, *axes.values())) for name, axes in network.sites.items()}
        drawn.append(_from_sites(network, sites))
    members, terms = zip(*drawn, strict=True)
    return Networks(members), TermDraws.join(terms)


def _from_sites(network: Network, sites: dict[str, np.ndarray]) -> tuple[NetworkDraws, TermDraws]:
    """Read the Pyro program's sites, each of which has one leading axis of draws."""
    latent = {name: torch.tensor(value, dtype=torch.float64) for name, value in sites.items()}
    weights = network.weights(latent).numpy()
    own = [sites[name].reshape(len(weights), -1) for name in network.likelihood.sites]
    scales = np.exp(sites["scales_z"]) * network.base_scales
    return _split(network, weights, None, np.hstack([np.zeros((len(weights), 0)), *own]), scales)


def _from_laplace(
    network: Network, fit: Laplace, pairs: int, rows: int, rng: np.random.Generator
) -> tuple[NetworkDraws, TermDraws]:
    """Draw antithetic pairs, whose mean is exactly the mode's output. The noise and scales are uncertain too."""
    noise_df = max(rows - fit.determined, 3.0)
    noise = fit.noise * np.sqrt(noise_df / rng.chisquare(noise_df, 2 * pairs))
    half = fit.centred_draws[:pairs]
    weights = np.stack([half, -half], axis=1).reshape(2 * pairs, -1).astype(np.float32)
    scales = np.tile(fit.scales, (2 * pairs, 1))
    if network.intercepts:
        scale_df = np.maximum(fit.by_group, 3.0)
        scales *= np.sqrt(scale_df / rng.chisquare(scale_df, scales.shape))
    sites = noise_sites(network.likelihood, noise) if network.likelihood.is_normal else fit.sites[: 2 * pairs]
    return _split(network, weights, fit.mode, sites, scales)


def _split(
    network: Network, weights: np.ndarray, mode: np.ndarray | None, sites: np.ndarray, scales: np.ndarray
) -> tuple[NetworkDraws, TermDraws]:
    """Separate the layers' weights from the random intercepts, whose prior `scales` come last."""
    values = network.random_part(weights if mode is None else weights + mode).swapaxes(1, 2)
    groupings = len(network.intercepts.levels) if network.intercepts else 0
    group_sds = scales[:, scales.shape[1] - groupings :]
    terms = TermDraws(sites, network.intercepts, values.astype(np.float32), group_sds)
    layers = slice(network.layers_size)
    mode = None if mode is None else mode[layers].copy()
    return NetworkDraws(replace(network, intercepts=None), weights[:, layers].copy(), mode), terms
