"""Large scratch arrays that are reused, because fresh ones cost a page fault every few kilobytes at every step."""

import math

import numpy as np


class Workspace:
    """A pool of buffers. Taking and giving are single list operations, so threads may share it."""

    def __init__(self) -> None:
        self._spare: dict[tuple[int, np.dtype], list[np.ndarray]] = {}

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return an array with arbitrary contents, which nobody else holds until it is given back."""
        try:
            return self._spare[math.prod(shape), dtype].pop().reshape(shape)
        except LookupError:
            return np.empty(shape, dtype)

    def give(self, array: np.ndarray) -> None:
        self._spare.setdefault((array.size, array.dtype), []).append(array)
