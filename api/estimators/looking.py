"""The look at the rows, from what an estimator is given."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.images.reading import TrainingImages
from pyrogrove.datasets.images.sources import ImageStack
from pyrogrove.datasets.rows.check import Look, look_at_images, look_at_numbers, row_names
from pyrogrove.datasets.tables.encoding import Encoding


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


def look_at_study(
    images: TrainingImages,
    given: Any,
    covariates: tuple[Encoding | None, np.ndarray],
    y: Any,
    labels: pd.Index,
) -> Look:
    """`given` are the images as the user gave them, and `y` is None for classes."""
    (encoding, encoded), names = covariates, image_names(given, labels)
    numbers = look_at_numbers(encoded, encoding.names if encoding else (), y, row_names(labels))
    look = look_at_images(images.voxels, images.space.sparse, images.blank, images.mostly_missing, names)
    return look._replace(findings=(*numbers, *look.findings))
