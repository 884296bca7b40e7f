"""What a table's features add to predictions: Shapley values, and partial dependence (Friedman 2001)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyrogrove.analysis.explanations.results import Explanation, PartialDependence, explained_classes
from pyrogrove.datasets.features.encoding import Column, Encoding
from pyrogrove.datasets.tables.cells import cell_text
from pyrogrove.models.likelihoods.outcome import Outcome, central

#: A function from encoded rows to each draw's expected outcomes (draws, rows), or probabilities (draws, rows, classes).
Predict = Callable[[np.ndarray], np.ndarray]
_ROWS_AT_ONCE = 2000
#: Features enter in at most so many pairs of opposite orders, and in fewer where a row would cost more predictions.
_PAIRS, _PREDICTIONS = 8, 1000
_GRID_POINTS, _GRID_RANGE = 20, (0.025, 0.975)


def explain_rows(predict: Predict, encoding: Encoding, outcome: Outcome, X: Any, label: Any) -> Explanation:
    """Estimate Shapley values against one typical row (Sundararajan and Najmi 2020), from a fixed sample of orders.

    Each order's steps add up to the prediction, so their mean does. A pair of opposite orders is exact where
    features interact two at a time at most.
    """
    x, rows, weights = encoding.scenarios(X)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))

    def probabilities() -> np.ndarray:
        means = [predict(block).mean(0) for block in np.array_split(x, -(-len(x) // _ROWS_AT_ONCE))]
        return np.add.reduceat(np.concatenate(means) * weights[:, None], starts)

    classes = explained_classes(outcome, label, len(starts), probabilities)
    typical = np.concatenate([_encoded(column, _typical(column)) for column in encoding.used])
    positions, count = [column.position for column in encoding.used], len(encoding.used)
    rng, orders = np.random.default_rng(0), []
    for _ in range(np.clip(_PREDICTIONS // (2 * count), 1, _PAIRS)):
        orders += [turn := rng.permutation(count), count - 1 - turn]
    turns = np.array(orders)  # This is the step at which each feature enters, in each order.
    entered = turns[:, None, [positions.index(at) for at in encoding.source]] < np.arange(count + 1)[:, None]

    maps, maps_sd = np.zeros((2, len(starts), len(encoding.columns)))
    baseline, step = np.zeros(len(starts)), max(1, _ROWS_AT_ONCE // entered[..., 0].size)
    for first in range(0, len(starts), step):
        last = min(first + step, len(starts))
        own = slice(starts[first], starts[last] if last < len(starts) else None)
        mixed = np.where(entered, x[own, None, None], typical)
        values = predict(mixed.reshape(-1, x.shape[1]))
        values = values.reshape(len(values), *mixed.shape[:3], -1)
        which = np.zeros(len(mixed), int) if classes is None else classes[rows[own]]
        values = np.take_along_axis(values, which[None, :, None, None, None], -1)[..., 0]
        values = np.add.reduceat(values * weights[own, None, None], starts[first:last] - own.start, axis=1)
        parts = np.take_along_axis(np.diff(values), turns[None, None], -1).mean(2)
        maps[first:last, positions], maps_sd[first:last, positions] = parts.mean(0), parts.std(0)
        baseline[first:last] = values[:, :, 0, 0].mean(0)
    labels = None if outcome.classes is None else outcome.classes[classes]
    return Explanation(baseline, maps, maps_sd, np.zeros(len(maps)), labels, names=encoding.columns)


def partial_dependence(
    predict: Predict,
    encoding: Encoding,
    outcome: Outcome,
    X: Any,
    feature: str | int,
    grid: Any,
    level: float,
) -> PartialDependence:
    """Return each draw's mean prediction over the rows of X, at each value of the feature."""
    ends, column = central(level), _column(encoding, feature)
    name, own = encoding.columns[column.position], encoding.source == column.position
    x, _, weights = encoding.scenarios(X)
    if column.levels:
        grid = np.array(column.levels if grid is None else [cell_text(value) for value in np.ravel(grid)])
        if unknown := set(grid.tolist()) - set(column.levels):
            raise ValueError(f"{name!r} has the levels {list(column.levels)}, and not {min(unknown)!r}.")
        values = np.array([column.levels.index(value) for value in grid])
    else:
        grid = values = _spread_over(x[:, own], column) if grid is None else np.ravel(grid).astype(float)
    if not len(values) or not np.isfinite(values).all():
        raise ValueError(f"`grid` must hold values of {name!r}, none of them missing or infinite.")
    means, blocks = [], np.array_split(np.arange(len(x)), -(-len(x) // _ROWS_AT_ONCE))
    for value in values:
        x[:, own] = _encoded(column, value)
        means.append(sum(np.tensordot(predict(x[rows]), weights[rows], (1, 0)) for rows in blocks))
    draws, classes = np.stack(means, axis=1) / weights.sum(), outcome.classes
    if classes is not None and len(classes) == 2:
        draws, classes = draws[..., 1], classes[1:]
    lower, upper = np.quantile(draws, ends, axis=0)
    return PartialDependence(name, grid, draws.mean(0), lower, upper, level, classes)


def _column(encoding: Encoding, feature: str | int) -> Column:
    for column in encoding.used:
        if feature in (column.position, encoding.columns[column.position]):
            return column
    names = [encoding.columns[column.position] for column in encoding.used]
    listed = ", ".join(names if len(names) <= 20 else [*names[:20], "…"])
    raise ValueError(f"The model uses no feature {feature!r}. It has {listed}.")


def _typical(column: Column) -> Any:
    """Return a column's reference value: its median, its commonest level, or a new level of a random effect."""
    if column.grouping:
        return len(column.levels)
    return np.argmax(column.shares) if column.levels else column.fill


def _encoded(column: Column, value: Any) -> np.ndarray:
    """Encode one value of a column: a number that is not missing, or the position of a level."""
    one_hot = column.levels and not column.grouping
    own = np.arange(column.skip, len(column.levels)) == value if one_hot else [value]
    return np.array([*own, *[0] * column.indicator], float)


def _spread_over(encoded: np.ndarray, column: Column) -> np.ndarray:
    """Return a numeric feature's default grid: its values if they are few, or even steps over their central 95%."""
    known = encoded[encoded[:, 1] == 0, 0] if column.indicator else encoded[:, 0]
    if len(few := np.unique(known)) <= _GRID_POINTS:
        return few
    low, high = np.quantile(known, _GRID_RANGE)
    return np.linspace(low, high, _GRID_POINTS)
