"""Several images a subject, read one after another into one matrix."""

from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.layered import LayeredSpace
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images import messages
from pyrogrove.utils.memory import allocate

_NUMBERS_AT_ONCE = 2**22


def typical_deviation(name: str, voxels: np.ndarray) -> float:
    """The root of the voxels' mean variance over the subjects."""
    step = max(1, _NUMBERS_AT_ONCE // len(voxels))
    variance = sum(
        voxels[:, at : at + step].var(0, dtype=float).sum() for at in range(0, voxels.shape[1], step)
    )
    if not variance > 0:
        raise ValueError(f"The images in {name!r} are all the same inside the mask. Leave that column out.")
    return float(np.sqrt(variance / voxels.shape[1]))


def joined_space(spaces: dict[str, Space], scales: Any) -> LayeredSpace:
    notes = (messages.of_image(name, note) for name, space in spaces.items() for note in space.notes)
    return LayeredSpace.of(spaces, np.array(scales, float), notes=tuple(notes))


def joined_matrix(matrices: list[np.ndarray], space: LayeredSpace, by_voxel: bool = True) -> np.ndarray:
    """Side by side, each in units of its scale. It empties `matrices`, so that their memory is freed on the way."""
    voxels = allocate(len(matrices[0]), int(space.mask.sum()), by_voxel=by_voxel)
    for span, scale in zip(space.spans, space.scales, strict=True):
        np.divide(matrices.pop(0), scale, out=voxels[:, span], casting="same_kind")
    return voxels
