"""Atlases: an image of integer labels, and their names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay
from pyrogrove.datasets.images.files import is_image, open_image
from pyrogrove.datasets.images.label_names import only_regions
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.images.lookup import described_image, names_for
from pyrogrove.datasets.images.surface_atlases import as_regions
from pyrogrove.datasets.images.surface_files import (
    SurfaceFile,
    holds_vertices,
    is_pair,
    is_surface,
    open_surface,
)
from pyrogrove.datasets.images.surface_placing import values_on
from pyrogrove.utils.findings import Finding

_TABLES = (".txt", ".tsv", ".csv", ".xml", ".lut", ".ctab", ".ctbl")


@dataclass(frozen=True, eq=False)
class Atlas:
    """Labels on a grid; 0 is no region. `source` is what messages call it. On a surface they are in `files`."""

    labels: np.ndarray
    grid: Grid
    names: dict[int, str]
    source: str = "the atlas"
    files: tuple[SurfaceFile, ...] = ()
    notes: tuple[Finding, ...] = ()

    def name(self, label: int) -> str:
        return self.names.get(label, f"region {label}") if label else "outside the atlas"

    def labels_in(self, space: Space) -> np.ndarray:
        """The labels in the shape of `space.mask`."""
        if len(space.layers) > 1:
            return np.stack([self.labels_in(layer) for layer in space.layers.values()])
        if (surface := space.grid.surface) is not None and self.files:
            return values_on(self.files, surface, whole=False)[0]
        if self.files or (surface is not None and self.grid.affine is not None):
            own, other = ("a surface", "a volume") if self.files else ("a volume", "a surface")
            raise ValueError(
                f"{self.source} labels {own}, but the images are not of that kind. Give an atlas of {other}."
            )
        check_overlay(self.source, self.grid, space.grid)
        return space.geometry.labels(self.labels, self.grid, space.mask)


def read_atlas(atlas: Any) -> Atlas:
    """A path, image or array of labels; a pair of that and its names; FSL's XML file; or an atlas fetched by nilearn.

    Names are `{label: name}`, a list, a data frame or a table's path. Without them, those for a path come from a table
    beside it (such as `aal.nii.txt` or `aal.tsv` for `aal.nii.gz`), or from the one that BIDS or FSL gives it. On a
    surface, an image is any that X may hold.
    """
    if isinstance(atlas, Atlas):
        return atlas
    atlas, given = _labels_and_names(atlas)
    if is_surface(atlas) or holds_vertices(atlas):
        placed, names = as_regions(open_surface(atlas, "the atlas"), given)
        labels = _labels(np.hstack([file.values[0] for file in placed]), placed[0].name)
        return Atlas(labels, Grid(labels.shape), names, placed[0].name, placed)
    if is_image(atlas):
        file = open_image(atlas, "the atlas")
        if file.count > 1 or "_probseg." in Path(file.name).name:
            raise ValueError(
                f"{file.name} holds a map for each region, as a probabilistic atlas does. Give one volume of "
                "labels, such as the atlas's maximum-probability version (maxprob or dseg)."
            )
        labels, grid, source = _labels(file.only_volume(), file.name, file.step), file.grid, file.name
        notes = check_handedness([file])
    else:
        labels = _labels(np.asarray(atlas), source := "the atlas")
        grid, notes = Grid(labels.shape), ()
    labels, names = only_regions(labels, names_for(source, labels, given), zero=labels.ndim == 1)
    return Atlas(labels, grid, names, source, notes=notes)


def _labels_and_names(atlas: Any) -> tuple[Any, Any]:
    """The two as the user gave them. The names may be None."""
    if _is_table(atlas) and Path(atlas).suffix == ".xml":
        return described_image(Path(atlas).expanduser()), atlas
    if isinstance(atlas, Mapping) and not is_pair(atlas):  # nilearn's
        names = next((atlas[key] for key in ("lut", "labels") if atlas.get(key) is not None), None)
        if "indices" in atlas and "lut" not in atlas:
            names = dict(zip(atlas["indices"], atlas["labels"], strict=True))
        if "map_left" in atlas:
            return {side: atlas[f"map_{side}"] for side in ("left", "right")}, names
        if "maps" not in atlas:
            raise ValueError(
                f"The atlas has no 'maps' among {list(atlas)[:8]}. Give its one image of labels."
            )
        return atlas["maps"], names
    if not isinstance(atlas, tuple) or (is_pair(atlas) and not _is_table(atlas[1])):
        return atlas, None
    hemispheres = isinstance(atlas[-1], np.ndarray) and atlas[-1].dtype.kind in "iuf"
    if len(atlas) != 2 or (isinstance(atlas[0], tuple) and not is_pair(atlas[0])) or hemispheres:
        raise ValueError(
            "An atlas with names is a pair of its labels and {label: name}. Give two hemispheres' arrays as "
            "{'left': ..., 'right': ...}, and an .annot file by its path."
        )
    return atlas[0], atlas[1]


def _is_table(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and Path(item).suffix.lower() in _TABLES


def _labels(values: np.ndarray, source: str, step: float = 0.0) -> np.ndarray:
    if values.dtype.kind not in "biu":
        values = np.nan_to_num(values if values.dtype.kind == "f" else values.astype(float))
    labels = whole_numbers(values, step)
    if labels is None or not labels.any() or (top := max(int(labels.max()), -int(labels.min()))) >= 2**53:
        raise ValueError(
            f"An atlas must hold a whole number for each region, and 0 elsewhere, but {source} does not. Give labels "
            "and not probabilities, and reslice them by nearest neighbour only."
        )
    return labels.astype(np.int32 if top < 2**31 else np.int64)
