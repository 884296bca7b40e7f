"""Compiled products of soft-thresholded fields with images, which touch only the weights that are not zero.

A field is (chains, nodes, units), and the products and their gradients are (chains, units, rows). `lines` is scratch
space for one voxel's centred values, (1, rows). If it has a line for every voxel, it instead keeps the values that
`forward` read for `backward`, which spares a minibatch its second scattered read.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pyrogrove.models.compiling import jit

compiled: Any = jit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


class Workspace:
    """A pool of large scratch arrays. Fresh ones would cost a page fault every few kilobytes at every step.

    Taking and giving are single list operations, so threads may share the pool.
    """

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


class Voxels(NamedTuple):
    """The voxels and their values in the images, as the compiled products read them.

    Attributes
    ----------
    node, scale, gains
        Each voxel's node of the field, and what multiplies the field there before and after the threshold.
    values, centre, rows
        As in `Images`, except that `rows` is empty if all the images are in use.
    starts, owners, nonzero
        The sparse form of the values, as `compress` gives it. They are empty if the images are dense.
    """

    node: np.ndarray
    scale: np.ndarray
    gains: np.ndarray
    values: np.ndarray
    centre: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    owners: np.ndarray
    nonzero: np.ndarray


@compiled
def compress(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return sparse rows: where each voxel's run of non-zero values starts, their images, and the values."""
    starts = np.zeros(len(values) + 1, np.uint64)
    for j in range(len(values)):
        starts[j + 1] = starts[j] + np.uint64(np.count_nonzero(values[j]))
    owners, nonzero = np.empty(starts[-1], np.uint32), np.empty(starts[-1], values.dtype)
    for j in range(len(values)):
        found = np.flatnonzero(values[j])
        owners[starts[j] : starts[j + 1]] = found
        nonzero[starts[j] : starts[j + 1]] = values[j][found]
    return starts, owners, nonzero


@compiled
def _load(line: np.ndarray, values: np.ndarray, j: int, rows: np.ndarray, centre: float) -> None:
    if len(rows):
        for i in range(len(line)):
            line[i] = values[j, np.uint64(rows[i])] - centre
    else:
        for i in range(len(line)):
            line[i] = values[j, i] - centre


@compiled
def forward(
    field: np.ndarray, threshold: np.ndarray, voxels: Voxels, lines: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the products to `out`. Return where each voxel's run of non-zero weights starts, and the runs.

    A weight is listed as twice its (chain, unit) position, plus one if it is negative.
    """
    # Attribute access inside the loops would cost reference counts, and a seventh more time.
    index, scale, gains, values, centre, rows, starts, owners, nonzero = voxels
    chains, _, units = field.shape
    offset = np.zeros((chains, units))
    runs = np.zeros(len(index) + 1, np.int64)
    listed = np.empty(len(index) * chains * units, np.uint32)  # only written pages take memory
    count = slot = 0
    for j in range(len(index)):
        line = lines[slot]
        node, factor = np.uint64(index[j]), scale[j]
        for c in range(chains):
            cut, exceeded = threshold[c] / factor, False
            for k in range(units):
                exceeded |= abs(field[c, node, k]) > cut
            if not exceeded:
                continue
            for k in range(units):
                g = field[c, node, k]
                if not abs(g) > cut:
                    continue
                weight = (g - cut if g > 0 else g + cut) * factor * gains[j]
                if len(starts):
                    offset[c, k] += weight * centre[j]
                    for t in range(starts[j], starts[j + 1]):
                        out[c, k, owners[t]] += weight * nonzero[t]
                else:
                    if count == runs[j]:
                        _load(line, values, j, rows, centre[j])
                    for i in range(len(line)):
                        out[c, k, i] += weight * line[i]
                listed[count] = 2 * (c * units + k) + (g < 0)
                count += 1
        runs[j + 1] = count
        slot += len(lines) > 1 and count > runs[j]
    if len(starts):
        for c in range(chains):
            for k in range(units):
                out[c, k] -= offset[c, k]
    return runs, listed[:count]


@compiled
def backward(
    grad: np.ndarray,
    runs: np.ndarray,
    listed: np.ndarray,
    voxels: Voxels,
    lines: np.ndarray,
    grad_field: np.ndarray,
    grad_threshold: np.ndarray,
) -> None:
    """Add to `grad_field` and `grad_threshold`. A weight that is zero has no gradient, so it is skipped."""
    index, scale, gains, values, centre, rows, starts, owners, nonzero = voxels
    units = np.uint32(grad.shape[1])
    totals = grad.sum(axis=2)
    slot = 0
    for j in range(len(index)):
        if runs[j + 1] == runs[j]:
            continue
        line = lines[slot]
        if len(lines) > 1:
            slot += 1
        elif not len(starts):
            _load(line, values, j, rows, centre[j])
        for entry in listed[runs[j] : runs[j + 1]]:
            c, k = divmod(entry >> np.uint32(1), units)
            total = grad.dtype.type(0)
            if len(starts):
                total -= centre[j] * totals[c, k]
                for t in range(starts[j], starts[j + 1]):
                    total += grad[c, k, owners[t]] * nonzero[t]
            else:
                for i in range(len(line)):
                    total += grad[c, k, i] * line[i]
            total *= gains[j]
            grad_field[c, np.uint64(index[j]), k] += total * scale[j]
            grad_threshold[c] += total if entry & 1 else -total
