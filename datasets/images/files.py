"""One image file, opened by nibabel and checked before anything is allocated."""

import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from pyrogrove.datasets.geometry.frames import Frame
from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.memory import available_memory

_MOST_BYTES_PER_BYTE = {".gz": 1032, ".mgz": 1032, ".bz2": math.inf, ".zst": math.inf}
_DAMAGE = (OSError, EOFError, ValueError, OverflowError, zlib.error)
_BAD_HEADER = (ImageFileError, HeaderDataError, WrapStructError)


def is_image(item: object) -> bool:
    """Whether `item` is a nibabel image or a path."""
    return isinstance(item, str | os.PathLike | SpatialImage)


@dataclass(frozen=True)
class ImageFile:
    """`count` volumes on one grid, not yet read. `name` is what errors call it."""

    name: str
    data: Any
    grid: Grid
    count: int

    def volumes(self) -> Iterator[np.ndarray]:
        """Each 3-D volume in turn, with its scale factor applied."""
        with _naming(self.name), _streamed(self.data) as data:
            for index in np.ndindex(data.shape[3:]):
                yield np.asarray(data[(..., *index)]).reshape(self.grid.shape)

    def only_volume(self) -> np.ndarray:
        """The volume of a mask or an atlas."""
        if self.count != 1:
            raise ValueError(f"{self.name} holds {self.count} volumes; give an image of one.")
        (volume,) = self.volumes()
        return volume


def open_image(item: Any, fallback_name: str) -> ImageFile:
    """Read the header of a path or nibabel image, and refuse what could not be read in full."""
    if isinstance(item, SpatialImage):
        name, image = item.get_filename() or fallback_name, item
    else:
        name = str(Path(item).expanduser())
        if not Path(name).is_file():
            raise FileNotFoundError(f"There is no image file {name}.")
        with _naming(name):
            image = nibabel.load(name)  # type: ignore[assignment]
        if not isinstance(image, SpatialImage):
            raise ValueError(f"{name} is not a volume. Give surface data as an array with `coordinates`.")
    data: Any = image.dataobj
    shape = tuple(int(length) for length in data.shape)
    if not shape or min(shape) < 1 or sum(length > 1 for length in shape[3:]) > 1:
        raise ValueError(f"{name} has the shape {shape}; expected three axes of space and one of subjects.")
    if np.dtype(data.dtype).kind not in "biuf":
        raise ValueError(f"{name} holds {data.dtype} values; expected one real number a voxel.")
    affine = image.affine
    if affine is None or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise ValueError(f"{name} has no usable affine, so its voxels have no position. Repair its header.")
    _check_size(name, data, shape)
    grid = Grid((*shape, 1, 1)[:3], np.array(affine, float), _frame(image.header))
    return ImageFile(name, data, grid, math.prod(shape[3:]))


def _frame(header: Any) -> Frame:
    if not isinstance(header, nibabel.Nifti1Header):
        return Frame()
    sform, qform = int(header["sform_code"]), int(header["qform_code"])
    return Frame(sform, qform, oriented=bool(sform or qform))


def _on_disk(data: Any) -> bool:
    return type(data) is ArrayProxy and isinstance(data.file_like, str | os.PathLike)


def _check_size(name: str, data: Any, shape: tuple[int, ...]) -> None:
    if not _on_disk(data):
        return
    path = Path(data.file_like)
    with _naming(name):
        held = path.stat().st_size
    claimed = data.offset + math.prod(shape) * data.dtype.itemsize
    if claimed > held * _MOST_BYTES_PER_BYTE.get(path.suffix.lower(), 1):
        raise ValueError(
            f"{name} is truncated or damaged: its header claims {claimed:,} bytes, more than its "
            f"{held:,} can hold. Copy it again."
        )
    if (needed := 8 * math.prod(shape[:3])) > available_memory():
        raise MemoryError(
            f"One volume of {name}, of shape {shape[:3]}, needs {needed / 1e9:.3g} GB, more than the free "
            "memory. Check its header, or store it at a coarser resolution."
        )


@contextmanager
def _streamed(data: Any) -> Iterator[Any]:
    """Keep a file open across its volumes, since a compressed one would restart for each."""
    if not _on_disk(data):
        yield data
        return
    with ImageOpener(data.file_like) as file:
        layout = (data.shape, data.dtype, data.offset, data.slope, data.inter)
        yield ArrayProxy(file.fobj, layout, mmap=False, order=data.order)
        file.read(1)  # gzip verifies its checksum only on reaching the end


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_BAD_HEADER) as error:
        reason = " ".join(str(error).split())
        raise ValueError(
            f"{name} is truncated, damaged or not an image ({reason}). Copy it again."
        ) from error
