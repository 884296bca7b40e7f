"""Connected clusters of voxels, in a map or in each of many draws."""

from typing import Any

import numpy as np
from scipy import sparse

from pyrogrove.datasets.maskers.space import Space


def label_clusters(selected: np.ndarray, space: Space) -> np.ndarray:
    """Return a map in which the clusters of voxels that touch, if only at a corner, are numbered from 1."""
    labels = np.zeros(selected.shape, np.int32)
    labels[selected] = 1 + components(space.geometry.neighbours(selected, corners=True), int(selected.sum()))
    return labels


def components(pairs: Any, voxels: int) -> np.ndarray:
    """Return the cluster of each of so many voxels, given the (2, pairs) that are linked."""
    graph = sparse.coo_array((np.ones(len(pairs[0]), bool), tuple(pairs)), shape=(voxels, voxels))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def clusters_by_draw(maps: np.ndarray, above: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the voxels that are `above` a threshold, in each of some `maps` (draws, voxels).

    All the draws make one graph, with no edge between draws, whose nodes are the elements of `maps[above]`. The
    results are its (2, edges), and the highest value in each node's cluster.
    """
    number = (above.cumsum() - 1).reshape(above.shape)
    draw, pair = np.nonzero(above[:, pairs[0]] & above[:, pairs[1]])
    edges, values = number[draw, pairs[:, pair]], maps[above]
    cluster, highest = components(edges, len(values)), np.zeros_like(values)
    np.maximum.at(highest, cluster, values)
    return edges, highest[cluster]
