"""Sample what a table's model has beside its trees: the family's sites, and random intercepts."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from pyrogrove.inference.trees import augmented, auxiliary, sweep
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.compiled import Augmentation
from pyrogrove.models.tables.terms import TermDraws

_WARMUP, _THIN = 300, 10  # rounds without trees


class TermChain:
    """One chain of the terms, which starts at their priors' centres. `levels` are the rows' last columns.

    It runs the sampler in `augmented` if the family has a data augmentation, and otherwise that in `auxiliary`.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        intercepts: Intercepts | None,
        levels: np.ndarray,
        y: np.ndarray,
        offset: np.ndarray | float,
    ) -> None:
        kernel, sites = likelihood.compiled_kernel(), likelihood.site_count
        if kernel is None:
            raise ValueError(
                f"Trees need a family with a `compiled_kernel`, and {likelihood} has none. "
                "`BNNRegressor` takes any `Likelihood`."
            )
        places, starts, median = np.zeros((0, len(y)), np.int64), np.zeros(1, np.int64), 1.0
        if intercepts is not None:
            places, starts = intercepts.places(levels), np.append(intercepts.starts, intercepts.slots)
            median = float(intercepts.median)
        self.intercepts = intercepts
        self.terms = augmented.Terms(
            y=np.array(y, float),
            places=places,
            starts=starts,
            median=median,
            counts=likelihood.augmentation is Augmentation.COUNTS,
            leaf_sign=likelihood.leaf_sign,
            base=np.zeros(len(y)) + offset,
            sites=np.zeros(sites),
            widths=np.full(sites, len(y) ** -0.5),
            step_size=np.ones(1),
            intercepts=np.zeros(starts[-1]),
            group_sds=np.full(len(places), median),
            rounds=np.zeros(1, np.int64),
        )
        self._sampler: Any = augmented
        self._chain: tuple[Any, ...] = (kernel, self.terms)
        if likelihood.augmentation is None:
            self._sampler = auxiliary
            self._chain += (auxiliary.Tuning(self.terms.base.copy(), np.ones(len(y)), np.ones(1)),)

    def advance(self, rounds: int, tune: bool, rng: np.random.Generator) -> None:
        """Make so many rounds, with the rest of the predictor held."""
        self._sampler.advance_terms(*self._chain, rounds, tune, rng)

    def with_trees(self, state: sweep.State, data: sweep.Data, prior: sweep.Prior) -> partial:
        """Return the function of (sweeps, tune, rng) that advances these trees together with the terms."""
        if self._sampler is auxiliary:
            return partial(auxiliary.advance, *self._chain, state, deepcopy(state), data, prior)
        return partial(augmented.advance, *self._chain, state, data, prior)

    def draw(self) -> TermDraws:
        """Copy the chain's current values."""
        terms = self.terms
        values = terms.intercepts.astype(np.float32)[None, None]
        return TermDraws(terms.sites[None].copy(), self.intercepts, values, terms.group_sds[None].copy())


def sample_terms(
    likelihood: Likelihood,
    intercepts: Intercepts | None,
    x: np.ndarray,
    y: np.ndarray,
    predictor: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> TermDraws:
    """Sample the terms' posterior, given the rest of each row's `predictor`."""
    chain = TermChain(likelihood, intercepts, x, y, predictor)
    chain.advance(_WARMUP, True, rng)
    kept = []
    for _ in range(draws):
        chain.advance(_THIN, False, rng)
        kept.append(chain.draw())
    return TermDraws.join(kept)
