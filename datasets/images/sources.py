"""Every form of X behind one interface: named images on one grid, read a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nibabel import orientations
from scipy import sparse
from sklearn.utils import gen_batches

from pyrogrove.datasets.geometry.grids import Grid, average, reorient
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.agreement import warn
from pyrogrove.datasets.images.coverage import check_cover
from pyrogrove.datasets.images.files import ImageFile, is_image, open_image
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.utils.findings import Finding

BLOCK = 2**22  # values handled at once


class Source(ABC):
    """Images on `grid`. `native` is the first one's grid before any resampling; `notes` are on the headers."""

    grid: Grid
    native: Grid
    notes: tuple[Finding, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, row: int) -> str:
        """What an error calls an image."""

    @abstractmethod
    def blocks(self) -> Iterator[np.ndarray]:
        """Consecutive float32 blocks (images, all voxels in C order), perhaps views of the user's data."""

    def check_cover(self, needed: np.ndarray, what: str) -> None:
        """Refuse an image whose field of view misses most of the `needed` voxels. Only files have one of their own."""
        return None

    def _spans(self) -> Iterator[slice]:
        return gen_batches(len(self), max(1, BLOCK // self.grid.size))


class Arrays(Source):
    """An array (n, *shape), or a list of arrays of one shape."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.grid = self.native = Grid(np.shape(rows[0]))
        if isinstance(rows, list):
            for index, row in enumerate(rows):
                if np.shape(row) != self.grid.shape:
                    raise ValueError(
                        f"Image {index} has the shape {np.shape(row)}, but the first has {self.grid.shape}."
                    )
        if not 1 <= len(self.grid.shape) <= 3 or not self.grid.size:
            raise ValueError(
                f"X has the shape {(len(rows), *self.grid.shape)}; expected (n, *shape), with one to three "
                "spatial axes. For one image, pass X[None]."
            )

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, row: int) -> str:
        return f"image {row}"

    def blocks(self) -> Iterator[np.ndarray]:
        return (as_float32(self.rows[span]).reshape(-1, self.grid.size) for span in self._spans())

    def as_matrix(self) -> np.ndarray | None:
        """The user's own memory as a float32 (n, voxels) matrix, where that needs no copy."""
        rows = self.rows
        if type(rows) not in (np.ndarray, np.memmap) or rows.dtype != np.float32:
            return None
        if rows.ndim == 2 and rows.flags.forc:
            return rows
        return rows.reshape(len(rows), -1) if rows.flags.c_contiguous else None


class Files(Source):
    """Image files or nibabel images, turned (and with `resample`, averaged) onto one grid."""

    def __init__(
        self, files: list[ImageFile], grid: Grid, *, resample: bool, notes: tuple[Finding, ...] = ()
    ) -> None:
        self.files, self.grid, self.native, self.notes = files, grid, files[0].grid, notes
        self._resample, self._doubted = resample, False
        self._turns = [reorient(file.grid, grid) for file in files]
        for file, (_, turned) in zip(files, self._turns, strict=True):
            if not resample and not turned.matches(grid):
                first = f", {files[0].name}" if grid is files[0].grid else ""
                raise ValueError(
                    f"{file.name} lies on another grid ({file.grid}) than the first training image{first} ({grid}). "
                    "If they are registered to one space, fit with `voxel_mm` to resample them."
                )

    def __len__(self) -> int:
        return sum(file.count for file in self.files)

    def name(self, row: int) -> str:
        return f"volume {row} of {self.files[0].name}" if self.files[0].count > 1 else self.files[row].name

    def blocks(self) -> Iterator[np.ndarray]:
        for file, (turn, turned) in zip(self.files, self._turns, strict=True):
            for stored in file.volumes():
                if file.header.labels:
                    self._check_labels(file, stored)
                volume = orientations.apply_orientation(stored, turn)
                if not turned.matches(self.grid):
                    volume = average(volume, turned, self.grid)
                yield as_float32(volume).reshape(1, -1)

    def check_cover(self, needed: np.ndarray, what: str) -> None:
        if self._resample:
            check_cover(self.files, self.grid, needed, what)

    def _check_labels(self, file: ImageFile, volume: np.ndarray) -> None:
        """One label is a lesion. Fractions are measurements, under a header that was copied from labels."""
        values = volume[np.isfinite(volume) & (volume != 0)]
        if not values.size or values.min() == values.max():
            return
        if (labels := whole_numbers(values, file.step)) is None:
            warn([] if self._doubted else [messages.not_labels(file.name)])
            self._doubted = True
        elif len(np.unique(labels[labels != 0])) > 1:
            raise ValueError(
                f"{file.name} holds labels, by its header's intent, and their numbers measure nothing. Give a map of "
                "one label, as 0 and 1; or if the values are measurements, clear the intent."
            )


@dataclass(frozen=True, eq=False)
class ImageStack(Source):
    """Images that were read and resampled once, for folds and splits to share. Selecting rows copies nothing.

    It has learnt nothing from them: `values` holds the voxels `columns`, and all others equal `background`.
    """

    grid: Grid
    native: Grid
    values: np.ndarray
    columns: np.ndarray
    background: np.ndarray
    names: tuple[str, ...]
    rows: np.ndarray
    notes: tuple[Finding, ...] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __getitem__(self, rows: np.ndarray | slice) -> "ImageStack":
        return replace(self, rows=self.rows[rows])

    def name(self, row: int) -> str:
        return self.names[self.rows[row]]

    def blocks(self) -> Iterator[np.ndarray]:
        for span in self._spans():
            block = np.tile(self.background, (len(self.rows[span]), 1))
            block[:, self.columns] = self.values[self.rows[span]]
            yield block


def open_rows(X: Any) -> ImageStack | Arrays | list[ImageFile]:
    """Tell X's form, and read its headers."""
    if isinstance(X, ImageStack):
        return X
    if is_image(X):
        return [open_image(X, "the image")]
    if sparse.issparse(X):
        raise TypeError("Sparse matrices are not supported as images; pass X.toarray().")
    if isinstance(X, Iterator | Sequence):
        rows: Any = list(X)
    else:
        rows = X if isinstance(X, np.ndarray) else np.asarray(X)
        if rows.ndim == 0:
            raise TypeError(
                f"X must be an array, an image, a path or a list of them; got {type(X).__name__}."
            )
        if rows.ndim == 1 and rows.dtype.kind in "OUT":
            rows = rows.tolist()
    if not len(rows):
        raise ValueError("X holds no images.")
    if not isinstance(rows, list) or not any(map(is_image, rows)):
        return Arrays(rows)
    return [_open_one(item, index) for index, item in enumerate(rows)]


def _open_one(item: Any, index: int) -> ImageFile:
    if not is_image(item):
        raise ValueError(f"Image {index} is a {type(item).__name__}, but others are images or paths.")
    file = open_image(item, f"image {index}")
    if file.count > 1:
        raise ValueError(
            f"{file.name} holds {file.count} volumes. Give one 4-D image, or a list of images of one volume."
        )
    return file


def as_float32(values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    values = np.asarray(values)
    try:
        if values.dtype.kind not in "biufO":
            raise ValueError(f"got {values.dtype}")
        with np.errstate(over="ignore"):  # what overflows is then reported as infinite
            return values.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Images must hold real numbers: {error}.") from error
