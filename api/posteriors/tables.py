"""The posterior of a model of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrogrove.analysis.explanations.results import Explanation, PartialDependence
from pyrogrove.analysis.explanations.tables import explain_rows, partial_dependence
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.inputs.tables import TableMasker
from pyrogrove.models.likelihoods.outcome import BY_ROW, Summary
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.stack import with_learner_errors
from pyrogrove.posteriors.base import Posterior, Question
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.workers import one_thread

_RESCALINGS = 30


@dataclass(eq=False, repr=False, kw_only=True)
class TablePosterior(Posterior):
    """`inclusion_by_chain` is (chains, input columns), if the model selects features.

    A default neural tree has `learner_weights`, and a published one its `support` and `width`. A row with an unknown
    cell is predicted by a mixture of `mixture_size` draws. The `model` is None only in the shared file of a neural
    tree that was fitted with format 1 or 2.
    """

    masker: TableMasker
    model: TableModel | None
    inclusion_by_chain: np.ndarray | None = None
    learner_weights: dict[str, float] | None = None
    support: np.ndarray | None = None
    width: int | None = None
    mixture_size: int = 4000

    @property
    def inclusion(self) -> np.ndarray | None:
        return None if self.inclusion_by_chain is None else self.inclusion_by_chain.mean(0)

    def evidence(self) -> FeatureEvidence | None:
        if self.inclusion_by_chain is None:
            return None
        return FeatureEvidence(self.masker.encoding.given, self.inclusion_by_chain)

    def described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        encoding = self.masker.encoding
        return f"{self.masker.n_features:,} features", (*encoding.notes, *self._noise_notes(encoding.names))

    def answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        parts, first, size = [], 0, self.mixture_size
        by_row = {*BY_ROW, "noise"} if self.outcome.likelihood.is_normal else set(BY_ROW)
        for starts, weights, draws in self._in_blocks(X, covariates, rarely_missing=True):
            rows = first + np.arange(len(starts))
            found = question({name: x[:, starts] if name in by_row else x for name, x in draws.items()}, rows)
            counts = np.diff(starts, append=len(weights))
            for row in np.flatnonzero(
                counts > 1
            ):  # it has an unknown cell, so its scenarios are mixed by weight
                edges = weights[starts[row] :][: counts[row] - 1].cumsum()
                scenario = starts[row] + np.searchsorted(edges, (np.arange(size) + 0.5) / size)
                pick = np.arange(size) % len(draws["fitted"])
                mixed = {
                    name: x[pick, scenario, None] if name in by_row else x[pick] for name, x in draws.items()
                }
                found[row] = question(mixed, rows[[row]])[0]
            parts.append(found)
            first += len(starts)
        return np.concatenate(parts)

    def mean(self, X: Any, covariates: Any) -> np.ndarray:
        blocks = self._in_blocks(X, covariates)
        return np.concatenate(
            [np.add.reduceat((draws["fitted"].mean(0).T * w).T, starts) for starts, w, draws in blocks]
        )

    def expected_draws(self, X: Any, covariates: Any) -> np.ndarray:
        _refuse(covariates)
        by_row = []
        with one_thread():
            for x, rows, weights in self.masker.encoding.read(X).in_blocks():
                weighted = np.einsum("dr...,r->rd...", self._expected(x), weights)
                by_row.append(np.add.reduceat(weighted, _starts(rows)))
        return np.concatenate(by_row).swapaxes(0, 1)

    def contributions(self, X: Any, covariates: Any, label: Any) -> Explanation:
        _refuse(covariates)
        with one_thread():
            return explain_rows(self._expected, self.masker.encoding, self.outcome, X, label)

    def partial_dependence(self, X: Any, feature: str | int, grid: Any, level: float) -> PartialDependence:
        with one_thread():
            return partial_dependence(
                self._expected, self.masker.encoding, self.outcome, X, feature, grid, level
            )

    @property
    def _model(self) -> TableModel:
        if self.model is None:
            raise ValueError(
                "This neural tree was fitted before version 0.3.0, so its learners hold training rows, and they are "
                "in its private part. Load it with that part, or fit it again for a model that predicts without it."
            )
        return self.model

    def _in_blocks(
        self, X: Any, covariates: Any, rarely_missing: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Summary]]:
        """For each block of the table's rows, yield where their scenarios start, their weights and their draws."""
        _refuse(covariates)
        new = self.masker.encoding.read(X, rarely_missing=rarely_missing)
        for x, rows, weights in new.in_blocks():
            with one_thread():
                draws = self._summary(x, new.excess[rows])
            yield _starts(rows), weights, draws

    def _summary(self, x: np.ndarray, excess: np.ndarray | float = 0.0) -> Summary:
        """Give the draws at encoded rows in the outcome's units. A normal family's noise is given for each row.

        Each standard deviation by which a row lies far outside the training range, its `excess`, adds one of the
        outcome to that noise.
        """
        draws = self._model.draws(x)
        if not self.outcome.likelihood.is_normal:
            return draws
        noise = np.broadcast_to(draws["noise"].reshape(len(draws["noise"]), -1), draws["fitted"].shape)
        if self.noise_by_feature is not None:
            noise = noise * self.noise_by_feature.apply(x)
        unwarped = self.outcome.unwarped(draws | {"noise": noise})
        return {
            **unwarped,
            "noise": np.hypot(noise, self.outcome.scale * excess) if np.any(excess) else noise,
        }

    def _expected(self, x: np.ndarray) -> np.ndarray:
        """A default neural tree's draws also carry its learners' errors, which must not move its calibrated mean."""
        if self.learner_weights is None:
            return self._summary(x)["fitted"]
        draws = self.outcome.unwarped(with_learner_errors(self._model).draws(x))["fitted"]
        if self.outcome.likelihood.is_normal and self.outcome.warp is None:
            return draws
        return _centred_on(draws, self._summary(x)["fitted"].mean(0))


def _refuse(covariates: Any) -> None:
    if covariates is not None:
        raise ValueError("Only image estimators take `covariates`; add them to X as columns.")


def _starts(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(rows, prepend=-1))


def _centred_on(draws: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Move draws of numbers or of class probabilities to that `mean`, without leaving their scale."""
    if draws.ndim == 3:
        for _ in range(_RESCALINGS):
            draws = draws * (mean / draws.mean(0).clip(1e-300))
            draws /= draws.sum(2, keepdims=True)
        return draws
    own = draws.mean(0)
    end = np.where(own > mean, np.minimum(draws.min(0), mean), np.maximum(draws.max(0), mean))
    return end + (draws - end) * np.divide(mean - end, own - end, out=np.zeros(len(own)), where=own != end)
