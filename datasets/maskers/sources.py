"""Every form of X behind one interface: named images on one grid, which are read a block at a time."""

import copy
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images.files import is_image
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.memory import allocate, scratch_errors, scratch_folder

BLOCK = 2**22  # the number of values that are handled at once


def in_blocks(rows: int, width: int) -> Iterator[slice]:
    """Split so many rows, of `width` values each, into blocks that are small enough to copy."""
    return gen_batches(rows, max(1, BLOCK // width))


class Source(ABC):
    """Images on `grid`, which errors call by their `names`.

    `native` is the first image's grid before any resampling, and `notes` are about the headers.
    """

    grid: Grid
    native: Grid
    names: list[str]
    notes: tuple[Finding, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def blocks(self) -> Iterator[np.ndarray]:
        """Yield consecutive float32 blocks (images, all voxels in C order), which may be views of the user's data."""

    def check_cover(self, needed: np.ndarray, what: str) -> None:
        """Refuse an image whose field of view misses most of the `needed` voxels. Only files have one of their own."""
        return None

    def as_matrix(self) -> np.ndarray | None:
        """Return the user's own memory as a float32 matrix (images, voxels), if that needs no copy."""
        return None

    def scan(self, visit: Callable[[np.ndarray], None]) -> Iterator[np.ndarray]:
        """Pass every block to `visit`, and return the blocks again.

        Files give one image a block. Its non-zero values wait in a scratch file, so that it is decoded only once.
        """
        if isinstance(self, Arrays | ImageStack):  # these cost little to read twice
            for block in self.blocks():
                visit(block)
            return self.blocks()

        def spooled() -> Iterator[Any]:
            folder = scratch_folder()
            with scratch_errors(folder), tempfile.TemporaryFile(dir=folder) as spool:
                for block in self.blocks():
                    visit(block)
                    nonzero = block[0] != 0
                    spool.write(np.packbits(nonzero).tobytes())
                    spool.write(block[0, nonzero].tobytes())
                spool.flush()
                yield None
                spool.seek(0)
                for _ in range(len(self)):
                    image = np.zeros(self.grid.size, np.float32)
                    bits = np.frombuffer(spool.read(-(-image.size // 8)), np.uint8)
                    nonzero = np.unpackbits(bits, count=image.size).view(bool)
                    image[nonzero] = np.frombuffer(spool.read(4 * int(np.count_nonzero(nonzero))), np.float32)
                    yield image[None]

        blocks = spooled()
        next(blocks)  # this runs the first pass, and the scratch file lives as long as the generator
        return blocks

    def gather(
        self, mask: np.ndarray, blocks: Iterable[np.ndarray] | None = None, by_voxel: bool = True
    ) -> np.ndarray:
        """Return the mask's voxels of every image. A source with just that many voxels holds them already."""
        columns = np.flatnonzero(mask)
        if len(columns) == self.grid.size:
            if (own := self.as_matrix()) is not None:
                return own
            columns = np.arange(len(columns))
        matrix = allocate(len(self), len(columns), by_voxel=by_voxel)
        # Several rows are written at a time, because one row of a matrix stored by voxel touches all of its memory.
        waiting, written, read = [], 0, 0
        for block in blocks or self.blocks():
            waiting.append(block.take(columns, axis=1))
            read += len(block)
            if (read - written) * len(columns) >= BLOCK or read == len(matrix):
                matrix[written:read] = np.concatenate(waiting)
                waiting, written = [], read
        return matrix


class Arrays(Source):
    """An array (n, *shape), or a list of arrays of one shape."""

    def __init__(self, rows: Any, voxel_mm: float | None = None) -> None:
        if not isinstance(rows, list | np.ndarray) or getattr(rows, "ndim", 1) == 0:
            raise TypeError(
                f"X must be an array, an image, a path or a list of them; got {type(rows).__name__}."
            )
        if not len(rows):
            raise ValueError("X holds no images.")
        if voxel_mm is not None:
            raise ValueError(
                "`voxel_mm` needs images with an affine; plain arrays have no size in millimetres."
            )
        self.rows = rows
        self.names = [f"image {row}" for row in range(len(rows))]
        self.grid = self.native = Grid(np.shape(rows[0]))
        for index, row in enumerate(rows if isinstance(rows, list) else ()):
            if np.shape(row) != self.grid.shape:
                raise ValueError(
                    f"Image {index} has the shape {np.shape(row)}, but the first has {self.grid.shape}."
                )
        if not 1 <= len(self.grid.shape) <= 3 or not self.grid.size:
            raise ValueError(
                f"X has the shape {(len(rows), *self.grid.shape)}; expected (n, *shape), with one to three "
                "spatial axes. For one image, pass X[None]."
            )

    def blocks(self) -> Iterator[np.ndarray]:
        for span in in_blocks(len(self), self.grid.size):
            yield as_float32(self.rows[span]).reshape(-1, self.grid.size)

    def as_matrix(self) -> np.ndarray | None:
        rows: Any = self.rows
        if type(rows) not in (np.ndarray, np.memmap) or rows.dtype != np.float32:
            return None
        if rows.ndim == 2 and rows.flags.forc:
            return rows
        return rows.reshape(len(rows), -1) if rows.flags.c_contiguous else None


class ImageStack(Source):
    """Images that their `masker` has read and resampled once, for folds to share. Selecting rows copies nothing.

    Nothing has been learnt from them: `values` holds the voxels to `keep`, and all other voxels equal `background`.
    """

    def __init__(
        self, masker: Any, source: Source, keep: np.ndarray, blocks: Any = None, background: Any = np.nan
    ) -> None:
        self.masker, self.grid, self.native, self.notes = masker, source.grid, source.native, source.notes
        self.columns, self.values = np.flatnonzero(keep), source.gather(keep, blocks, by_voxel=False)
        self.background = np.full(self.grid.size, background, np.float32)
        self.names, self.rows = source.names, np.arange(len(source))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __getitem__(self, rows: np.ndarray | slice) -> "ImageStack":
        some = copy.copy(self)
        some.rows = self.rows[rows]
        some.names = np.array(self.names, object)[rows].tolist()
        return some

    def blocks(self) -> Iterator[np.ndarray]:
        stored = np.zeros(self.grid.size, bool)
        stored[self.columns] = True

        def whole(span: slice) -> np.ndarray:
            block = np.tile(self.background, (len(self.rows[span]), 1))
            for image, row in zip(block, self.rows[span], strict=True):
                image[stored] = self.values[row]
            return block

        return in_threads(whole, in_blocks(len(self), self.grid.size))


def as_items(X: Any) -> Any:
    """Return any collection of images as a list or an array of numbers, and a single object as it is."""
    if isinstance(X, ImageStack) or is_image(X):
        return X
    if sparse.issparse(X):
        raise TypeError("Sparse matrices are not supported as images; pass X.toarray().")
    if isinstance(X, Iterator | Sequence):
        return list(X)
    rows = X if isinstance(X, np.ndarray) else np.asarray(X)
    if rows.ndim == 0:
        return X
    return rows.tolist() if rows.ndim == 1 and rows.dtype.kind in "OUT" else rows


def holds_files(X: Any) -> bool:
    """Return whether X, in the form that `as_items` gives it, holds or was read from paths or nibabel images."""
    return any(map(is_image, X)) if isinstance(X, list) else is_image(X) or isinstance(X, ImageStack)


def as_float32(values: Any) -> np.ndarray:
    """Return real numbers in single precision, with NaN where a masked array hides a value."""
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
