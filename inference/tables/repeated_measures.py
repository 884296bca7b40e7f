"""When a study is better fitted with one row for each person than with an intercept for each.

With an intercept, changes within a person count for more, the less the outcome varies within people. If it hardly
does, as with the age at scans a month apart, the features' own noise then says that they have no effect, and
drowns what tells people apart (Pepe and Anderson 1994). One row for each person gives independent rows, and the
regression that a new person's row needs.
"""

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold

from pyrogrove.inference.tables.levels import level_means

_FOLDS, _FEWEST_PEOPLE = 5, 10
_LEVEL, _LEAST_GAIN = 0.1, 0.05  # of the test, and in R²
_PENALTIES = np.geomspace(1e-3, 1e4, 15)


def rows_to_fit(x: np.ndarray, y: np.ndarray, people: np.ndarray, declared: bool) -> np.ndarray:
    """Choose all rows, or one for each person. A grouping that the user has `declared` keeps any change within it."""
    people = np.unique(people, return_inverse=True)[1]
    counts = np.bincount(people)
    if len(counts) < _FEWEST_PEOPLE or counts.max() == 1 or not np.ptp(y):
        return np.arange(len(y))
    turns = np.arange(len(counts)) % counts  # so that they are not all first visits
    single = np.sort(np.argsort(people, kind="stable")[counts.cumsum() - counts + turns])
    constant = np.allclose(y, level_means(y, people)[people, 0], 0, 1e-6 * y.std())
    if constant or (not declared and _single_rows_predict_better(x, y, people, single)):
        return single
    return np.arange(len(y))


def _single_rows_predict_better(x: np.ndarray, y: np.ndarray, people: np.ndarray, single: np.ndarray) -> bool:
    """Test whether single rows predict held-out people better, by ridge, than all rows do and than the mean does."""
    both = np.column_stack([x, y])
    both = (both - both.mean(0)) / np.where(both.std(0) > 0, both.std(0), 1)
    means, gains = level_means(both, people), np.empty((len(y), 2))
    changes = both - means[people]
    within = np.sum((changes[:, -1] - _predicted(changes, changes)) ** 2) / (len(y) - len(means))
    between = max(np.var(means[:, -1] - _predicted(means, means)), 1e-12)
    weights = np.sqrt(np.minimum(within / between, np.bincount(people)))[:, None]
    for train, test in GroupKFold(_FOLDS).split(x, groups=people):
        centre = both[train].mean(0)
        mixed = np.vstack([changes[train], (weights * (means - centre))[np.unique(people[train])]])
        plain, new = both[np.intersect1d(train, single)] - centre, both[test] - centre
        errors = np.square(new[:, -1] - [_predicted(plain, new), _predicted(mixed, new), np.zeros(len(new))])
        gains[test] = (errors[1:] - errors[0]).T
    gains = level_means(gains, people)
    p_values = stats.ttest_1samp(gains, 0, alternative="greater").pvalue
    return bool(gains.mean(0).min() > _LEAST_GAIN and p_values.max() < _LEVEL)


def _predicted(train: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Predict the last column from the others."""
    return RidgeCV(_PENALTIES, fit_intercept=False).fit(train[:, :-1], train[:, -1]).predict(new[:, :-1])
