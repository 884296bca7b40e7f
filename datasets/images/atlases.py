"""Atlases: an image of integer labels, and their names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.files import is_image, open_image
from pyrogrove.datasets.text import read_text


@dataclass(frozen=True, eq=False)
class Atlas:
    """Labels on a grid; 0 is no region."""

    labels: np.ndarray
    grid: Grid
    names: dict[int, str]

    def name(self, label: int) -> str:
        return self.names.get(label, f"region {label}") if label else "outside the atlas"

    def labels_in(self, space: Space) -> np.ndarray:
        """The labels in the shape of `space.mask`."""
        return space.geometry.labels(self.labels, self.grid, space.mask)


def read_atlas(atlas: Any) -> Atlas:
    """A path, image or array of labels; a pair of that and `{label: name}`; or an atlas fetched by nilearn.

    Names for a path come from a file beside it (`aal.nii.txt`, `aal.txt`, `aal.tsv` or `aal.csv` for
    `aal.nii.gz`) whose lines start with a label and its name.
    """
    if isinstance(atlas, Atlas):
        return atlas
    names = None
    if isinstance(atlas, Mapping):
        atlas, names = atlas["maps"], dict(zip(atlas["lut"]["index"], atlas["lut"]["name"], strict=True))
    elif isinstance(atlas, tuple):
        atlas, names = atlas
    if is_image(atlas):
        file = open_image(atlas, "the atlas")
        values, grid = file.only_volume(), file.grid
        if names is None and Path(file.name).is_file():
            names = _names_beside(Path(file.name))
    else:
        values = np.asarray(atlas)
        grid = Grid(values.shape)
    values = np.nan_to_num(values.astype(np.float32))
    labels = np.rint(values).astype(np.int32)
    if not labels.any() or np.abs(values - labels).max() > 0.01:
        raise ValueError("An atlas must hold a whole number for each region, and 0 elsewhere.")
    return Atlas(labels, grid, {int(label): str(name) for label, name in (names or {}).items()})


def _names_beside(image: Path) -> dict[int, str]:
    stem = image.name.removesuffix(".gz")
    for name in (f"{stem}.txt", *(Path(stem).stem + ending for ending in (".txt", ".tsv", ".csv"))):
        if (path := image.with_name(name)).is_file():
            return _without_codes(dict(filter(None, map(_label_and_name, read_text(path).splitlines()))))
    return {}


def _label_and_name(line: str) -> tuple[int, str] | None:
    found = re.match(r'\s*(\d+)\s*(?:[\t,;|]\s*(?:"([^"]+)"|([^\t,;|]+))|\s(\S[^\t]*))', line)
    return (int(found[1]), (found[2] or found[3] or found[4]).strip()) if found else None


def _without_codes(names: dict[int, str]) -> dict[int, str]:
    """AAL ends every line with a code, and FreeSurfer with a colour. The 4 of "Area 4" is part of its name."""
    short = {label: re.sub(r"(\s+[-\d.]+)+$", "", name) for label, name in names.items()}
    coded = all(short[label] != name for label, name in names.items())
    return short if coded and len(set(short.values())) == len(short) else names
