"""Covariates of the image estimators: split from a data frame, encoded and standardised."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import named_positions
from pyrogrove.datasets.features.moderators import Moderator
from pyrogrove.datasets.features.scenarios import NewRows
from pyrogrove.datasets.features.volumes import VolumeTerms
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.utils.findings import Finding, warn

#: The prior standard deviation of the effect of lesion volume times a moderator, relative to that of volume itself.
_INTERACTION_SD = 0.25


def image_column_names(columns: Any) -> list[str]:
    """Check an estimator's `image_columns`, and return them as a list."""
    names = ["image"] if columns is None else [columns] if np.ndim(columns) == 0 else list(columns)
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(f"image_columns must name one or more columns, each once; got {columns!r}.")
    return list(map(str, names))


def split_frame(X: Any, covariates: Any, columns: Any = None) -> tuple[Any, Any]:
    """Separate the images from the covariates of a data frame. Several image `columns` give `Layers`."""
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
    """Return the encoding of the covariates of so many images, or None if they have none, and their matrix."""
    if table is None:
        named_positions(groupings, (), "covariate")
        return None, np.zeros((rows, 0))
    table = _two_dimensional(table)
    encoding = Encoding.learn(table, impute=impute, covariates=True, groupings=groupings, keep=keep)
    if not encoding.columns:
        return None, np.zeros((rows, 0))
    encoding, encoded = encoding.with_ranges(table)
    return encoding, _of_length(encoded, rows)


@dataclass(frozen=True)
class Covariates:
    """How covariates become standardised columns, as learnt from the training rows.

    `encoding` is that of the user's table, if there is one. The terms of any lesion `volume` follow it, and then
    the products of its root with any `moderators`, so that a region must differ beyond lesion size too. The levels of
    any groupings come last, and are not among the `names`.
    """

    encoding: Encoding | None
    mean: np.ndarray
    scale: np.ndarray
    volume: VolumeTerms | None = None
    moderators: tuple[Moderator, ...] = ()

    @classmethod
    def learn(
        cls, encoding: Encoding | None, encoded: np.ndarray, volumes: np.ndarray | None, layer: int = 0
    ) -> "Covariates":
        """Learn from the results of `learn_covariates`, and the lesion `volumes` in that `layer` of the images."""
        terms = None if volumes is None else VolumeTerms.of(volumes, layer)
        plain = cls(encoding, np.zeros(0), np.zeros(0), terms)
        matrix = plain._joined(encoded[:, plain._features], volumes)
        varies = np.ptp(matrix, axis=0) > 0
        if constant := plain.names[plain._features][~varies[plain._features]].tolist():
            text = f"The covariates {constant} are constant, so their effects cannot be estimated."
            warn(Finding(text, "constant_covariates", {"columns": constant}))
        scale = np.where(varies, matrix.std(0), np.inf)  # which keeps a constant out of every prediction
        scale[plain._features.stop :] /= terms.prior_sd if terms else 1
        return replace(plain, mean=matrix.mean(0), scale=scale)

    def with_moderators(self, moderators: tuple[Moderator, ...]) -> "Covariates":
        """Let the images' effect, and that of lesion volume, vary with these of the table's columns."""
        own = replace(self, moderators=moderators)
        more = np.ones(len(own.names) - len(self.names))
        return replace(own, mean=np.r_[self.mean, 0 * more], scale=np.r_[self.scale, more / _INTERACTION_SD])

    @property
    def moderator_names(self) -> list[str]:
        return [x.name(self.encoding) for x in self.moderators] if self.encoding else []

    @property
    def moderator_features(self) -> list[np.ndarray]:
        """The positions of each moderator's columns among the `names`."""
        return [x.features(self.encoding) for x in self.moderators] if self.encoding else []

    @property
    def moderator_owners(self) -> list[int]:
        """The number of the moderator to which each term belongs."""
        return [at for at, own in enumerate(self.moderator_features) for _ in own]

    @property
    def moderator_coding(self) -> np.ndarray:
        """What turns the standardised columns into the moderators' terms, (`names`, terms)."""
        features = self.moderator_features
        blocks = [x.coding(self.scale[at]) for x, at in zip(self.moderators, features, strict=True)]
        return np.eye(len(self.mean))[:, np.concatenate(features)] @ block_diag(*blocks)

    def at_levels(self, name: str) -> pd.DataFrame:
        """Return standardised rows (levels, `names`) that are average but for the level of one moderator."""
        assert self.encoding is not None
        moderator = self.moderators[self.moderator_names.index(name)]
        levels, at = moderator.levels(self.encoding), moderator.features(self.encoding)
        rows = np.zeros((len(levels), len(self.mean)))
        rows[:, at] = (levels - self.mean[at]) / self.scale[at]
        return pd.DataFrame(rows, levels.index)

    @property
    def _interacting(self) -> list[int]:
        return [at for own in self.moderator_features for at in own] if self.volume else []

    def _with_interactions(self, rows: np.ndarray) -> np.ndarray:
        """Append the products of lesion volume's root with the moderators to standardised rows."""
        root = rows[:, self._features.stop + 1 : self._features.stop + 2]
        products = (
            root * rows[:, self._interacting] / self.scale[rows.shape[1] :]
            if self._interacting
            else rows[:, :0]
        )
        return np.hstack([rows, products])

    @property
    def _features(self) -> slice:
        return self.encoding.features if self.encoding else slice(0, 0)

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        return self.encoding.groupings if self.encoding else {}

    @property
    def names(self) -> np.ndarray:
        own = self.encoding.names[self._features] if self.encoding else ()
        return np.array([*own, *self.volume_names], str)

    @property
    def volume_names(self) -> list[str]:
        """The names of the lesion volume's terms, kept distinct from the table's own columns."""
        taken = self.encoding.names if self.encoding else ()
        terms = self.volume.names if self.volume else []
        if terms:  # numbered, since a level's name may be private
            moderators = zip(self.moderator_names, self.moderator_features, strict=True)
            terms += [
                f"{terms[1]} × {name}, term {at + 1}" for name, own in moderators for at in range(len(own))
            ]
        return [f"{name} (from the images)" if name in taken else name for name in terms]

    @property
    def mean_volume(self) -> float:
        """The mean volume of the training lesions."""
        return float(self.mean[self._features.stop])

    def average_rows(self, volumes: np.ndarray | None = None) -> np.ndarray:
        """Standardised rows with average covariates and new levels: one row, or one for each of the `volumes`."""
        rows = np.zeros((1 if volumes is None else len(volumes), len(self.mean)))
        if volumes is not None and self.volume:
            own = slice(self._features.stop, len(self.mean) - len(self._interacting))
            rows[:, own] = (self.volume.apply(volumes) - self.mean[own]) / self.scale[own]
        return np.hstack([rows, np.tile(list(map(len, self.groupings.values())), (len(rows), 1))])

    def read(self, table: Any, labels: pd.Index) -> NewRows | None:
        """Encode the user's table, if the model has covariates. The rows' `labels` may hold their ids."""
        if self.encoding is None:
            return None
        if table is None and self.encoding.given:
            raise ValueError(
                f"The model was fitted with the covariates {list(self.encoding.given)}, and cannot predict "
                "without them. Pass `covariates=`, or columns beside 'image' in a data frame."
            )
        table = _two_dimensional(table if self.encoding.given else np.zeros(len(labels)))
        if self.encoding.indexed and self.encoding.columns[-1] in labels.names and len(table) == len(labels):
            table = pd.DataFrame(table).set_axis(labels)
        return self.encoding.read(table, rarely_missing=True)

    def standardised(self, encoded: np.ndarray | None, rows: int, volumes: np.ndarray | None) -> np.ndarray:
        """Return the float32 matrix that a model takes: features, volume terms, then the groupings' levels."""
        encoded = np.zeros((rows, 0)) if encoded is None else _of_length(encoded, rows)
        features, levels = np.hsplit(encoded, [self._features.stop])
        joined = self._joined(features, volumes)
        standardised = (joined - self.mean[: joined.shape[1]]) / self.scale[: joined.shape[1]]
        return np.hstack([self._with_interactions(standardised), levels], dtype=np.float32)

    def _joined(self, features: np.ndarray, volumes: np.ndarray | None) -> np.ndarray:
        if self.volume is None or volumes is None:
            return features
        return np.hstack([features, self.volume.apply(volumes)])


def _of_length(encoded: np.ndarray, rows: int) -> np.ndarray:
    if rows != len(encoded):
        raise ValueError(f"There are {rows} images but {len(encoded)} rows of covariates.")
    return encoded


def _two_dimensional(table: Any) -> Any:
    if isinstance(table, pd.Series | pd.api.extensions.ExtensionArray | dict):
        return pd.DataFrame(table)
    return np.asarray(table)[:, None] if np.ndim(table) == 1 else table
