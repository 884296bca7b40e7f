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


@dataclass(frozen=True, eq=False)
class Atlas:
    """Labels on a grid; 0 is no region. `source` is what messages call it."""

    labels: np.ndarray
    grid: Grid
    names: dict[int, str]
    source: str = "the atlas"

    def name(self, label: int) -> str:
        return self.names.get(label, f"region {label}") if label else "outside the atlas"

    def labels_in(self, space: Space) -> np.ndarray:
        """The labels in the shape of `space.mask`."""
        check_overlay(self.source, self.grid, space.grid)
        return space.geometry.labels(self.labels, self.grid, space.mask)


def read_atlas(atlas: Any) -> Atlas:
    """A path, image or array of labels; a pair of that and `{label: name}`; or an atlas fetched by nilearn.

    Names for a path come from a table beside it (`aal.nii.txt`, `aal.txt`, `aal.tsv` or `aal.csv` for
    `aal.nii.gz`), or from the `dseg.tsv` that BIDS gives it.
    """
    if isinstance(atlas, Atlas):
        return atlas
    names = None
    if isinstance(atlas, Mapping):
        if "lut" in atlas:  # probabilistic atlases have none
            names = dict(zip(atlas["lut"]["index"], atlas["lut"]["name"], strict=True))
        atlas = atlas["maps"]
    elif isinstance(atlas, tuple):
        atlas, names = atlas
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
