"""Selected voxels as tables: by connected cluster, or by named region."""

from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage, sparse, spatial

from pyrogrove.datasets.atlases import read_atlas
from pyrogrove.datasets.space import Space

_ONE_SIGN = 0.9  # the share of a region's absolute effect that must point one way
_NEIGHBOURS = 1.8  # free points are linked within this many typical spacings, as a grid's diagonals are


def cluster_table(
    selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space
) -> pd.DataFrame:
    """One row a cluster of touching voxels (corners count), largest first."""
    table = _summarise(_clusters(selected, space)[selected], selected, probability, effect, space)
    table.insert(0, "cluster", np.arange(1, len(table) + 1))
    return table.drop(columns="label")


def atlas_table(
    selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space, atlas: Any
) -> pd.DataFrame:
    """One row an atlas region that holds selected voxels, as in Table 6 of Wu, Wu and Kang (2025)."""
    atlas = read_atlas(atlas)
    labels = atlas.labels_in(space)
    table = _summarise(labels[selected], selected, probability, effect, space)
    sizes = [(labels == label).sum() if label else np.nan for label in table["label"]]
    table.insert(2, "share_of_region", table["voxels"] / np.array(sizes, float))
    table.insert(0, "region", [atlas.name(label) for label in table["label"]])
    return table


def _clusters(selected: np.ndarray, space: Space) -> np.ndarray:
    if space.coordinates is None:
        return ndimage.label(selected, np.ones((3,) * selected.ndim))[0]
    labels, points = np.zeros(selected.shape, int), space.coordinates
    if selected.sum() > 1:
        around = min(2 * points.shape[1], len(points) - 1)  # as many as a grid's nearest neighbours
        spacing = np.median(spatial.KDTree(points).query(points, k=around + 1)[0][:, -1])
        chosen = points[selected[space.mask]]
        pairs = spatial.KDTree(chosen).query_pairs(_NEIGHBOURS * spacing, output_type="ndarray")
        links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(chosen),) * 2)
        labels[selected] = sparse.csgraph.connected_components(links, directed=False)[1]
    return labels


def _positions(selected: np.ndarray, space: Space) -> tuple[list[str], np.ndarray]:
    if space.coordinates is not None:
        points = space.coordinates[selected[space.mask]]
        return [f"peak_{axis}" for axis in range(points.shape[1])], points
    indices = np.argwhere(selected)
    if space.affine is None:
        return [f"peak_{axis}" for axis in "ijk"[: selected.ndim]], indices
    return [f"peak_{axis}" for axis in "xyz"], apply_affine(space.affine, indices)


def _summarise(
    labels: np.ndarray, selected: np.ndarray, probability: np.ndarray, effect: np.ndarray, space: Space
) -> pd.DataFrame:
    """A row for each label of the selected voxels. Its peak is its most probable, then strongest, voxel."""
    axes, positions = _positions(selected, space)
    probability, effect = probability[selected].astype(float), effect[selected].astype(float)
    order = np.lexsort((-np.abs(effect), -probability))
    found, first, group, counts = np.unique(labels[order], True, True, True)
    peak = order[first]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values[order], minlength=len(found)) / counts

    balance = mean(effect) / np.maximum(mean(np.abs(effect)), np.finfo(float).tiny)
    columns = {"label": found, "voxels": counts}
    if space.affine is not None:
        columns["volume_mm3"] = counts * abs(np.linalg.det(space.affine[:3, :3]))
    columns |= dict(zip(axes, positions[peak].T, strict=True))
    columns |= {
        "peak_probability": probability[peak],
        "mean_probability": mean(probability),
        "mean_effect": mean(effect),
        "sign": np.where(
            np.abs(balance) < 2 * _ONE_SIGN - 1, "mixed", np.where(balance > 0, "positive", "negative")
        ),
    }
    return pd.DataFrame(columns).sort_values("voxels", ascending=False, kind="stable", ignore_index=True)
