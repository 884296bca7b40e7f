"""What the checks of a loaded model ask of any array."""

from typing import Any

import numpy as np


def is_array(value: Any, kinds: str, axes: int) -> bool:
    """Compiled code takes neither half precision nor another byte order."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds or value.ndim != axes:
        return False
    return value.dtype.isnative and (value.dtype.kind != "f" or value.dtype.char in "fd")


def within(indices: Any, length: int) -> bool:
    indices = np.asarray(indices)
    return not indices.size or (indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < length)
