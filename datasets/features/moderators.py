"""Moderators: the covariates with which the images' effect may vary, and the levels at which it is stated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from pyrogrove.datasets.features.disclosure import PRIVATE_LEVEL, deidentify_levels
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import named_positions
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS
from pyrogrove.utils.findings import Finding, warn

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


def shown_levels(encoding: Encoding, position: int, rows: int) -> list[str]:
    """List those of a factor's levels that cannot stand for a person, among so many training `rows`."""
    column = next(x for x in deidentify_levels(encoding, rows).used if x.position == position)
    return [level for level in column.levels if not level.startswith(PRIVATE_LEVEL)]


def learn_moderators(
    names: Any, encoding: Encoding | None, encoded: np.ndarray, of_split: bool
) -> tuple[Moderator, ...]:
    """Check an estimator's `moderators` against the `encoded` covariates of the training rows.

    The rows `of_split` need not have the levels that the whole study has, and then do without that moderator.
    """
    positions = named_positions(names, encoding.given if encoding else (), "covariate", "moderators")
    return (
        tuple(filter(None, (_learn(at, encoding, encoded, of_split) for at in positions))) if encoding else ()
    )


def _learn(position: int, encoding: Encoding, encoded: np.ndarray, of_split: bool) -> Moderator | None:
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
    own = encoded[:, encoding.source == position]
    own = own[own[:, -1] == 0, :-1] if column.indicator else own
    distinct, counts = np.unique(own, axis=0, return_counts=True)
    if len(own) - counts.max(initial=0) < MIN_POOLED_ROWS:
        text = (
            f"{title} has one value in all training rows, or in all but a few, so no effect can vary with it."
        )
        if not of_split:
            raise ValueError(text)
        warn(Finding(text, "constant_moderator", {"column": encoding.columns[position]}))
        return None
    if not of_split and column.levels and len(shown_levels(encoding, position, len(encoded))) < 2:
        raise ValueError(
            f"{title} needs two levels that can be reported. Each must have {MIN_POOLED_ROWS} rows, and the levels "
            "must not look like ids. Join or rename them, or leave it out of `moderators`."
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
