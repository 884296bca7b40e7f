"""A data set prepared once, from which any rows can be fitted and predicted."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pyrogrove.datasets.images.stacks import stack_images, take_images
from pyrogrove.datasets.tables.covariates import split_frame
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.models.likelihoods.checks import class_outcome, regression_outcome


def takes_images(estimator: Any) -> bool:
    return "voxel_mm" in estimator.get_params(deep=False)


@dataclass(frozen=True, eq=False)
class Cases:
    """`X` is a table, or a stack if there are `images`. `y` holds numbers, or positions in `classes`."""

    X: Any
    covariates: pd.DataFrame | None
    y: np.ndarray
    classes: np.ndarray | None
    groups: np.ndarray | None
    ids: np.ndarray
    images: bool

    @classmethod
    def prepare(cls, estimator: Any, X: Any, y: Any, covariates: Any, groups: Any) -> "Cases":
        """Check the data and read the images, before anything is fitted."""
        ids = next(
            (part.index.to_numpy() for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)), None
        )
        if takes_images(estimator):
            X, covariates = split_frame(X, covariates)
            if covariates is not None:
                covariates = pd.DataFrame(covariates)
                with warnings.catch_warnings(action="ignore"):  # the fits will give them
                    Encoding.learn(covariates, impute=estimator.impute, covariates=True)
            X = stack_images(X, mask=estimator.mask, voxel_mm=estimator.voxel_mm)
        elif any(name.endswith("__voxel_mm") for name in estimator.get_params()):
            raise ValueError(
                "Give the image estimator itself, since the baselines share its voxels. To score a search or a "
                "pipeline around one, use scikit-learn's `cross_val_predict`."
            )
        elif covariates is not None:
            raise ValueError("Only image estimators take `covariates`; add them to X as columns.")
        elif not isinstance(X, pd.DataFrame):
            X = np.asarray(X)
        classes, y = (
            class_outcome(y, len(X)) if is_classifier(estimator) else (None, regression_outcome(y, len(X)))
        )
        for name, column in (("covariates", covariates), ("groups", groups)):
            if column is not None and len(column) != len(X):
                raise ValueError(f"X has {len(X)} rows, but `{name}` has {len(column)}.")
        if groups is not None and (groups := pd.factorize(np.asarray(groups), sort=True)[0]).min() < 0:
            raise ValueError(f"The group of row {groups.argmin()} is missing.")
        return cls(
            X,
            covariates,
            y,
            classes,
            groups,
            np.arange(len(X)) if ids is None else ids,
            takes_images(estimator),
        )

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        """Tells joblib's Dask back end to send this to the cluster once, rather than with every task."""
        values = self.X.values if isinstance(self.X, pd.DataFrame) else self.X
        return values.nbytes + self.y.nbytes

    @property
    def keywords(self) -> dict[str, Any]:
        """What goes to `fit` and `predict` beside X."""
        return {} if self.covariates is None else {"covariates": self.covariates}

    def take(self, rows: np.ndarray) -> "Cases":
        if self.images:
            X = take_images(self.X, rows)
        else:
            X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        groups = None if self.groups is None else self.groups[rows]
        return replace(self.with_outcomes_of(rows), X=X, groups=groups, ids=self.ids[rows])

    def with_outcomes_of(self, rows: np.ndarray) -> "Cases":
        """The same X beside the outcomes and covariates of other rows."""
        return replace(
            self, y=self.y[rows], covariates=None if self.covariates is None else self.covariates.iloc[rows]
        )

    def predict(self, model: Any, X: Any = None) -> np.ndarray:
        """Expected outcomes, or the probabilities of all classes, also of any that the model never saw.

        `X` stands in for these rows' own inputs, for a model that takes other features of them.
        """
        X, keywords = (self.X, self.keywords) if X is None else (X, {})
        if self.classes is None:
            return np.asarray(model.predict(X, **keywords), float)
        probabilities = np.zeros((len(self), len(self.classes)))
        probabilities[:, model.classes_] = model.predict_proba(X, **keywords)
        return probabilities
