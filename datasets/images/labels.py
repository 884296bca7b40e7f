"""Whole numbers, as image files blur them."""

import numpy as np

_ROUNDING = 0.01
_SHORT = 2**16 - 1  # the steps of a 16-bit integer, which an image in memory may have been read from


def whole_numbers(values: np.ndarray, step: float = 0.0) -> np.ndarray | None:
    """The whole numbers that finite `values` were before they were stored in units of `step`; else None."""
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    if step < 1:  # a coarser one has merged neighbouring numbers
        step = max(step, min((float(values.max()) - float(values.min())) / _SHORT, 0.25))
    slack = _ROUNDING + (step / 2 if step < 1 else 0)
    return rounded if rounded.any() and np.abs(values - rounded).max() <= slack else None
