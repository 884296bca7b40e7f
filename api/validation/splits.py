"""Ways to split rows into training and held-out ones."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as selection

from pyrogrove.models.likelihoods.survival import Survival
from pyrogrove.validation.cases import Cases

Split = tuple[np.ndarray, np.ndarray]
_STRATIFIED = (
    selection.StratifiedKFold,
    selection.StratifiedGroupKFold,
    selection.StratifiedShuffleSplit,
    selection.RepeatedStratifiedKFold,
)


class TrainOnOneGroup(selection.BaseCrossValidator):
    """Train on one group, such as a site, and test on all others (Wu, Wu and Kang 2025, Table 5).

    Each group of at least `min_size` rows takes a turn.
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
        """The number of groups that are large enough."""
        return sum(1 for _ in self._iter_test_masks(groups=groups))


def make_folds(cv: Any, cases: Cases, seed: int) -> tuple[list[Split], str]:
    """The splits that `cv` stands for, and their description."""
    units, strata = cases.groups, _strata(cases, 1) if isinstance(cv, _STRATIFIED) else None
    if isinstance(cv, Integral):
        grouped = (units := cases.units) is not None
        count = len(cases) if units is None else len(np.unique(units))
        if not 2 <= int(cv) <= count:
            noun = "groups" if cases.groups is not None else "distinct rows" if grouped else "rows"
            raise ValueError(f"cv must be from 2 to the number of {noun}, {count}; got {cv}.")
        together = "copies" if cases.groups is None else "groups"
        design = f"{cv}-fold cross-validation" + f", keeping {together} together" * grouped
        kinds = (
            (selection.GroupKFold, selection.StratifiedGroupKFold)
            if grouped
            else (selection.KFold, selection.StratifiedKFold)
        )
        strata = _strata(cases, int(cv))
        cv = kinds[strata is not None](cv, shuffle=True, random_state=seed)
    elif isinstance(cv, TrainOnOneGroup):
        design = f"training on each group of at least {cv.min_size} rows, and testing on all others"
    else:
        design = f"cross-validation by {type(cv).__name__ if hasattr(cv, 'split') else 'the given splits'}"
    rows = np.arange(len(cases))
    with warnings.catch_warnings():
        if isinstance(cases.family, Survival):  # a held-out fold may lack events, or censored rows
            warnings.filterwarnings("ignore", "The least populated class")
        pairs = list(
            cv.split(rows, cases.y if strata is None else strata, units) if hasattr(cv, "split") else cv
        )
    splits, copies = _checked([(rows[train], rows[test]) for train, test in pairs], cases), cases.copies
    if copies is not None and any(np.isin(copies[train], copies[test]).any() for train, test in splits):
        splits = _checked(
            [(train[~np.isin(copies[train], copies[test])], test) for train, test in splits], cases
        )
        design += ", without training on copies of held-out rows"
    return splits, design


def for_folds(cv: Any, cases: Cases) -> Cases:
    """A number of folds keeps a random effect's levels together. Any other `cv` is taken as it is."""
    return cases.grouped(int(cv)) if isinstance(cv, Integral) else cases


def make_subsamples(cases: Cases, splits: int, train_size: float, seed: int) -> list[np.ndarray]:
    """Random training sets: of whole groups or sets of copies, or else with classes or events in proportion."""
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
    """The classes, or the events. A splitter needs the `fewest` rows in one of their two kinds, or in `every` one."""
    if not isinstance(cases.family, Survival):
        return None if cases.classes is None else cases.y
    enough = np.bincount(events := cases.y > 0) >= fewest
    return events if (enough.all() if every else enough.any()) else None


def _checked(splits: list[Split], cases: Cases) -> list[Split]:
    if not splits:
        raise ValueError("cv gave no splits.")
    for number, (train, test) in enumerate(splits, 1):
        if not len(test) or np.isin(test, train).any():
            raise ValueError(f"Split {number} must hold out some rows, and none that it trains on.")
        if cases.groups is not None and np.isin(cases.groups[test], cases.groups[train]).any():
            raise ValueError(
                f"Split {number} has a group on both sides. Give `cv` a number, or a grouped splitter."
            )
        if isinstance(cases.family, Survival) and not (cases.y[train] > 0).any():
            raise ValueError(
                f"The training rows of split {number} have no event, since all events are held out together. "
                "Split them otherwise."
            )
        if len(np.unique(cases.y[train])) < 2:
            raise ValueError(
                f"The training rows of split {number} all have the same outcome. Split them otherwise."
            )
    return splits
