"""Compiled products of soft-thresholded fields with images, which touch only the weights that are not zero.

Compiled code is bound once to arrays of its own, as a `Stage`. A gradient is then a short list of calls that allocate
nothing large and hold no lock, so that threads can run chains side by side.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyrogrove.models.compiling import compiled, in_place, jit
from pyrogrove.models.spatial.small_products import padded
from pyrogrove.models.spatial.tables import look_up_number

Calls = Sequence[Callable[[], Any]]


class Stage(NamedTuple):
    """The calls that compute something, and those that then carry its slope back."""

    forward: Calls
    backward: Calls


class Chains(NamedTuple):
    """The `position` and `gradient` of some chains, both (chains, size), and where one image's sites lie in them.

    Each unit's `coefficients` start `stride` after the last one's. A site that is not learnt lies at -1. With
    several `images` a subject, this is number `image`, and the latents of their shares start at `shares`.
    """

    position: np.ndarray
    gradient: np.ndarray
    stride: int = 0
    coefficients: int = 0
    length_scale: int = -1
    inclusion: int = -1
    shares: int = -1
    images: int = 0
    image: int = 0
    share_spread: float = 0.0

    @classmethod
    def empty(cls, chains: int, size: int, dtype: Any) -> "Chains":
        """Allocate the two arrays, with the spare memory that a basis needs after the position."""
        return cls(padded((chains, size), dtype), np.zeros((chains, size), dtype))

    def with_sites(self, stride: int, coefficients: int, length_scale: int, inclusion: int) -> "Chains":
        return Chains(self.position, self.gradient, stride, coefficients, length_scale, inclusion)


class Field(NamedTuple):
    """A basis in compiled code. Its `forward` calls fill the `values`, which are (chains, units, nodes).

    The products add to the `slopes`, and mark as `touched` the `line` of nodes in which each such voxel lies. The
    `backward` calls carry the slopes to the gradient, and leave them zero again.
    """

    values: np.ndarray
    slopes: np.ndarray
    touched: np.ndarray
    line: np.ndarray
    forward: Calls = ()
    backward: Calls = ()

    @classmethod
    def empty(cls, chains: Chains, units: int, nodes: int, index: np.ndarray, lines: int = 1) -> "Field":
        maps, dtype = (len(chains.position), units), chains.position.dtype
        line = (index // (nodes // lines)).astype(np.uint32)
        return cls(
            np.zeros((*maps, nodes), dtype),
            np.zeros((*maps, nodes), dtype),
            np.zeros((*maps, lines), bool),
            line,
        )


class Tables(NamedTuple):
    """The `threshold` and its `gain` over the inclusion's latent, and the products' `scale` over the length scale's."""

    threshold: np.ndarray
    gain: np.ndarray
    scale: np.ndarray
    reach: float


class Listed(NamedTuple):
    """The weights that are not zero, as `forward` lists them for `backward`.

    Attributes
    ----------
    runs, maps, excess
        Where each voxel's run of weights starts; each weight's chain and unit, in the upper and the lower 16 bits;
        and by how much its field passes the threshold.
    lines
        Room for one voxel's centred values, (1, rows). If it has a line for every voxel, it keeps those that were
        read, which spares a minibatch its second scattered read.
    """

    runs: np.ndarray
    maps: np.ndarray
    excess: np.ndarray
    lines: np.ndarray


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


@in_place
def _load(line: np.ndarray, values: np.ndarray, j: int, rows: np.ndarray, centre: float) -> None:
    if len(rows):
        for i in range(len(line)):
            line[i] = values[j, np.uint64(rows[i])] - centre
    else:
        for i in range(len(line)):
            line[i] = values[j, i] - centre


@in_place
def _share(chains: Chains, z: np.ndarray, image: int) -> float:
    """Return an image's share of the products' variance, as `JointPrior` defines it."""
    total = 0.0
    for other in range(chains.images):
        total += math.exp(chains.share_spread * (z[chains.shares + other] - z[chains.shares + image]))
    return 1 / total if chains.images else 1.0


@in_place
def _gain(chains: Chains, tables: Tables, z: np.ndarray) -> tuple[float, float, float]:
    """Return the factor on a chain's weights, and the slopes of its log in the two latents of the tables."""
    gain, gain_slope = look_up_number(tables.gain, z, chains.inclusion, tables.reach)
    scale, scale_slope = look_up_number(tables.scale, z, chains.length_scale, tables.reach)
    return (
        gain * scale * math.sqrt(_share(chains, z, chains.image)),
        gain_slope / gain,
        scale_slope / (scale or 1.0),
    )


@compiled
def _list_weights(chains: Chains, field: np.ndarray, tables: Tables, voxels: Voxels, listed: Listed) -> None:
    # Attribute access inside the loops would cost reference counts, and a seventh more time.
    index, scale, (runs, maps, excess, _), real = voxels.node, voxels.scale, listed, field.dtype.type
    count, units, nodes = field.shape
    cuts, largest = np.empty(count, field.dtype), np.zeros((count, nodes), field.dtype)
    for c in range(count):
        cuts[c] = look_up_number(tables.threshold, chains.position[c], chains.inclusion, tables.reach)[0]
        for k in range(units):
            for node in range(nodes):
                size = abs(field[c, k, node])
                largest[c, node] = size if size > largest[c, node] else largest[c, node]
    end = np.uint64(0)
    for j in range(len(index)):
        place, factor = np.uint64(index[j]), scale[j]
        for c in range(count):
            cut = cuts[c]
            if largest[c, place] * factor > cut:
                for k in range(units):  # every unit is written and few are kept, which takes no branch
                    value = field[c, k, place] * factor
                    maps[end], excess[end] = c << 16 | k, value - real(math.copysign(cut, value))
                    end += np.uint64(abs(value) > cut)
        runs[j + 1] = end


@compiled
def forward(
    chains: Chains, field: np.ndarray, tables: Tables, voxels: Voxels, listed: Listed, out: np.ndarray
) -> None:
    """Add the products to `out`, which is (chains, units, rows), and list the weights that are not zero."""
    _list_weights(chains, field, tables, voxels, listed)
    _, _, gains, values, centre, rows, starts, owners, nonzero = voxels
    runs, maps, excess, lines = listed
    offset, gain = np.zeros(out.shape[:2]), np.empty(len(out), out.dtype)
    for c in range(len(out)):
        gain[c] = _gain(chains, tables, chains.position[c])[0]
    slot = 0
    for j in range(len(gains)):
        if runs[j + 1] == runs[j]:
            continue
        if not len(starts):
            _load(lines[slot], values, j, rows, centre[j])
        for entry in range(runs[j], runs[j + 1]):
            c, k = maps[entry] >> np.uint32(16), maps[entry] & np.uint32(0xFFFF)
            weight = excess[entry] * gains[j] * gain[c]
            if len(starts):
                offset[c, k] += weight * centre[j]
                for t in range(starts[j], starts[j + 1]):
                    out[c, k, owners[t]] += weight * nonzero[t]
            else:
                for i in range(out.shape[2]):
                    out[c, k, i] += weight * lines[slot, i]
        slot += len(lines) > 1
    for chain in range(len(out) if len(starts) else 0):
        for unit in range(out.shape[1]):
            for i in range(out.shape[2]):
                out[chain, unit, i] -= out.dtype.type(offset[chain, unit])


@compiled
def backward(
    chains: Chains,
    field: tuple[np.ndarray, ...],
    tables: Tables,
    voxels: Voxels,
    listed: Listed,
    by_out: np.ndarray,
) -> None:
    """Carry the slope in the products to the arrays of a `Field`, and add to the gradient in the tables' latents."""
    index, scale, gains, values, centre, rows, starts, owners, nonzero = voxels
    (runs, maps, excess, lines), (slopes, touched, line) = listed, field
    totals, gain = np.zeros(by_out.shape[:2], by_out.dtype), np.empty(len(by_out), by_out.dtype)
    by_threshold, by_log_gain, slot = np.zeros(len(by_out)), np.zeros(len(by_out)), 0
    for chain in range(len(by_out)):
        gain[chain] = _gain(chains, tables, chains.position[chain])[0]
        for unit in range(by_out.shape[1] if len(starts) else 0):
            for i in range(by_out.shape[2]):
                totals[chain, unit] += by_out[chain, unit, i]
    for j in range(len(index)):
        if runs[j + 1] == runs[j]:
            continue
        if len(lines) == 1 and not len(starts):
            _load(lines[0], values, j, rows, centre[j])
        for entry in range(runs[j], runs[j + 1]):
            c, k = maps[entry] >> np.uint32(16), maps[entry] & np.uint32(0xFFFF)
            total = by_out.dtype.type(0)
            if len(starts):
                total = (
                    _sparse_dot(by_out[c, k], owners, nonzero, starts[j], starts[j + 1])
                    - centre[j] * totals[c, k]
                )
            else:
                for i in range(by_out.shape[2]):
                    total += by_out[c, k, i] * lines[slot, i]
            total *= gains[j] * gain[c]
            slopes[c, k, np.uint64(index[j])] += total * scale[j]
            touched[c, k, line[j]] = True
            by_threshold[c] += total if excess[entry] < 0 else -total
            by_log_gain[c] += total * excess[entry]
        slot += len(lines) > 1
    for chain in range(len(by_out)):
        _pull_back_tables(chains, tables, chain, by_threshold[chain], by_log_gain[chain])


@jit(nogil=True, error_model="numpy", _nrt=False)
def _sparse_dot(by_row: np.ndarray, owners: np.ndarray, nonzero: np.ndarray, start: Any, stop: Any) -> float:
    """Two sums advance side by side. A single one would be vectorised with gathers, which are slower."""
    even = odd = by_row.dtype.type(0)
    t, one = start, np.uint64(1)
    while t + one < stop:
        even += by_row[owners[t]] * nonzero[t]
        odd += by_row[owners[t + one]] * nonzero[t + one]
        t += one + one
    return even + odd + by_row[owners[t]] * nonzero[t] if t < stop else even + odd


@in_place
def _pull_back_tables(
    chains: Chains, tables: Tables, c: int, by_threshold: float, by_log_gain: float
) -> None:
    z, gradient = chains.position[c], chains.gradient[c]
    _, in_inclusion, in_length_scale = _gain(chains, tables, z)
    if chains.inclusion >= 0:
        threshold_slope = look_up_number(tables.threshold, z, chains.inclusion, tables.reach)[1]
        gradient[chains.inclusion] += by_threshold * threshold_slope + by_log_gain * in_inclusion
    if chains.length_scale >= 0:
        gradient[chains.length_scale] += by_log_gain * in_length_scale
    for image in range(chains.images):
        in_share = ((image == chains.image) - _share(chains, z, image)) * chains.share_spread / 2
        gradient[chains.shares + image] += by_log_gain * in_share
