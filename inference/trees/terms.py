"""What a table's model has beside its predictor: the family's sites, and random intercepts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyrogrove.inference.trees import augmented
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.compiled import compiled_family
from pyrogrove.models.sites import site_sizes
from pyrogrove.models.trees.model import leaf_sign

_WARMUP, _THIN = 300, 10  # rounds without trees


@dataclass(frozen=True)
class TermDraws:
    """Draws of the `sites` end to end, and of the `intercepts`' `values` (draws, outputs, slots) and `deviations`."""

    sites: np.ndarray
    intercepts: Intercepts | None
    values: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, terms: augmented.Terms, intercepts: Intercepts | None) -> "TermDraws":
        """One draw: where a chain stands."""
        values = terms.intercepts.astype(np.float32)[None, None]
        return cls(terms.sites[None].copy(), intercepts, values, terms.deviations[None].copy())

    @classmethod
    def join(cls, parts: Sequence["TermDraws"]) -> "TermDraws":
        """The draws of all `parts`, in order."""
        each = ((part.sites, part.values, part.deviations) for part in parts)
        sites, values, deviations = map(np.concatenate, zip(*each, strict=True))
        return cls(sites, parts[0].intercepts, values, deviations)

    @classmethod
    def prior(
        cls, likelihood: Likelihood, intercepts: Intercepts | None, draws: int, rng: np.random.Generator
    ) -> "TermDraws":
        sites = rng.standard_normal((draws, sum(site_sizes(likelihood.site_axes))))
        if intercepts is None:
            return cls(sites, None, np.zeros((draws, 1, 0)), np.zeros((draws, 0)))
        deviations = intercepts.median * np.exp(rng.standard_normal((draws, len(intercepts.levels))))
        values = rng.standard_normal((draws, likelihood.outputs, intercepts.slots))
        return cls(sites, intercepts, values * deviations[:, None, intercepts.owners], deviations)

    def with_even_new_levels(self) -> "TermDraws":
        if self.intercepts is None:
            return self
        values = self.values.copy()
        values[..., self.intercepts.new] = self.deviations[:, None] * self.intercepts.evenly(
            *values.shape[:2]
        )
        return replace(self, values=values)

    def mean_added(self, x: np.ndarray) -> np.ndarray | float:
        """The first output's mean of `added`, (rows,)."""
        return 0.0 if self.intercepts is None else self.values[:, 0].mean(0)[self.intercepts.places(x)].sum(0)

    def added(self, x: np.ndarray) -> np.ndarray | float:
        """What the intercepts add to encoded rows, (draws, rows, outputs)."""
        if self.intercepts is None:
            return 0.0
        return self.values[..., self.intercepts.places(x)].sum(2).swapaxes(1, 2)


def start_terms(
    likelihood: Likelihood,
    intercepts: Intercepts | None,
    levels: np.ndarray,
    y: np.ndarray,
    offset: np.ndarray | float,
) -> tuple[augmented.Rows, augmented.Terms]:
    """A chain at its priors' centres. `levels` are the rows' last columns."""
    family, sites = compiled_family(likelihood), sum(site_sizes(likelihood.site_axes))
    assert family is not None
    places, starts, median = np.zeros((0, len(y)), np.int64), np.zeros(1, np.int64), 1.0
    if intercepts is not None:
        places, starts = intercepts.places(levels), np.append(intercepts.starts, intercepts.slots)
        median = float(intercepts.median)
    terms = augmented.Terms(
        base=np.zeros(len(y)) + offset,
        sites=np.zeros(sites),
        widths=np.full(sites, len(y) ** -0.5),
        stride=np.ones(1),
        intercepts=np.zeros(starts[-1]),
        deviations=np.full(len(places), median),
        done=np.zeros(1, np.int64),
    )
    return augmented.Rows(np.array(y, float), *family, places, starts, median, leaf_sign(likelihood)), terms


def sample_terms(
    likelihood: Likelihood,
    intercepts: Intercepts | None,
    x: np.ndarray,
    y: np.ndarray,
    predictor: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> TermDraws:
    """Their posterior given the rest of each row's `predictor`."""
    rows, terms = start_terms(likelihood, intercepts, x, y, predictor)
    augmented.advance_terms(rows, terms, _WARMUP, True, rng)
    kept = []
    for _ in range(draws):
        augmented.advance_terms(rows, terms, _THIN, False, rng)
        kept.append(TermDraws.of(terms, intercepts))
    return TermDraws.join(kept)
