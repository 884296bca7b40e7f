"""Atlases: an image of integer labels, and their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images import sentences
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay, warn
from pyrogrove.datasets.images.files import is_image, open_image
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.images.lookup import find_table, read_names, standard_names
from pyrogrove.datasets.images.surface_atlases import as_regions
from pyrogrove.datasets.images.surface_files import (
    SurfaceFile,
    is_freesurfer_map,
    is_pair,
    is_surface,
    open_surface,
)
from pyrogrove.datasets.images.surface_placing import values_on


@dataclass(frozen=True, eq=False)
class Atlas:
    """Labels on a grid; 0 is no region. `source` is what messages call it. On a surface they are in `files`."""

    labels: np.ndarray
    grid: Grid
    names: dict[int, str]
    source: str = "the atlas"
    files: tuple[SurfaceFile, ...] = ()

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
    """A path, image or array of labels; a pair of that and `{label: name}`; or an atlas fetched by nilearn.

    Names for a path come from a table beside it (`aal.nii.txt`, `aal.txt`, `aal.tsv` or `aal.csv` for
    `aal.nii.gz`), or from the `dseg.tsv` that BIDS gives it. On a surface, an image is any that X may hold.
    """
    if isinstance(atlas, Atlas):
        return atlas
    names = None
    if isinstance(atlas, Mapping) and "map_left" in atlas:  # nilearn's Destrieux atlas
        atlas = {side: atlas[f"map_{side}"] for side in ("left", "right")}, dict(enumerate(atlas["labels"]))
    if isinstance(atlas, Mapping) and not is_pair(atlas):
        if "lut" in atlas:  # probabilistic atlases have none
            names = dict(zip(atlas["lut"]["index"], atlas["lut"]["name"], strict=True))
        atlas = atlas["maps"]
    elif isinstance(atlas, tuple) and not is_pair(atlas):
        atlas, names = atlas
        if not (names is None or hasattr(names, "items")):
            raise ValueError(
                "An atlas with names is a pair of its labels and {label: name}. Give two hemispheres' arrays as "
                "{'left': ..., 'right': ...}."
            )
    if is_surface(atlas) or is_freesurfer_map(atlas):
        return _on_surface(open_surface(atlas, "the atlas"), names)
    if is_image(atlas):
        file = open_image(atlas, "the atlas")
        if file.count > 1 or "_probseg." in Path(file.name).name:
            raise ValueError(
                f"{file.name} holds a map for each region, as a probabilistic atlas does. Give one volume of "
                "labels, such as the atlas's maximum-probability version (maxprob or dseg)."
            )
        labels, grid, source = _labels(file.only_volume(), file.name, file.step), file.grid, file.name
        check_handedness([file])
        if names is None and Path(source).is_file():
            names = _names_for(Path(source), labels)
    else:
        labels = _labels(np.asarray(atlas), source := "the atlas")
        grid = Grid(labels.shape)
    return Atlas(labels, grid, {int(label): str(name) for label, name in (names or {}).items()}, source)


def _on_surface(files: list[SurfaceFile], names: Any) -> Atlas:
    placed, names = as_regions(files, names and {int(label): str(name) for label, name in names.items()})
    labels = _labels(np.hstack([file.values[0] for file in placed]), files[0].name)
    return Atlas(labels, Grid(labels.shape), names, files[0].name, placed)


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


def _names_for(image: Path, labels: np.ndarray) -> dict[int, str]:
    present = np.unique(labels[labels != 0]).tolist()
    if (table := find_table(image)) is None:
        return standard_names(image, present)
    names = read_names(table)
    if unnamed := [label for label in present if label not in names]:
        warn([sentences.unnamed_labels(str(table), len(unnamed), unnamed[0])])
    return names
