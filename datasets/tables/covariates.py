"""Covariates of the image estimators: split from a data frame, encoded and standardised."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.tables.encoding import Encoding

_VOLUME = ("lesion volume", "root of lesion volume")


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
    """How covariates become standardised columns, as learnt from the training rows.

    `encoding` is that of the user's table, if there is one. With `volume`, lesion volume and its root follow it.
    """

    encoding: Encoding | None
    mean: np.ndarray
    scale: np.ndarray
    volume: bool = False

    @classmethod
    def learn(cls, table: Any, impute: bool, volumes: np.ndarray | None = None) -> "Covariates":
        encoding = None
        if table is not None:
            encoding = Encoding.learn(_two_dimensional(table), impute=impute, covariates=True)
        plain = cls(encoding, np.zeros(0), np.zeros(0), volumes is not None)
        if len(set(plain.names)) < len(plain.names):
            raise ValueError(
                f"`lesion_volume` adds the covariate {_VOLUME[0]!r}, which the table has already."
            )
        matrix = plain._matrix(table, None if volumes is None else len(volumes), volumes)
        varies = np.ptp(matrix, axis=0) > 0
        if not varies.all():
            warnings.warn(sentences.constant_covariates(plain.names[~varies].tolist()), stacklevel=3)
        # An infinite scale keeps a constant column out of every prediction.
        return replace(plain, mean=matrix.mean(0), scale=np.where(varies, matrix.std(0), np.inf))

    @property
    def names(self) -> np.ndarray:
        return np.array([*(self.encoding.names if self.encoding else ()), *_VOLUME * self.volume])

    @property
    def without_lesion(self) -> np.ndarray:
        """The standardised columns of an average row whose image is empty."""
        return np.where(self.volume & np.isin(self.names, _VOLUME), -self.mean / self.scale, 0)

    def apply(self, table: Any, rows: int, volumes: np.ndarray | None = None) -> np.ndarray:
        return ((self._matrix(table, rows, volumes) - self.mean) / self.scale).astype(np.float32)

    def _matrix(self, table: Any, rows: int | None, volumes: np.ndarray | None) -> np.ndarray:
        columns = [] if volumes is None else [volumes, np.sqrt(volumes)]
        if self.encoding is None:
            return np.column_stack(columns)
        if table is None:
            raise ValueError(
                f"The model was fitted with the covariates {list(self.encoding.columns)}, and cannot predict "
                "without them. Pass `covariates=`, or columns beside 'image' in a data frame."
            )
        matrix = self.encoding.apply(_two_dimensional(table))
        if rows not in (None, len(matrix)):
            raise ValueError(f"There are {rows} images but {len(matrix)} rows of covariates.")
        return np.column_stack([matrix, *columns])


def _two_dimensional(table: Any) -> Any:
    if isinstance(table, pd.Series | pd.api.extensions.ExtensionArray):
        return pd.Series(table).to_frame()
    if isinstance(table, dict):
        return pd.DataFrame(table)
    return np.asarray(table)[:, None] if np.ndim(table) == 1 else table
