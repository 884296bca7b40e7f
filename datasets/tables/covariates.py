"""Covariates of the image estimators: split from a data frame, encoded and standardised."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import named_positions
from pyrogrove.datasets.tables.scenarios import NewRows

_VOLUME = ("lesion volume", "root of lesion volume")


def image_column_names(columns: Any) -> list[str]:
    """An estimator's `image_columns`, checked."""
    names = ["image"] if columns is None else [columns] if np.ndim(columns) == 0 else list(columns)
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(
            f"image_columns must be the names of one or more columns, each once; got {columns!r}."
        )
    return list(map(str, names))


def split_frame(X: Any, covariates: Any, columns: Any = None) -> tuple[Any, Any]:
    """The images and the covariates, which a data frame holds together. Several image `columns` give `Layers`."""
    X, covariates, names = as_pandas(X), as_pandas(covariates), image_column_names(columns)
    if not isinstance(X, pd.DataFrame):
        if len(names) > 1 and not isinstance(X, Layers):
            raise ValueError(
                f"X must be a data frame with the image columns {names}; got a {type(X).__name__}."
            )
        return X, covariates
    if missing := [name for name in names if name not in X.columns]:
        if columns is not None:
            raise ValueError(f"X lacks the image column {missing[0]!r}.")
        if not all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
            raise ValueError(
                "A data frame needs a column 'image' of images, arrays or paths, or `image_columns`."
            )
        return X.to_numpy(), covariates
    others = X.drop(columns=names)
    if others.shape[1] and covariates is not None:
        raise ValueError(f"Give covariates as columns beside {names[0]!r} or as `covariates=`, not both.")
    images = {name: X[name].tolist() for name in names}
    return Layers(images) if len(names) > 1 else images[names[0]], others if others.shape[1] else covariates


def learn_covariates(
    table: Any, impute: bool, rows: int, groupings: Any = None, keep: Any = None
) -> tuple[Encoding | None, np.ndarray]:
    """The encoding of the covariates of so many images, if they have any, and their matrix."""
    if table is None:
        named_positions(groupings, (), "covariate")
        return None, np.zeros((rows, 0))
    table = _two_dimensional(table)
    encoding, encoded = Encoding.learn(
        table, impute=impute, covariates=True, groupings=groupings, keep=keep
    ).with_ranges(table)
    return encoding, _joined(encoded, rows, None)


@dataclass(frozen=True)
class Covariates:
    """How covariates become standardised columns, as learnt from the training rows.

    `encoding` is that of the user's table, if there is one. With `volume`, lesion volume and its root follow it.
    The levels of any groupings come last, and are not among the `names`.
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
        matrix = _joined(encoded[:, plain._features], len(encoded), volumes)
        varies = np.ptp(matrix, axis=0) > 0
        if not varies.all():
            warnings.warn(sentences.constant_covariates(plain.names[~varies].tolist()), stacklevel=3)
        # An infinite scale keeps a constant column out of every prediction.
        return replace(plain, mean=matrix.mean(0), scale=np.where(varies, matrix.std(0), np.inf))

    @property
    def _features(self) -> slice:
        return self.encoding.features if self.encoding else slice(0, 0)

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        return self.encoding.groupings if self.encoding else {}

    @property
    def names(self) -> np.ndarray:
        own = self.encoding.names[self._features] if self.encoding else ()
        return np.array([*own, *_VOLUME * self.volume], dtype=str)

    @property
    def mean_volume(self) -> float:
        """Of the training lesions."""
        return float(self.mean[-len(_VOLUME)])

    def usual(self, empty: bool) -> np.ndarray:
        """The columns of an average row from new levels, whose image may be `empty`."""
        lesion = (self.volume and empty) & np.isin(self.names, _VOLUME)
        return np.append(
            np.where(lesion, -self.mean / self.scale, 0), list(map(len, self.groupings.values()))
        )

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
        features, levels = np.hsplit(
            np.zeros((rows, 0)) if encoded is None else encoded, [self._features.stop]
        )
        return np.hstack([(_joined(features, rows, volumes) - self.mean) / self.scale, levels]).astype(
            np.float32
        )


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
