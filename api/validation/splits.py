"""Ways to split rows into training and held-out ones."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as selection

from pyrogrove.validation.cases import Cases

Split = tuple[np.ndarray, np.ndarray]
_STRATIFIED = (
    selection.StratifiedKFold,
    selection.StratifiedGroupKFold,
    selection.StratifiedShuffleSplit,
    selection.RepeatedStratifiedKFold,
)


class TrainOnOneGroup(selection.BaseCrossValidator):
    """A splitter that trains on one group, such as a site, and tests on all the other groups.

    It shows how well a model carries over from one site to others (Wu, Wu and Kang 2025, Table 5). Give it as `cv`
    to `cross_validate`, together with `groups`.

    Parameters
    ----------
    min_size : int, default=100
        Each group with at least this many rows is the training set of one split. Smaller groups are only tested on.

    Examples
    --------
    >>> from pyrogrove import TrainOnOneGroup
    >>> sites = ["a", "a", "b", "b", "c"]
    >>> for train, test in TrainOnOneGroup(min_size=2).split(sites, groups=sites):
    ...     print(train, test)
    [0 1] [2 3 4]
    [2 3] [0 1 4]
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, min_size: int = 100) -> None:
        self.min_size = min_size

    def _iter_test_masks(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        if groups is None:
            raise ValueError("Training on one group needs `groups`.")
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < 2 or sizes.max() < self.min_size:
            raise ValueError(
                f"Training on one group needs two groups, and one of at least {self.min_size} rows. "
                f"There are {len(sizes)}, and the largest has {sizes.max()}."
            )
        return (codes != code for code in np.flatnonzero(sizes >= self.min_size))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits.

        Parameters
        ----------
        X, y : object, default=None
            These are ignored, and exist for compatibility with scikit-learn.
        groups : array-like of shape (n_rows,), default=None
            Each row's group. It is required.

        Returns
        -------
        int
            The number of groups that have at least `min_size` rows.
        """
        return sum(1 for _ in self._iter_test_masks(groups=groups))


def make_folds(cv: Any, cases: Cases, seed: int) -> tuple[list[Split], str]:
    """Return the splits that `cv` stands for, and their description in words."""
    units = cases.groups
    strata = _strata(cases, 1) if isinstance(cv, _STRATIFIED) else None
    if isinstance(cv, Integral):
        units, strata = cases.units, _strata(cases, int(cv))
        design, count, noun = f"{cv}-fold cross-validation", len(cases), "rows"
        kind = selection.KFold if strata is None else selection.StratifiedKFold
        if units is not None:
            design += f", keeping {'copies' if cases.groups is None else 'groups'} together"
            count, noun = len(np.unique(units)), "distinct rows" if cases.groups is None else "groups"
            kind = selection.GroupKFold if strata is None else selection.StratifiedGroupKFold
        if not 2 <= int(cv) <= count:
            raise ValueError(f"cv must be from 2 to the number of {noun}, {count}; got {cv}.")
        cv = kind(cv, shuffle=True, random_state=seed)
    elif isinstance(cv, TrainOnOneGroup):
        design = f"training on each group of at least {cv.min_size} rows, and testing on all others"
    else:
        design = f"cross-validation by {type(cv).__name__ if hasattr(cv, 'split') else 'the given splits'}"
    rows = np.arange(len(cases))
    if hasattr(cv, "split"):
        with warnings.catch_warnings():
            if cases.events is not None:  # a held-out fold may lack events, or censored rows
                warnings.filterwarnings("ignore", "The least populated class")
            cv = list(cv.split(rows, cases.y if strata is None else strata, units))
    splits = _checked([(rows[train], rows[test]) for train, test in cv], cases)
    copies = cases.copies
    if copies is not None and any(np.isin(copies[train], copies[test]).any() for train, test in splits):
        purged = [(train[~np.isin(copies[train], copies[test])], test) for train, test in splits]
        splits = _checked(purged, cases)
        design += ", without training on copies of held-out rows"
    return splits, design


def for_folds(cv: Any, cases: Cases) -> Cases:
    """Group the rows by a random effect if `cv` is a number of folds. Any other `cv` decides the splits itself."""
    return cases.grouped(int(cv)) if isinstance(cv, Integral) else cases


def make_subsamples(cases: Cases, splits: int, train_size: float, seed: int) -> list[np.ndarray]:
    """Return random training sets, which keep groups or duplicates whole, or else are stratified."""
    if not 0 < train_size < 1 or splits < 2:
        raise ValueError(
            f"Expected two or more splits and a train_size in (0, 1); got {splits} and {train_size}."
        )
    strata = _strata(cases, 2, every=True)
    kind = selection.ShuffleSplit if strata is None else selection.StratifiedShuffleSplit
    kind = kind if cases.units is None else selection.GroupShuffleSplit
    pairs = kind(splits, train_size=train_size, random_state=seed).split(cases.y, strata, cases.units)
    return [np.sort(train) for train, _ in _checked(list(pairs), cases)]


def _strata(cases: Cases, fewest: int, *, every: bool = False) -> np.ndarray | None:
    """Return the classes or the event indicators to stratify by, or None.

    A splitter needs the `fewest` rows among either the events or the censored rows, or among both if `every`.
    """
    if cases.events is None:
        return None if cases.classes is None else cases.y
    enough = np.bincount(cases.events) >= fewest
    return cases.events if (enough.all() if every else enough.any()) else None


def _checked(splits: list[Split], cases: Cases) -> list[Split]:
    """Refuse splits that leak into their held-out rows, or leave nothing to learn from."""
    if not splits:
        raise ValueError("cv gave no splits.")
    for number, (train, test) in enumerate(splits, 1):
        if not len(test) or np.isin(test, train).any():
            raise ValueError(f"Split {number} must hold out some rows, and none that it trains on.")
        if cases.groups is not None and np.isin(cases.groups[test], cases.groups[train]).any():
            raise ValueError(
                f"Split {number} has a group on both sides. Give `cv` a number, or a grouped splitter."
            )
        if cases.events is not None and not cases.events[train].any():
            raise ValueError(
                f"The training rows of split {number} have no event, since all events are held out together. "
                "Split them otherwise."
            )
        if len(np.unique(cases.y[train])) < 2:
            raise ValueError(
                f"The training rows of split {number} all have the same outcome. Split them otherwise."
            )
    return splits
