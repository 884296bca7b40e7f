"""The Laplace–Beltrami eigenfunctions of a mesh, and of any voxels beside it, one connected part at a time.

A part of many vertices is solved by Rayleigh–Ritz, among smooth bumps about evenly spread nodes. The cost then hardly
depends on how fine the mesh is, and the same bumps carry weights from the nodes to the vertices.
"""

import hashlib
import zipfile
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from sklearn.utils import gen_batches

from pyrogrove.utils.memory import cache_folder
from pyrogrove.utils.writing import atomic

#: The most nodes of one part, and of all parts together. A part keeps half as many eigenfunctions as it has nodes.
MOST_NODES_A_PART, MOST_NODES = 1600, 4400
_CORNERS = 7  # the nodes that a vertex lies between
_REACH = 3.0  # they are sought within this many times the greatest distance from a vertex to its nearest node
_VERSION = b"1"  # raise it to make the cached files obsolete


class Operator(NamedTuple):
    """The Laplacian over all elements: its `stiffness`, and each element's `mass` (an area or volume) and `dimensions`.

    `links` is not zero between neighbours, and `positions` are in millimetres.
    """

    stiffness: sparse.csr_array
    mass: np.ndarray
    dimensions: np.ndarray
    links: sparse.csr_array
    positions: np.ndarray


class Spectrum(NamedTuple):
    """One connected part, whose `elements` are means of the nodes `corners` with these `shares`.

    `nodes` are places among the `elements`. `coefficients` (nodes, functions) give the eigenfunctions by that same
    interpolation, in the order of their `eigenvalues`, which are per square millimetre.
    """

    elements: np.ndarray
    dimensions: int
    nodes: np.ndarray
    corners: np.ndarray
    shares: np.ndarray
    eigenvalues: np.ndarray
    coefficients: np.ndarray


def mesh_laplacian(coordinates: np.ndarray, faces: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the cotangent stiffness matrix, and each vertex's area. A vertex in no face has neither."""
    from lapy import Solver, TriaMesh

    solver, count = Solver(TriaMesh(coordinates.astype(float), faces), lump=True), len(coordinates)
    stiffness, mass = sparse.csr_array(solver.stiffness), sparse.csr_array(solver.mass)
    stiffness.resize(count, count)
    mass.resize(count, count)
    return stiffness, mass.diagonal()


def path_lengths(links: sparse.csr_array, positions: np.ndarray) -> sparse.csr_array:
    """Return the distance of each pair that is one or two links apart. Paths along single edges would zigzag."""
    one, other = (links @ links + links).nonzero()
    one, other = one[one != other], other[one != other]
    apart = np.linalg.norm(positions[one] - positions[other], axis=1).astype(float)
    return sparse.csr_array((apart.clip(1e-9), (one, other)), links.shape)


def decompose(operator: Operator, inside: np.ndarray) -> list[Spectrum]:
    """Return the spectrum of each connected part of the elements `inside`, with a Neumann boundary at its edge."""
    places = np.flatnonzero(inside)
    count, part = connected_components(operator.links[places][:, places], directed=False)
    ends = np.bincount(part, minlength=count).cumsum()
    parts = np.split(places[np.argsort(part, kind="stable")], ends[:-1])
    dimensions = np.array([operator.dimensions[own[0]] for own in parts])
    masses = np.array([operator.mass[own].sum() for own in parts])
    wanted = _node_counts(masses, dimensions, np.array(list(map(len, parts))))
    return [
        Spectrum(own, int(axes), *_solved(operator, own, int(nodes)))
        for own, axes, nodes in zip(parts, dimensions, wanted, strict=True)
    ]


def _node_counts(masses: np.ndarray, dimensions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each part's number of nodes, at one spacing for all.

    A count may be up to twice its part's size, and the part then keeps every function.
    """
    spacing = ((masses.clip(1e-300) / (2 * sizes)) ** (1 / dimensions))[sizes.argmax()] / 2
    while True:
        counts = np.ceil(masses / spacing**dimensions).clip(1, 2 * sizes)
        if counts.max() <= MOST_NODES_A_PART and counts.sum() <= MOST_NODES + len(counts):
            return counts
        spacing *= 1.005


def _solved(operator: Operator, own: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Solve one part, or read its solution from the cache."""
    stiffness, mass = operator.stiffness[own][:, own], operator.mass[own]
    lengths = path_lengths(operator.links[own][:, own], operator.positions[own])
    stiffness = stiffness - sparse.diags_array(stiffness.sum(1))  # nothing flows out to the elements left out
    if len(own) < 100:
        return _solve(stiffness, mass, lengths, wanted)
    facts = np.int64(wanted), mass, lengths.indices, lengths.data, stiffness.data
    name = hashlib.sha256(b"".join([_VERSION, *(x.tobytes() for x in facts)])).hexdigest()[:32]
    path = cache_folder() / "spectra" / f"{name}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
        return list(kept.values())
    found = _solve(stiffness, mass, lengths, wanted)
    with suppress(OSError), atomic(path) as partial:  # a cache that cannot be written only costs time
        np.savez(partial, *found)
    return found


def _solve(
    stiffness: sparse.csr_array, mass: np.ndarray, lengths: sparse.csr_array, wanted: int
) -> list[np.ndarray]:
    size = len(mass)
    if 2 * wanted > size:  # too few to thin out
        nodes, corners, shares = np.arange(size), np.arange(size)[:, None], np.ones((size, 1))
    else:
        nodes, corners, shares = _bumps(lengths, wanted)
    bumps = sparse.csr_array((shares.ravel(), (np.arange(size).repeat(corners.shape[1]), corners.ravel())))
    masses = sparse.diags_array(mass if mass.any() else np.ones(size))
    values, vectors = linalg.eigh(
        (bumps.T @ stiffness @ bumps).toarray(), (bumps.T @ masses @ bumps).toarray()
    )
    kept = slice(-(-wanted // 2))
    return [
        nodes,
        corners.astype(np.int32),
        shares.astype(np.float32),
        values[kept].clip(0),
        vectors[:, kept].astype(np.float32),
    ]


def _bumps(lengths: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose nodes by farthest-point sampling, and return them with each element's nearest ones and their shares."""
    size = lengths.shape[0]
    nearest, nodes = np.full(size, np.inf), np.zeros(count, int)
    for at in range(count):
        nodes[at] = nearest.argmax()
        np.minimum(nearest, dijkstra(lengths, indices=nodes[at], limit=nearest.max()), out=nearest)
    reach, found = _REACH * nearest.max(), []
    for some in gen_batches(count, max(1, 2**22 // size)):
        distances = dijkstra(lengths, indices=nodes[some], limit=reach)
        node, element = np.nonzero(np.isfinite(distances))
        found.append((element, node + some.start, distances[node, element]))
    element, node, distance = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((distance, element))
    rank = np.arange(len(order)) - np.searchsorted(element[order], element[order])
    order, rank = order[rank <= _CORNERS], rank[rank <= _CORNERS]
    corners, apart = np.zeros((size, _CORNERS + 1), int), np.full((size, _CORNERS + 1), reach)
    corners[element[order], rank], apart[element[order], rank] = node[order], distance[order]
    # A share fades to nothing at the first node that is left out, so the bumps have no steps.
    shares = (1 - (apart[:, :-1] / (1.001 * apart[:, -1:])) ** 2) ** 3
    shares[apart[:, :-1] >= reach] = 0
    return nodes, corners[:, :-1], shares / shares.sum(1, keepdims=True)
