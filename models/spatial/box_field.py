"""`Basis.field` and its derivative in compiled code, one unit at a time so that its arrays stay in the cache.

A block of coefficients (l1, l2, l3) becomes planes (n1, l2, l3), then lines (n1, n2, l3), and then the field
(n1, n2, n3). Going forward, lines outside the mask are skipped. Going back, so are all lines without a weight, which
are most. The derivative in the length scale travels back beside the slopes, so the forward pass keeps nothing.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import in_place, jit
from pyrogrove.models.spatial.products import Chains, Field
from pyrogrove.models.spatial.small_products import multiply, padded
from pyrogrove.models.spatial.tables import look_up


class Box(NamedTuple):
    """A basis of three axes, and the arrays that both passes use. A block is usually one unit."""

    tables: tuple[ndarray, ...]  # for each axis, (length scales, nodes × functions)
    reach: float
    places: (
        ndarray  # where a block's coefficients lie in a position and in the block, or empty if they fill it
    )
    spans: ndarray  # (n1, 2): where the mask's lines start and stop in each plane
    factors: tuple[ndarray, ...]  # for each axis, (chains, nodes, 2, functions): the factor and its slope
    row: ndarray  # room for a row of a table and its slope
    last: ndarray  # (l3, n3): the last factor, transposed
    block: ndarray  # (3, l1, l2 × l3): gathered coefficients, their slopes, and the derivative of those
    planes: ndarray  # (n1, 2, l2, l3)
    lines: ndarray  # (n2, 2, l3)
    first: ndarray  # (n1, 2, l1): the first factor's slope and value at the planes that have a weight


def box_field(
    factors: tuple[ndarray, ...],
    kept: ndarray | None,
    index: ndarray,
    reach: float,
    chains: Chains,
    units: int,
) -> Field:
    """Bind the basis with these `factors` to arrays. Fewer than three axes are made up with identity matrices."""
    count, dtype = len(chains.position), chains.position.dtype
    nodes = math.prod(x.shape[1] for x in factors)
    field = Field.empty(chains, units, nodes, index, nodes // factors[-1].shape[1])
    lines, places = field.line, np.empty((2, 0)) if kept is None else np.stack([np.arange(len(kept)), kept])
    if len(factors) == 1:  # a product needs several lines, so the units become an axis of one block
        size, lines = factors[0].shape[2], np.arange(units)
        own = np.tile(np.arange(size), (2, 1)) if kept is None else places
        places = (own[:, None] + np.outer([chains.stride, size], lines)[..., None]).reshape(2, -1)
        factors = np.eye(units, dtype=np.float32)[None], *factors
    factors = (np.ones((1, 1, 1), np.float32), *factors)[-3:]
    (n1, l1), (n2, l2), (n3, l3) = (x.shape[1:] for x in factors)
    used = np.zeros((n1, n2), bool)
    used.flat[lines] = True
    shapes = (
        (2, max(x[0].size for x in factors)),
        (l3, n3),
        (3, l1, l2 * l3),
        (n1, 2, l2, l3),
        (n2, 2, l3),
        (n1, 2, l1),
    )
    box = Box(
        tuple(np.require(x, np.float32, ["C", "W"]).reshape(len(x), -1) for x in factors),
        float(reach),
        places.astype(np.int64),
        np.column_stack([used.argmax(1), (n2 - used[:, ::-1].argmax(1)) * used.any(1)]),
        tuple(padded((count, x.shape[1], 2, x.shape[2]), dtype) for x in factors),
        *(padded(shape, dtype) for shape in shapes),
    )
    values, slopes = (x.reshape(count, -1, n1, n2, n3) for x in (field.values, field.slopes))
    backward = partial(_backward, chains, box, slopes, field.touched.reshape(slopes.shape[:-1]))
    return field._replace(forward=[partial(_forward, chains, box, values)], backward=[backward])


@jit(inline="always")  # or it could not return a view
def _coefficients(chains: Chains, box: Box, c: int, block: int) -> ndarray:
    """Return a block of a chain's coefficients, (l1, l2 × l3)."""
    own, gathered = chains.position[c, chains.coefficients + block * chains.stride :], box.block[0]
    if not box.places.size:
        return own[: gathered.size].reshape(gathered.shape)
    for i in range(box.places.shape[1]):
        gathered.flat[box.places[1, i]] = own[box.places[0, i]]
    return gathered


@in_place
def _forward(chains: Chains, box: Box, field: ndarray) -> None:
    n1, _, l2, l3 = box.planes.shape
    planes, lines = box.planes.reshape(2 * n1, l2, l3)[:n1], box.lines.reshape(-1, l3)
    for c in range(len(field)):
        for axis in range(3):
            look_up(box.tables[axis], chains.position[c], chains.length_scale, box.reach, box.row)
            factor = box.factors[axis][c]
            for node in range(len(factor)):
                for j in range(factor.shape[2]):
                    at = node * factor.shape[2] + j
                    factor[node, 0, j], factor[node, 1, j] = box.row[0, at], box.row[1, at]
        first, second, third = box.factors[0][c, :, 0], box.factors[1][c, :, 0], box.factors[2][c, :, 0]
        for node in range(len(third)):
            for j in range(l3):
                box.last[j, node] = third[node, j]
        for block in range(field.shape[1]):
            multiply(planes.reshape(n1, -1), first, _coefficients(chains, box, c, block))
            for i in range(n1):
                start, stop = box.spans[i, 0], box.spans[i, 1]
                multiply(lines[start:stop], second[start:stop], planes[i])
                multiply(field[c, block, i][start:stop], lines[start:stop], box.last)


@in_place
def _pull_back_planes(box: Box, c: int, slopes: ndarray, touched: ndarray, learnt: bool) -> int:
    """Carry one block's `slopes` back to `planes`, and clear them. Return the number of planes that have any.

    Each plane's slopes are followed by their derivative in the length scale's latent, if that is `learnt`.
    """
    first, second, third = box.factors[0][c], box.factors[1][c], box.factors[2][c]
    count, l2, l3 = 0, second.shape[2], third.shape[2]
    for i in range(len(slopes)):
        start, stop = slopes.shape[1], 0
        for j in range(slopes.shape[1]):
            start, stop = min(start, j) if touched[i, j] else start, j + 1 if touched[i, j] else stop
            touched[i, j] = False
        if not stop:
            continue
        by_field, lines = slopes[i][start:stop], box.lines[start:stop]
        multiply(lines[:, 1], by_field, third[:, 0])
        multiply(box.planes[count, 0], second[start:stop, 0].T, lines[:, 1])
        if learnt:  # the product rule, as one product with twice the terms
            multiply(lines[:, 0], by_field, third[:, 1])
            multiply(box.planes[count, 1], second[start:stop].reshape(-1, l2).T, lines.reshape(-1, l3))
        flat = by_field.reshape(by_field.size)
        for j in range(len(flat)):
            flat[j] = 0
        for j in range(first.shape[2]):
            box.first[count, 0, j], box.first[count, 1, j] = first[i, 1, j], first[i, 0, j]
        count += 1
    return count


@in_place
def _backward(chains: Chains, box: Box, slopes: ndarray, touched: ndarray) -> None:
    learnt, (l1, rest) = chains.length_scale >= 0, box.block.shape[1:]
    planes, first = box.planes.reshape(-1, rest), box.first.reshape(-1, l1)
    for c in range(len(slopes)):
        for block in range(slopes.shape[1]):
            terms = 2 * _pull_back_planes(box, c, slopes[c, block], touched[c, block], learnt)
            own = chains.gradient[c, chains.coefficients + block * chains.stride :]
            by_block = box.block[1] if box.places.size else own[: l1 * rest].reshape(l1, rest)
            multiply(by_block, first[1:terms:2].T, planes[0:terms:2])
            for i in range(box.places.shape[1]):
                own[box.places[0, i]] = by_block.flat[box.places[1, i]]
            if learnt and terms:
                multiply(box.block[2], first[:terms].T, planes[:terms])
                coefficients, moved = (
                    _coefficients(chains, box, c, block).reshape(-1),
                    box.block[2].reshape(-1),
                )
                total = moved.dtype.type(0)
                for i in range(len(moved)):
                    total += coefficients[i] * moved[i]
                chains.gradient[c, chains.length_scale] += total
