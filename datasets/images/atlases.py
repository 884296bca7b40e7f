"""Atlases: an image of integer labels, and their names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.agreement import check_handedness
from pyrogrove.datasets.images.files import is_image, open_image
from pyrogrove.datasets.images.headers import NotAVolumeError
from pyrogrove.datasets.images.labels import only_regions, whole_numbers
from pyrogrove.datasets.images.lookup import described_image, names_for
from pyrogrove.datasets.images.surface_files import SurfaceFile, is_pair, is_surface, open_surface
from pyrogrove.utils.findings import Finding, warn

_TABLES = (".txt", ".tsv", ".csv", ".xml", ".lut", ".ctab", ".ctbl")
_SIDES = ("left", "right", "midline")


@dataclass(frozen=True, eq=False)
class Atlas:
    """An atlas that has been read. Its `labels` lie on `grid`, or on a surface in its `files`, and 0 is no region.

    `source` is what messages call it, and `notes` are the warnings about its header.
    """

    labels: np.ndarray
    grid: Grid
    names: dict[int, str]
    source: str = "the atlas"
    files: tuple[SurfaceFile, ...] = ()
    notes: tuple[Finding, ...] = ()

    def name(self, label: int) -> str:
        """Return a label's name, or its number in words if it has none."""
        return self.names.get(label, f"region {label}") if label else "outside the atlas"

    def labels_in(self, space: Any) -> np.ndarray:
        """Return the labels in the shape of a `Space`'s mask. Its masker places them."""
        return space.geometry.atlas_labels(self, space.mask)


def read_atlas(atlas: Any) -> Atlas:
    """Read an atlas's labels and their names.

    Parameters
    ----------
    atlas : path, image, array, tuple, mapping or Atlas
        A path, image or array of labels; a pair of that and its names; FSL's XML file; or an atlas that nilearn
        fetched. On a surface, an image is any that X may hold. Names are `{label: name}`, a list, a data frame or a
        table's path. Without them, a path takes its names from a table beside it (such as `aal.nii.txt` or `aal.tsv`
        for `aal.nii.gz`), or from the table that BIDS or FSL gives it.

    Returns
    -------
    Atlas
        The labels as they are stored. `labels_in(space)` places them on a model's images.
    """
    if isinstance(atlas, Atlas):
        return atlas
    atlas, given = _labels_and_names(atlas)
    if is_surface(atlas):
        return _surface_atlas(atlas, given)
    if is_image(atlas):
        try:
            file = open_image(atlas, "the atlas")
        except NotAVolumeError:
            return _surface_atlas(atlas, given)
        if file.count > 1 or "_probseg." in Path(file.name).name:
            raise ValueError(
                f"{file.name} holds a map for each region, as a probabilistic atlas does. Give one volume of "
                "labels, such as the atlas's maximum-probability version (maxprob or dseg)."
            )
        labels = _labels(file.only_volume(), file.name, file.step)
        grid, source, notes = file.grid, file.name, check_handedness([file])
    else:
        labels = _labels(np.asarray(atlas), "the atlas")
        grid, source, notes = Grid(labels.shape), "the atlas", ()
    labels, names = only_regions(labels, names_for(source, labels, given), zero=labels.ndim == 1)
    return Atlas(labels, grid, names, source, notes=notes)


def _surface_atlas(atlas: Any, given: Any) -> Atlas:
    """Read labels on a surface, so that 0 is no region and no label lies on two sides.

    If the sides share labels, the right one's are moved above the left one's, and shared names gain their side.
    """
    files = open_surface(atlas, "the atlas")
    source, maps = files[0].name, len(files[0].values)
    if maps > 1:
        warn(messages.first_of_maps(source, maps, "".join(files[0].maps[:1])))
    stored = [np.nan_to_num(file.values[0]) for file in files]
    stored = [
        (_labels(x, file.name) if x.any() else x).astype(int) for file, x in zip(files, stored, strict=True)
    ]
    shared = None if given is None else names_for(source, np.concatenate(stored), given)
    values, tables = zip(*(_regions(*own, shared) for own in zip(files, stored, strict=True)), strict=True)
    labels, sides = np.concatenate(values), np.concatenate(list(map(_sides, files)))
    if not labels.any():
        raise ValueError(f"{source} holds no region: all of it is unlabelled, unknown or the medial wall.")
    by_side = [
        {key: table.get(key, f"region {key}") for key in np.unique(labels[sides == at]).tolist() if key}
        for at, table in enumerate((tables[0], tables[-1], tables[0]))
    ]
    all_keys = [key for own in by_side for key in own]
    all_names = [name for own in by_side for name in set(own.values())]
    shift = max(all_keys) if len(set(all_keys)) < len(all_keys) else 0
    names = {
        key + at * shift: f"{_SIDES[at]} {name}" if all_names.count(name) > 1 else name
        for at, own in enumerate(by_side)
        for key, name in own.items()
    }
    labels = labels + shift * sides * (labels != 0)
    parts = np.split(labels, [len(values[0])])
    moved = tuple(replace(file, values=own[None]) for file, own in zip(files, parts, strict=False))
    return Atlas(_labels(labels, source), Grid(labels.shape), names, source, moved)


def _regions(
    file: SurfaceFile, labels: np.ndarray, given: dict[int, str] | None
) -> tuple[np.ndarray, dict[int, str]]:
    """Return one file's regions and their names. A value that the file's own table lacks is no region."""
    own = file.labels[0] if file.labels else {}
    if given or not own.keys() - {0}:
        return only_regions(labels, given or own or names_for(file.name, labels), zero=bool(given))
    stray = ~np.isin(labels, [-1, 0, *own])
    if stray.any():
        warn(messages.stray_labels(file.name, int(stray.sum())))
    return only_regions(np.where(stray, -1, labels), own, zero=True)


def _sides(file: SurfaceFile) -> np.ndarray:
    """Return the number in `_SIDES` of each value's side."""
    if (listed := file.grayordinates) is None:
        return np.full(file.values.shape[1], int(file.side == "right"))
    return np.array([0 if "LEFT" in x else 1 if "RIGHT" in x else 2 for x in listed.names])[listed.structure]


def _labels_and_names(atlas: Any) -> tuple[Any, Any]:
    """Split what the user gave into the labels and the names, which may be None."""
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
