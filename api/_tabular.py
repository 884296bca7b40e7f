"""What the estimators for tables share: checks, encoding, scaling, and predictions from draws."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyrogrove._base import BayesianEstimator
from pyrogrove._outcomes import class_outcome, regression_outcome
from pyrogrove._threads import Workers, one_thread
from pyrogrove.analysis.fit import Fit
from pyrogrove.analysis.intervals import gaussian_interval
from pyrogrove.datasets.encoding import Encoding
from pyrogrove.datasets.memory import available_memory

LAPLACE_DRAWS, PRIOR_DRAWS = 200, 50
_BYTES_A_NUMBER = 40  # a float64 and the working copies of it
_ROWS_AT_ONCE = 2000
_MIXTURE_SIZE = 4000  # draws that stand for a row whose level is unknown


def learn_encoding(table: Any) -> tuple[Encoding, np.ndarray]:
    """The encoding of a table of features, and its matrix."""
    encoding = Encoding.learn(table, impute=True)
    if not encoding.names:
        raise ValueError("No feature is left: every column looks like an identifier or free text.")
    return encoding, encoding.apply(table)


class TabularEstimator(BayesianEstimator):
    """An estimator for a table. A subclass fits encoded rows, and gives draws at new ones."""

    n_jobs: int | None
    progress: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a data frame or 2-D array, which may hold text, categories, booleans and missing cells."""
        for name in [name for name in vars(self) if name == "_fit" or name.endswith("_")]:
            delattr(self, name)  # so that a refit that fails leaves no mixture of two fits
        self._encoding, x = learn_encoding(X)
        if is_classifier(self):
            self.classes_, outcome = class_outcome(y, len(x))
        else:
            outcome = regression_outcome(y, len(x))
        self._check_memory(*x.shape)
        self.n_features_in_ = len(self._encoding.columns)
        if self._encoding.named:
            self.feature_names_in_ = np.array(self._encoding.columns, dtype=object)
        with one_thread():
            fit = self._fit_rows(x, outcome, np.random.default_rng(self._draw_seed()))
        self._keep(fit)
        return self

    def _kept_draws(self) -> int:
        """About how many draws of each training row a fit holds."""
        return LAPLACE_DRAWS

    def _check_memory(self, rows: int, columns: int) -> None:
        needed = _BYTES_A_NUMBER * rows * (self._kept_draws() * max(self._n_classes, 1) + columns)
        if needed > (free := available_memory()):
            raise MemoryError(
                f"Fitting {rows:,} rows needs about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free. "
                "Use fewer rows, or fewer `draws` where the estimator has them."
            )

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        """Fit unscaled, encoded rows to floats or class codes; set `_prior` and whatever `_draws` needs."""
        raise NotImplementedError

    def _draws(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Means (draws, rows) with noise (draws, 1 or rows), or probabilities (draws, rows, classes)."""
        raise NotImplementedError

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.progress)

    @property
    def _n_classes(self) -> int:
        """0 for a regressor."""
        return len(self.classes_) if is_classifier(self) else 0

    def _label(
        self, chains: int, fitted: np.ndarray, noise: np.ndarray | None, **more: np.ndarray
    ) -> xr.Dataset:
        """Draws of `chains` chains, one after another, laid out as `Fit` asks."""
        arrays = {"fitted": fitted.astype(np.float32) if is_classifier(self) else _compact(fitted), **more}
        if noise is not None:
            arrays["noise"] = noise[:, 0] if noise.shape[1] == 1 else _compact(noise)
        axes = ("chain", "draw", "observation", "category")
        draws = xr.Dataset(
            {k: (axes[: v.ndim + 1], v.reshape(chains, -1, *v.shape[1:])) for k, v in arrays.items()}
        )
        coords = {axis: np.arange(size) for axis, size in draws.sizes.items()}
        return draws.assign_coords(
            coords | ({"category": self.classes_.astype(str)} if is_classifier(self) else {})
        )

    def _record(self, posterior: xr.Dataset, y: np.ndarray, backend: str, **details: Any) -> Fit:
        family: Any = "categorical" if is_classifier(self) else "gaussian"
        return Fit(family, posterior, details.pop("stats", xr.Dataset()), y, backend, **details)

    def _in_blocks(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]]:
        """By blocks of table rows: where each row's scenarios start, their weights, and their `_draws`."""
        check_is_fitted(self)
        x, rows, weights = self._encoding.scenarios(X)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        edges = np.append(np.unique(starts[rows[::_ROWS_AT_ONCE]]), len(x))
        for low, high in zip(edges[:-1], edges[1:], strict=True):
            with one_thread():
                draws = self._draws(x[low:high])
            yield starts[(starts >= low) & (starts < high)] - low, weights[low:high], *draws

    def _posterior_mean(self, X: Any) -> np.ndarray:
        blocks = self._in_blocks(X)
        return np.concatenate(
            [np.add.reduceat((mean.mean(0).T * w).T, starts) for starts, w, mean, _ in blocks]
        )


def _compact(values: np.ndarray) -> np.ndarray:
    """As float32, unless that would blur values that lie far from zero or overflow."""
    size = np.abs(values).max()
    return values.astype(np.float32) if 1e-30 < size < min(1e3 * np.ptp(values), 1e30) else values


class TabularRegressor(RegressorMixin, TabularEstimator):
    """Predictions and intervals for a continuous outcome."""

    def predict(self, X: Any) -> np.ndarray:
        """The posterior mean of each row's outcome. A data frame's columns may come in any order."""
        return self._posterior_mean(X)

    def predict_interval(self, X: Any, *, level: float = 0.9) -> np.ndarray:
        """Central intervals, (rows, 2), that hold a new observation with probability `level`."""
        parts = []
        for starts, weights, mean, noise in self._in_blocks(X):
            assert noise is not None
            noise = np.broadcast_to(noise, mean.shape)
            ends, counts = (
                gaussian_interval(mean[:, starts], noise[:, starts], level),
                np.diff(starts, append=len(weights)),
            )
            for row in np.flatnonzero(counts > 1):  # an unseen level: mix the known ones, by their shares
                edges = weights[starts[row] :][: counts[row] - 1].cumsum()
                scenario = starts[row] + np.searchsorted(
                    edges, (np.arange(_MIXTURE_SIZE) + 0.5) / _MIXTURE_SIZE
                )
                pick = np.arange(_MIXTURE_SIZE)[:, None] % len(mean), scenario[:, None]
                ends[row] = gaussian_interval(mean[pick], noise[pick], level)[0]
            parts.append(ends)
        return np.concatenate(parts)


class TabularClassifier(ClassifierMixin, TabularEstimator):
    """Probabilities and labels for two or more classes."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each of `classes_`, (rows, classes)."""
        return self._posterior_mean(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
