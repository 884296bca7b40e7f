"""The look at the rows, from what an estimator is given."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.images.reading import learn_images, read_images
from pyrogrove.datasets.images.sources import ImageStack
from pyrogrove.datasets.rows.check import Look


def image_names(pictures: Any, labels: pd.Index) -> list[str]:
    """Files by their paths below the folder that they share, and any other images by their labels."""
    names = (
        [pictures.name(row) for row in range(len(pictures))] if isinstance(pictures, ImageStack) else pictures
    )
    if not isinstance(names, list | tuple | np.ndarray | pd.Series) or not all(
        isinstance(name, str | os.PathLike) for name in names
    ):
        return [f"image {label}" for label in labels]
    paths = [Path(name).absolute().parts for name in names]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))
    return [str(Path(*path[shared:])) for path in paths]


def say(look: Look, stacklevel: int) -> None:
    for found in look.findings:
        warnings.warn(found, stacklevel=stacklevel + 1)


def learn_with_blanks(X: Any, **reading: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    voxels, space = learn_images(X, **reading)
    return voxels, space, np.zeros(len(voxels), bool)


def read_with_gaps(X: Any, space: Any) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    if space.means is None:
        return read_images(X, space), {}
    voxels = read_images(X, replace(space, means=np.full_like(space.means, np.nan)))
    gaps = {row: missing for row, image in enumerate(voxels) if (missing := np.isnan(image)).any()}
    for row, missing in gaps.items():
        voxels[row, missing] = space.means[missing]
    return voxels, gaps
