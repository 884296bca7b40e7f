"""The checks that all numeric outcomes share, and all labels."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils.validation import column_or_1d


def regression_outcome(y: Any, n: int) -> np.ndarray:
    """The outcome of `n` rows as finite floats that vary."""
    cells = _one_per_row(y, n)
    text = np.flatnonzero(pd.isna(pd.to_numeric(cells, errors="coerce")))
    if len(text):
        raise ValueError(
            f"The outcome must be numeric, but row {text[0]} holds {str(cells[text[0]])!r}. Replace it, or "
            "use a classifier if the outcome is a label."
        )
    values = cells.astype(float)
    _refuse_infinite(values)
    if np.ptp(values) == 0:
        raise ValueError(
            f"The outcome is constant ({values[0]:g} in every row), so there is nothing to learn."
        )
    return values


def class_outcome(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the position of each of the `n` rows' labels among them."""
    labels = _one_per_row(y, n)
    if labels.dtype == object:
        kind = types.infer_dtype(labels)
        if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
            labels = np.array(labels.tolist())
        elif kind != "string":
            raise ValueError("Unknown label type: the labels must be all text, all numbers or all booleans.")
    if labels.dtype.kind == "f":
        _refuse_infinite(labels)
        if np.any(labels != labels.round()):
            raise ValueError("Unknown label type: continuous. Use a regressor for an outcome with fractions.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise ValueError(f"The outcome has one class only ({classes[0]}); a classifier needs two or more.")
    return classes, codes.astype(np.int64)


def _one_per_row(y: Any, n: int) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    cells = column_or_1d(np.asarray(y), warn=True)
    if len(cells) != n:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n} rows and y has {len(cells)}.")
    # Among text in a list, numpy turns a NaN into the word.
    missing = np.flatnonzero(pd.isna(np.asarray(y, dtype=object) if isinstance(y, list | tuple) else cells))
    if len(missing):
        raise ValueError(
            f"The outcome is missing (NaN) in {len(missing)} rows, first in row {missing[0]}. Leave them out."
        )
    if n < 2:
        raise ValueError(f"Cannot learn from {n} sample: a fit needs at least two rows.")
    return cells


def _refuse_infinite(values: np.ndarray) -> None:
    if np.isinf(values).any():
        raise ValueError(f"The outcome contains infinity, first in row {np.isinf(values).argmax()}.")
