"""Labels on a surface: FreeSurfer's .annot, GIFTI's .label.gii and CIFTI's .dlabel.nii."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyrogrove.datasets.images import sentences
from pyrogrove.datasets.images.agreement import warn
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.images.surface_files import SurfaceFile

_NO_REGION = re.compile(r"\?*|unknown|.*medial[ _.]?wall.*", re.IGNORECASE)


def as_regions(
    files: Sequence[SurfaceFile], given: dict[int, str] | None
) -> tuple[tuple[SurfaceFile, ...], dict[int, str]]:
    """The files with 0 for no region and no label in both hemispheres, and the labels' names.

    Where the hemispheres share labels, the right one's are moved above the left's, and shared names gain their side.
    """
    if len(files[0].values) > 1:
        warn([sentences.first_of_maps(files[0].name, len(files[0].values), "".join(files[0].maps[:1]))])
        files = [replace(file, values=file.values[:1]) for file in files]
    values, tables, rights = [], [], []
    for file in files:
        labels = whole_numbers(np.nan_to_num(file.values[0]))
        if (labels is None and file.values.any()) or file.listed:
            raise ValueError(f"An atlas must hold a whole number for each region, but {file.name} does not.")
        labels = np.zeros(file.values.shape[1], int) if labels is None else labels.astype(int)
        table = given or (file.labels[0] if file.labels else {})
        empty = [-1, *(key for key, name in table.items() if _NO_REGION.fullmatch(name))]
        labels[(labels == 0) & (0 in table)] = 0 if 0 in empty else max(*table, labels.max()) + 1
        table = table | ({} if 0 in empty or 0 not in table else {int(labels.max()): table[0]})
        values.append(np.where(np.isin(labels, empty), 0, labels))
        tables.append(table)
        listed = file.grayordinates
        rights.append(
            np.full(len(labels), file.side == "right") if listed is None else listed.described() == "right"
        )
    labels, right = np.concatenate(values), np.concatenate(rights)
    sides = [set(labels[own].tolist()) - {0} for own in (~right, right)]
    shift = int(labels.max()) if sides[0] & sides[1] else 0
    words = [
        {key: table.get(key, f"region {key}") for key in own}
        for table, own in zip((tables[0], tables[-1]), sides, strict=True)
    ]
    shared = set(words[0].values()) & set(words[1].values())
    names = {
        key + by: f"{side} {name}" if name in shared else name
        for side, by, own in zip(("left", "right"), (0, shift), words, strict=True)
        for key, name in own.items()
    }
    moved = (own + shift * (on_right & (own != 0)) for own, on_right in zip(values, rights, strict=True))
    return tuple(replace(file, values=own[None]) for file, own in zip(files, moved, strict=True)), names
