"""The four image estimators: a network or its linear case, for a number or a class."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from pyrogrove._image_model import ImageModel
from pyrogrove._image_outcome import Outcome
from pyrogrove._outcomes import class_outcome, overdispersed, regression_outcome
from pyrogrove.analysis.inclusion import CAVEATS
from pyrogrove.analysis.intervals import gaussian_interval, poisson_interval
from pyrogrove.models.likelihoods import Bernoulli, Categorical, Gaussian, Poisson
from pyrogrove.models.svnn import ACTIVATIONS


@dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, ImageModel):
    """
    family : {"gaussian", "poisson"}
        A continuous outcome with unknown noise, or counts with a log link.
    """

    family: str = "gaussian"

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        if self.family not in ("gaussian", "poisson"):
            raise ValueError(f"family must be 'gaussian' or 'poisson'; got {self.family!r}.")
        y = regression_outcome(y, rows)
        if self.family == "gaussian":
            return Outcome("gaussian", Gaussian(), y, float(y.mean()), float(y.std()))
        if len(wrong := np.flatnonzero((y < 0) | (y != y.round()))):
            raise ValueError(f"family='poisson' needs counts, but row {wrong[0]} holds {y[wrong[0]]:g}.")
        if overdispersed(y):
            warnings.warn(CAVEATS["overdispersed"], stacklevel=3)
        return Outcome("poisson", Poisson(float(y.mean())), y)

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The posterior mean of each image's outcome."""
        return self._predict_with(lambda expected: expected.mean(0), X, covariates)

    def predict_interval(self, X: Any, covariates: Any = None, *, level: float = 0.9) -> np.ndarray:
        """Central intervals (n, 2) for a new observation of each image's outcome."""

        def interval(expected: np.ndarray) -> np.ndarray:
            if self._outcome.family == "poisson":
                return poisson_interval(expected, level)
            return gaussian_interval(expected, self._outcome.noise(self.draws_).reshape(-1, 1), level)

        return self._predict_with(interval, X, covariates)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """R², as 1 - SSE / SST."""
        return float(r2_score(y, self.predict(X, covariates), sample_weight=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, ImageModel):
    """
    link : {"logit", "probit"}
        More than two classes take "logit", which is then the softmax.
    """

    link: str = "logit"

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        binary = Bernoulli(self.link)
        classes, codes = class_outcome(y, rows)
        if len(classes) > 2 and self.link == "probit":
            raise ValueError(f"link='probit' is for two classes, and there are {len(classes)}. Use 'logit'.")
        likelihood = binary if len(classes) == 2 else Categorical(len(classes))
        return Outcome("categorical", likelihood, codes, classes=classes)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        assert self._outcome.classes is not None
        return self._outcome.classes

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The posterior probability of each class, (n, classes)."""
        probability = self._predict_with(lambda expected: expected.mean(0), X, covariates)
        return probability / probability.sum(1, keepdims=True)  # the draws are in single precision

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The most probable class of each image."""
        best = self.predict_proba(X, covariates).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """The share of images classed correctly."""
        return float(accuracy_score(y, self.predict(X, covariates), sample_weight=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class _Network(ImageModel):
    """
    hidden_units : int, optional
        The number of spatial units (K). Left out, 8, or two a class if that is more.
    dense_layers : sequence of int
        The widths of ordinary layers after the spatial one.
    activation : {"relu", "tanh", "sigmoid"}
    """

    hidden_units: int | None = None
    dense_layers: Sequence[int] = ()
    activation: str = "relu"

    def _network(self, outputs: int) -> tuple[int, str | None, tuple[int, ...]]:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}; got {self.activation!r}.")
        units = max(8, 2 * outputs) if self.hidden_units is None else self.hidden_units
        if np.ndim(self.dense_layers) != 1:
            raise ValueError(
                f"dense_layers must be a sequence of widths, such as (64,); got {self.dense_layers!r}."
            )
        if not all(isinstance(width, Integral) and width > 0 for width in (units, *self.dense_layers)):
            raise ValueError("hidden_units and each of dense_layers must be a positive whole number.")
        return int(units), self.activation, tuple(map(int, self.dense_layers))


class _Linear(ImageModel):
    def _network(self, outputs: int) -> tuple[int, str | None, tuple[int, ...]]:
        return outputs, None, ()


def _documented(*parts: type) -> str:
    """The parameters and attributes of these classes, for the docstring of an estimator made of them."""
    return "\n\nParameters\n----------\n" + "\n".join(inspect.cleandoc(part.__doc__ or "") for part in parts)


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNRegressor(_Regressor, _Network):
    __doc__ = "A number from images, by a spatially varying neural network (Wu, Wu and Kang 2025)."
    __doc__ += _documented(_Network, _Regressor, ImageModel)


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNClassifier(_Classifier, _Network):
    __doc__ = "A class from images, by a spatially varying neural network (Wu, Wu and Kang 2025)."
    __doc__ += _documented(_Network, _Classifier, ImageModel)


class STGPRegressor(_Regressor, _Linear):
    __doc__ = "A number from images, linearly, by a soft-thresholded Gaussian process (Kang et al. 2018)."
    __doc__ += _documented(_Regressor, ImageModel)


class STGPClassifier(_Classifier, _Linear):
    __doc__ = "A class from images, linearly, by a soft-thresholded Gaussian process (Kang et al. 2018)."
    __doc__ += _documented(_Classifier, ImageModel)
