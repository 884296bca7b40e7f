"""Covariates of the image estimators: split from a data frame, encoded and standardised."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.scenarios import NewRows

_VOLUME = ("lesion volume", "root of lesion volume")


def split_frame(X: Any, covariates: Any) -> tuple[Any, Any]:
    """The images and the covariates, which a data frame with a column `image` holds together."""
    X, covariates = as_pandas(X), as_pandas(covariates)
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


def learn_covariates(table: Any, impute: bool, rows: int) -> tuple[Encoding | None, np.ndarray]:
    """The encoding of the covariates of so many images, if they have any, and their matrix."""
    if table is None:
        return None, np.zeros((rows, 0))
    table = _two_dimensional(table)
    encoding, encoded = Encoding.learn(table, impute=impute, covariates=True).with_ranges(table)
    return encoding, _joined(encoded, rows, None)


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
    def learn(
        cls, encoding: Encoding | None, encoded: np.ndarray, volumes: np.ndarray | None
    ) -> "Covariates":
        """From what `learn_covariates` gives."""
        plain = cls(encoding, np.zeros(0), np.zeros(0), volumes is not None)
        if len(set(plain.names)) < len(plain.names):
            raise ValueError(
                f"`lesion_volume` adds the covariate {_VOLUME[0]!r}, which the table has already."
            )
        matrix = _joined(encoded, len(encoded), volumes)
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

    def read(self, table: Any) -> NewRows | None:
        """The user's table as its encoding reads it, if the model has one."""
        if self.encoding is None:
            return None
        if table is None:
            raise ValueError(
                f"The model was fitted with the covariates {list(self.encoding.columns)}, and cannot predict "
                "without them. Pass `covariates=`, or columns beside 'image' in a data frame."
            )
        return self.encoding.read(_two_dimensional(table), rare_gaps=True)

    def standardised(self, encoded: np.ndarray | None, rows: int, volumes: np.ndarray | None) -> np.ndarray:
        return ((_joined(encoded, rows, volumes) - self.mean) / self.scale).astype(np.float32)


def _joined(encoded: np.ndarray | None, rows: int, volumes: np.ndarray | None) -> np.ndarray:
    if encoded is not None and rows != len(encoded):
        raise ValueError(f"There are {rows} images but {len(encoded)} rows of covariates.")
    columns = [] if volumes is None else [volumes, np.sqrt(volumes)]
    return np.column_stack(columns if encoded is None else [encoded, *columns])


def _two_dimensional(table: Any) -> Any:
    if isinstance(table, pd.Series | pd.api.extensions.ExtensionArray):
        return pd.Series(table).to_frame()
    if isinstance(table, dict):
        return pd.DataFrame(table)
    return np.asarray(table)[:, None] if np.ndim(table) == 1 else table
