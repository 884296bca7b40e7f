"""Labels on a surface: FreeSurfer's .annot, GIFTI's .label.gii and CIFTI's .dlabel.nii."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.agreement import warn
from pyrogrove.datasets.images.label_names import only_regions
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.images.lookup import names_for
from pyrogrove.datasets.images.surface_files import SurfaceFile

_SIDES = ("left", "right", "midline")


def as_regions(files: Sequence[SurfaceFile], given: Any) -> tuple[tuple[SurfaceFile, ...], dict[int, str]]:
    """The files with 0 for no region and no label on two sides, and the labels' names.

    Where the sides share labels, the right one's are moved above the left's, and shared names gain their side.
    """
    if len(files[0].values) > 1:
        warn([messages.first_of_maps(files[0].name, len(files[0].values), "".join(files[0].maps[:1]))])
    stored = list(map(_labels, files))
    shared = None if given is None else names_for(files[0].name, np.concatenate(stored), given)
    values, tables = zip(*(_regions(*own, shared) for own in zip(files, stored, strict=True)), strict=True)
    labels, sides = np.concatenate(values), np.concatenate(list(map(_sides, files)))
    if not labels.any():
        raise ValueError(
            f"{files[0].name} holds no region: all of it is unlabelled, unknown or the medial wall."
        )
    words = [
        {key: table.get(key, f"region {key}") for key in np.unique(labels[sides == at]).tolist() if key}
        for at, table in enumerate((tables[0], tables[-1], tables[0]))
    ]
    keys, said = [key for own in words for key in own], [name for own in words for name in set(own.values())]
    shift = max(keys) if len(set(keys)) < len(keys) else 0
    names = {
        key + at * shift: f"{_SIDES[at]} {name}" if said.count(name) > 1 else name
        for at, own in enumerate(words)
        for key, name in own.items()
    }
    moved = np.split(labels + shift * sides * (labels != 0), [len(values[0])])
    return tuple(replace(file, values=own[None]) for file, own in zip(files, moved, strict=False)), names


def _labels(file: SurfaceFile) -> np.ndarray:
    values = np.nan_to_num(file.values[0])
    if (whole := whole_numbers(values) if values.any() else values) is None:
        raise ValueError(
            f"An atlas must hold a whole number for each region, but {file.name} does not. Resample labels by "
            "nearest neighbour only."
        )
    return whole.astype(int)


def _regions(
    file: SurfaceFile, labels: np.ndarray, given: dict[int, str] | None
) -> tuple[np.ndarray, dict[int, str]]:
    """One file's regions and their names. A value that its own table lacks is no region."""
    own = file.labels[0] if file.labels else {}
    if given or not own.keys() - {0}:
        return only_regions(labels, given or own or names_for(file.name, labels), zero=bool(given))
    stray = ~np.isin(labels, [-1, 0, *own])
    warn([messages.stray_labels(file.name, int(stray.sum()))] if stray.any() else [])
    return only_regions(np.where(stray, -1, labels), own, zero=True)


def _sides(file: SurfaceFile) -> np.ndarray:
    """Each value's place among `_SIDES`."""
    if (listed := file.grayordinates) is None:
        return np.full(file.values.shape[1], int(file.side == "right"))
    return np.array([0 if "LEFT" in x else 1 if "RIGHT" in x else 2 for x in listed.names])[listed.structure]
