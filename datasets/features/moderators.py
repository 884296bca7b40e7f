"""Moderators: the covariates with which the images' effect may vary, and the levels at which it is stated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import named_positions
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS

_MOST_LEVELS = 12


@dataclass(frozen=True)
class Moderator:
    """The table's column at this `position`. A number's effects are stated at two `values`, and a factor has none."""

    position: int
    values: tuple[float, ...] = ()

    def name(self, encoding: Encoding) -> str:
        return encoding.columns[self.position]

    def features(self, encoding: Encoding) -> np.ndarray:
        """Return the positions of its encoded columns, without any that marks missing cells."""
        column = next(x for x in encoding.used if x.position == self.position)
        return np.flatnonzero(encoding.source == self.position)[: -1 if column.indicator else None]

    def levels(self, encoding: Encoding) -> pd.DataFrame:
        """Return the encoded columns at each level, which the index names."""
        if self.values:
            whole = all(x == round(x) for x in self.values)
            return pd.DataFrame(list(self.values), pd.Index(self.values, int if whole else float))
        column = next(x for x in encoding.used if x.position == self.position)
        return pd.DataFrame(np.eye(len(column.levels))[:, column.skip :], list(column.levels))

    def coding(self, sds: np.ndarray) -> np.ndarray:
        """Return what turns its standardised columns, which had these `sds`, into terms for independent priors.

        Any two levels of a factor then differ alike, whichever is the reference: as much as a number does between one
        standard deviation below its mean and one above.
        """
        if self.values:
            return np.ones((1, 1))
        contrasts = np.sqrt(2) * helmert(len(sds) + 1).T
        return sds[:, None] * (contrasts[1:] - contrasts[0])


def learn_moderators(names: Any, encoding: Encoding | None, encoded: np.ndarray) -> tuple[Moderator, ...]:
    """Check an estimator's `moderators` against the `encoded` covariates of the training rows."""
    positions = named_positions(names, encoding.given if encoding else (), "covariate", "moderators")
    return tuple(_learn(at, encoding, encoded) for at in positions) if encoding else ()


def _learn(position: int, encoding: Encoding, encoded: np.ndarray) -> Moderator:
    title = f"The moderator {encoding.columns[position]!r}"
    column = next((x for x in encoding.used if x.position == position), None)
    if column is None or column.grouping:
        role = (
            "is not used as a covariate"
            if column is None
            else "has random intercepts, and there are no random slopes"
        )
        raise ValueError(f"{title} {role}. Leave it out of `moderators`.")
    if len(column.levels) > _MOST_LEVELS:
        raise ValueError(
            f"{title} has {len(column.levels)} levels. Join some, so that {_MOST_LEVELS} at most remain."
        )
    own = encoded[:, Moderator(position).features(encoding)]
    distinct, counts = np.unique(own, axis=0, return_counts=True)
    if len(own) - counts.max() < MIN_POOLED_ROWS:
        raise ValueError(
            f"{title} has one value in all rows, or in all but a few, so no effect can vary with it."
        )
    if column.levels:
        return Moderator(position)
    if len(distinct) == 2:
        return Moderator(position, tuple(distinct[:, 0].tolist()))
    # The ends pool several rows, so that neither is one participant's own value.
    ordered, sd = np.sort(own[:, 0]), own.std()
    ends = ordered[:MIN_POOLED_ROWS].mean(), ordered[-MIN_POOLED_ROWS:].mean()
    values = (own.mean() + np.array([-sd, sd])).clip(*ends).round(-int(np.floor(np.log10(sd / 5))))
    return Moderator(position, tuple(values.tolist()))
