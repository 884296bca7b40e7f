"""What the estimators for tables share: checks, encoding, scaling, and predictions from draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.explanations.results import Explanation, PartialDependence
from pyrogrove.analysis.explanations.tables import explain_rows, partial_dependence
from pyrogrove.analysis.posterior.fit import Fit, label_draws, outcome_caveats
from pyrogrove.analysis.posterior.groups import with_groups
from pyrogrove.datasets.rows.check import InputCheck, row_labels
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import with_ids
from pyrogrove.datasets.tables.labels import one_spelling
from pyrogrove.datasets.tables.limits import BYTES_A_NUMBER
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.estimators.input_checks import (
    check_features,
    fitted_rows,
    warn_or_refuse,
    with_repeats_left_out,
)
from pyrogrove.inference.stack.networks import LAPLACE_DRAWS
from pyrogrove.inference.stack.warping import with_tuned_warp
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.models.likelihoods import Gaussian
from pyrogrove.models.likelihoods.outcome import BY_ROW, Outcome, Summary
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import available_memory
from pyrogrove.utils.workers import Workers, one_thread

PRIOR_DRAWS = 50


def read_training_rows(
    X: Any,
    y: Any,
    read: Callable[[Any, int], Outcome],
    groupings: Any,
    keep_columns: Any,
    allow_odd_rows: bool,
) -> tuple[Encoding, np.ndarray, Outcome, InputCheck]:
    """The encoding of a table of features, its matrix, the outcome as `read` gives it, and what is odd about them."""
    (y,) = match_rows(X, y=y)
    encoding = Encoding.learn(
        X := with_ids(as_pandas(X), y), impute=True, groupings=groupings, keep=keep_columns
    )
    if not encoding.features.stop:
        others = "but the random effects, " * bool(encoding.groupings)
        raise ValueError(
            f"No feature is left: {others}every column looks like an identifier or free text. To use one "
            "all the same, name it in `keep_columns`."
        )
    encoding, x = encoding.with_ranges(X)
    outcome = read(one_spelling(y, "the outcome"), len(x))
    look = check_features(X, encoding, x, outcome, labels := row_labels(len(x), X, y))
    look = with_repeats_left_out(look, x[:, encoding.features], encoding, x, outcome, labels)
    warn_or_refuse(look, allow_odd_rows, stacklevel=3)
    rows = fitted_rows(look.findings, len(x))
    return encoding, x[rows], outcome.take(rows), look


@dataclass(eq=False, repr=False, kw_only=True)
class TabularEstimator(BayesianEstimator):
    """An estimator for a table. A subclass fits encoded rows, and gives draws at new ones."""

    keep_columns: Any = None
    allow_odd_rows: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    progress: bool = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a data frame or 2-D array, which may hold text, categories, booleans and missing cells."""
        for name in [name for name in vars(self) if name == "_fit" or name.endswith("_")]:
            delattr(self, name)  # so that a refit that fails leaves no mixture of two fits
        self._encoding, x, outcome, look = read_training_rows(
            X, y, self._read_outcome, self._groupings, self.keep_columns, self.allow_odd_rows
        )
        self._odd_rows = look.findings
        self._check_memory(len(x), x.shape[1], outcome.class_count)
        self.n_features_in_ = len(self._encoding.given)
        if self._encoding.named:
            self.feature_names_in_ = np.array(self._encoding.given, dtype=object)
        with one_thread():
            outcome, rng = with_tuned_warp(outcome, x), np.random.default_rng(self._draw_seed())
            fit = self._refined(self._fit_rows(x, outcome.warped, rng), x)
            fit = replace(fit, outcome=outcome, posterior=_unwarped(outcome, fit.posterior))
            self._prior = _unwarped(outcome, self._prior)
        if self._levels:
            fit = replace(fit, monitored=(*fit.monitored, "group_deviation"))
        self._keep(fit, outcome_caveats(outcome))
        return self

    @property
    def _groupings(self) -> Any:
        """Its `random_effects`, if it takes any."""
        return ()

    @property
    def _levels(self) -> tuple[int, ...]:
        """How many each grouping has."""
        return tuple(map(len, self._encoding.groupings.values()))

    @property
    def _source(self) -> np.ndarray:
        """For each encoded feature, its input column."""
        return self._encoding.source[self._encoding.features]

    def _is_mixed(self, outcome: Outcome) -> bool:
        """Whether the fit has random effects, or a family that is neither Gaussian nor of classes."""
        return bool(self._levels) or not (outcome.class_count or type(outcome.likelihood) is Gaussian)

    def _label_mixed(self, mixed: Mixed, chains: int, summary: Summary) -> xr.Dataset:
        draws = label_rows(mixed.outcome, chains, summary)
        if not self._levels:
            return draws
        return with_groups(draws, mixed.outcome, self._encoding.groupings, *mixed.groups())

    def _refined(self, fit: Fit, x: np.ndarray) -> Fit:
        """The fit, with anything that is learnt from its residuals."""
        return fit

    def _summary(self, x: np.ndarray, excess: np.ndarray) -> Summary:
        """`_draws` in the outcome's units, with those rows' noise. `excess` is how far each is outside the ranges."""
        return self._draws(x)

    def _kept_draws(self) -> int:
        """About how many draws of each training row a fit holds."""
        return LAPLACE_DRAWS

    def _check_memory(self, rows: int, columns: int, classes: int) -> None:
        needed = BYTES_A_NUMBER * rows * (self._kept_draws() * max(classes, 1) + columns)
        if needed > (free := available_memory()):
            raise MemoryError(
                f"Fitting {rows:,} rows needs about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free. "
                "Use fewer rows, or fewer `draws` where the estimator has them."
            )

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        """Check y, and choose its likelihood."""
        raise NotImplementedError

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        """Fit unscaled, encoded rows; set `_prior` and whatever `_draws` needs."""
        raise NotImplementedError

    def _draws(self, x: np.ndarray) -> Summary:
        """As `Outcome.summarise` gives them, before any warp is undone. A Gaussian's `noise` may be by row."""
        raise NotImplementedError

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.progress)

    @property
    def _table_encoding(self) -> Encoding:
        return self._encoding

    def _described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        return f"{self.n_features_in_:,} features", self._encoding.notes

    def _in_blocks(self, X: Any, rare_gaps: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray, Summary]]:
        """By blocks of table rows: where each row's scenarios start, their weights, and their draws."""
        check_is_fitted(self)
        new = self._encoding.read(X, rare_gaps=rare_gaps)
        for x, rows, weights in new.in_blocks():
            with one_thread():
                draws = self._summary(x, new.excess[rows])
            yield np.flatnonzero(np.diff(rows, prepend=-1)), weights, draws

    def predict_draws(self, X: Any) -> np.ndarray:
        """Each draw's expected outcomes, (draws, rows), or class probabilities, (draws, rows, classes).

        The outcome's own noise is not added.
        """
        check_is_fitted(self)
        by_row = []
        with one_thread():
            for x, rows, weights in self._encoding.read(X).in_blocks():
                weighted = np.einsum("dr...,r->rd...", self._expected(x), weights)
                by_row.append(np.add.reduceat(weighted, np.flatnonzero(np.diff(rows, prepend=-1))))
        return np.concatenate(by_row).swapaxes(0, 1)

    def explain(self, X: Any, *, label: Any = None) -> Explanation:
        """For each row, what each feature adds to its prediction (its Shapley value), with the posterior deviation.

        The baseline is the prediction for a row of training medians and commonest levels. A classifier explains
        the probability of `label`: left out, of the second of two classes, or of each row's most probable among more.
        """
        check_is_fitted(self)
        with one_thread():
            return explain_rows(self._expected, self._encoding, self._fit.outcome, X, label)

    def partial_dependence(
        self, X: Any, feature: str | int, *, grid: Any = None, level: float = 0.9
    ) -> PartialDependence:
        """The mean prediction over the rows of `X` as one `feature`, given by name or position, is varied.

        Left out, `grid` is a factor's levels, or up to 20 values over the middle 95% of a number's. The band is the
        central interval at `level`. Of two classes, the probability is the second's.
        """
        check_is_fitted(self)
        with one_thread():
            return partial_dependence(
                self._expected, self._encoding, self._fit.outcome, X, feature, grid, level
            )

    def _expected(self, x: np.ndarray) -> np.ndarray:
        return self._summary(x, np.zeros(len(x)))["fitted"]

    def _posterior_mean(self, X: Any) -> np.ndarray:
        blocks = self._in_blocks(X)
        return np.concatenate(
            [np.add.reduceat((draws["fitted"].mean(0).T * w).T, starts) for starts, w, draws in blocks]
        )


@dataclass(eq=False, repr=False, kw_only=True)
class GroupedEstimator(TabularEstimator):
    """One that takes random effects."""

    random_effects: Any = None

    @property
    def _groupings(self) -> Any:
        return self.random_effects


def label_rows(outcome: Outcome, chains: int, summary: Summary) -> xr.Dataset:
    """`label_draws` of a summary as `_draws` gives it, with what is held for each row in single precision."""
    kept = {name: x[:, 0] if name == "noise" and x.shape[1:] == (1,) else x for name, x in summary.items()}
    shrink = _compact if outcome.classes is None else lambda x: x.astype(np.float32)
    return label_draws(outcome, chains, {name: shrink(x) if x.ndim > 1 else x for name, x in kept.items()})


def _unwarped(outcome: Outcome, draws: xr.Dataset) -> xr.Dataset:
    if outcome.warp is None:
        return draws
    found = outcome.unwarped({str(name): x.to_numpy() for name, x in draws.items()})
    return draws.assign(
        {
            name: (("chain", "draw", *BY_ROW[name])[: found[name].ndim], _compact(found[name]))
            for name in BY_ROW
        }
    )


def _compact(values: np.ndarray) -> np.ndarray:
    """As float32, unless that would blur values that lie far from zero or overflow."""
    size = np.abs(values).max()
    return values.astype(np.float32) if 1e-30 < size < min(1e3 * np.ptp(values), 1e30) else values
