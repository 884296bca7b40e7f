"""Connected clusters of voxels, and tables of selected voxels by cluster or by atlas region."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.space import Space

_ONE_SIGN = 0.9  # A cluster has a sign if this proportion of its absolute effect points one way.


def cluster_table(
    selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space
) -> pd.DataFrame:
    """A row for each cluster of voxels that touch, if only at a corner, with the largest first."""
    table = _summarise(label_clusters(selected, space)[selected], selected, probability, effect, space)
    table.insert(0, "cluster", np.arange(1, len(table) + 1))
    return table.drop(columns="label")


def atlas_table(
    selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space, atlas: Any
) -> pd.DataFrame:
    """A row for each atlas region that holds selected voxels, as in Table 6 of Wu, Wu and Kang (2025)."""
    atlas = read_atlas(atlas)
    labels = atlas.labels_in(space)
    count = len(space.layers)  # A region has a row for each of a subject's images.
    groups = labels.astype(np.int64) * count + space.unmask(space.voxel_layers)
    table = _summarise(groups[selected], selected, probability, effect, space)
    table["label"] = (table["label"] // count).astype(labels.dtype)
    sizes = [(labels == label).sum() / count if label else np.nan for label in table["label"]]
    table.insert(2, "share_of_region", table["voxels"] / np.array(sizes, float))
    table.insert(0, "region", [atlas.name(label) for label in table["label"]])
    return table


def label_clusters(selected: np.ndarray, space: Space) -> np.ndarray:
    """A map in which the clusters of voxels that touch, if only at a corner, are numbered from 1."""
    labels = np.zeros(selected.shape, np.int32)
    labels[selected] = 1 + components(space.geometry.neighbours(selected, corners=True), int(selected.sum()))
    return labels


def components(pairs: Any, voxels: int) -> np.ndarray:
    """The cluster of each of so many voxels, given the (2, pairs) that are linked."""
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


def _summarise(
    labels: np.ndarray, selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space
) -> pd.DataFrame:
    """A row for each label of the selected voxels. Its peak is its most probable, then strongest, voxel."""
    probability, effect = probability[selected].astype(float), effect[selected].astype(float)
    order = np.lexsort((-np.abs(effect), -probability))
    found, first, group, counts = np.unique_all(labels[order])
    peak = order[first]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values[order], minlength=len(found)) / counts

    balance = mean(effect) / np.maximum(mean(np.abs(effect)), np.finfo(float).tiny)
    columns = {"label": found, "voxels": counts}
    columns |= space.geometry.sizes(selected, np.searchsorted(found, labels), len(found))
    columns |= {name: places[peak] for name, places in space.geometry.peaks(selected).items()}
    sign = np.where(balance > 0, "positive", "negative")
    columns |= {
        "peak_probability": probability[peak],
        "mean_probability": mean(probability),
        "mean_effect": mean(effect),
        "sign": np.where(np.abs(balance) < 2 * _ONE_SIGN - 1, "mixed", sign),
    }
    return pd.DataFrame(columns).sort_values("voxels", ascending=False, kind="stable", ignore_index=True)
