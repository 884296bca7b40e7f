"""Covariates of the image estimators: split from a data frame, encoded and standardised."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.tables.encoding import Encoding


def split_frame(X: Any, covariates: Any) -> tuple[Any, Any]:
    """The images and the covariates, which a data frame with a column `image` holds together."""
    if not isinstance(X, pd.DataFrame):
        return X, covariates
    if "image" not in X.columns:
        if not all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
            raise ValueError("A data frame needs a column 'image' of images, arrays or paths.")
        return X.to_numpy(), covariates
    others = X.drop(columns="image")
    if others.shape[1] and covariates is not None:
        raise ValueError("Give covariates as columns beside 'image' or as `covariates=`, not both.")
    return X["image"].tolist(), others if others.shape[1] else covariates


@dataclass(frozen=True)
class Covariates:
    """How covariates become standardised columns, as learnt from the training rows."""

    encoding: Encoding
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(cls, table: Any, impute: bool) -> "Covariates":
        encoding = Encoding.learn(_two_dimensional(table), impute=impute, covariates=True)
        matrix = encoding.apply(_two_dimensional(table))
        varies = np.ptp(matrix, axis=0) > 0
        if not varies.all():
            constant = np.array(encoding.names)[~varies].tolist()
            warnings.warn(sentences.constant_covariates(constant), stacklevel=3)
        # An infinite scale keeps a constant column out of every prediction.
        return cls(encoding, matrix.mean(0), np.where(varies, matrix.std(0), np.inf))

    def apply(self, table: Any, rows: int) -> np.ndarray:
        if table is None:
            raise ValueError(
                f"The model was fitted with the covariates {list(self.encoding.columns)}, and cannot predict "
                "without them. Pass `covariates=`, or columns beside 'image' in a data frame."
            )
        matrix = self.encoding.apply(_two_dimensional(table))
        if len(matrix) != rows:
            raise ValueError(f"There are {rows} images but {len(matrix)} rows of covariates.")
        return ((matrix - self.mean) / self.scale).astype(np.float32)


def _two_dimensional(table: Any) -> Any:
    if isinstance(table, pd.Series | pd.api.extensions.ExtensionArray):
        return pd.Series(table).to_frame()
    if isinstance(table, dict):
        return pd.DataFrame(table)
    return np.asarray(table)[:, None] if np.ndim(table) == 1 else table
