"""X on a surface: an image for each subject, or one that holds them all."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from nilearn.surface import SurfaceImage

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.surface import Surface
from pyrogrove.datasets.images.files import is_image
from pyrogrove.datasets.images.meshes import TEMPLATE, read_mesh
from pyrogrove.datasets.images.sources import Arrays, ImageStack, Source, as_float32, open_rows
from pyrogrove.datasets.images.surface_files import SurfaceFile, by_side, is_pair, is_surface, open_surface
from pyrogrove.datasets.images.surface_placing import check_all_used, surface_under, values_on


class SurfaceFiles(Source):
    """`items` are read one at a time. Of a `series` there is only the `first`, whose maps are the rows."""

    def __init__(
        self, items: list[Any], first: list[SurfaceFile], surface: Surface, *, series: bool, training: bool
    ) -> None:
        self._series, self._training = series, training
        self.items, self.first, self.surface = items, first, surface
        self.grid = self.native = grid_of(surface)

    def __len__(self) -> int:
        return len(self.first[0].values) if self._series else len(self.items)

    def name(self, row: int) -> str:
        if len(self) > len(self.items):
            return f"map {row} of {self.first[0].name}"
        item = next(iter(by_side(self.items[row]).values()))
        return os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {row}"

    def blocks(self) -> Iterator[np.ndarray]:
        for row, item in enumerate(self.items):
            files = open_surface(item, f"image {row}") if row else self.first
            _check_measurements(files, alone=self._series)
            if self._training:
                check_all_used(files, self.surface)
            yield from as_float32(values_on(files, self.surface, whole=True))[:, None]


def grid_of(surface: Surface) -> Grid:
    return Grid(surface.vertices.shape, surface=surface)


def as_items(X: Any) -> Any:
    """A list in place of an iterator or an array of objects, so that its first item can be looked at."""
    listed = isinstance(X, Iterator | pd.Series) or (
        isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OUT"
    )
    return list(X) if listed else X


def needs_mesh(X: Any) -> bool:
    """Whether X, as `as_items` gives it, shows by its form or its names that it lies on a surface."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and is_surface(X[0])
    return is_surface(X)


def surface_source(
    X: Any, mesh: Any = None, surface: Surface | None = None, *, training: bool = True
) -> Source:
    """X on a known `surface`; or else on the `mesh`, or that of its first image."""
    if isinstance(X, ImageStack):
        return X
    series = not isinstance(X, Sequence) or is_image(X) or (is_pair(X) and _is_series(X))
    items = [X] if series else list(X)
    if not items or not (is_image(items[0]) or is_surface(items[0])):
        return _on_surface(open_rows(X), surface or Surface(read_mesh(mesh)), known=surface is not None)
    first = open_surface(items[0], "image 0")
    if surface is None:
        if mesh is None and not isinstance(items[0], SurfaceImage):
            raise ValueError(
                f"{first[0].name} holds values on a surface, but not the surface itself. Give `mesh`: {TEMPLATE!r}, "
                "or the left and the right mesh file of its template."
            )
        surface = surface_under(first, read_mesh(items[0].mesh if mesh is None else mesh))
    return SurfaceFiles(items, first, surface, series=series, training=training)


def _is_series(pair: Sequence[Any]) -> bool:
    """Whether two files are the hemispheres of the same subjects, and not two subjects."""
    files = [open_surface(item, f"image {at}")[0] for at, item in enumerate(pair)]
    if any(file.grayordinates is not None for file in files):
        return False
    return {file.side for file in files} == {"left", "right"} or len(files[0].values) > 1


def _on_surface(rows: Any, surface: Surface, known: bool) -> Source:
    if not isinstance(rows, Arrays):
        raise ValueError("X mixes arrays with images or paths. Give one kind.")
    if rows.grid.shape == surface.vertices.shape:
        rows.grid = rows.native = grid_of(surface)
    elif not known:  # a fitted model words this itself, since it may also take its mask's vertices alone
        raise ValueError(
            f"X has the shape {(len(rows), *rows.grid.shape)}, but the mesh has {surface.mesh}. Give an array "
            f"(subjects, {len(surface.vertices)}), with the left hemisphere first."
        )
    return rows


def _check_measurements(files: list[SurfaceFile], alone: bool) -> None:
    for file in files:
        if len(file.values) > 1 and not alone:
            named = f" ({', '.join(map(repr, file.maps[:5]))})" * any(file.maps)
            raise ValueError(
                f"{file.name} holds {len(file.values)} maps{named}, and a subject has one. Choose it by its name or "
                "number after the file's, as in FILE#1."
            )
        if file.format in ("label", "annot") or (
            file.labels and len(np.unique(file.values[file.values > 0])) > 1
        ):
            raise ValueError(
                f"{file.name} holds labels, and their numbers measure nothing. Give it as an atlas or a mask."
            )
