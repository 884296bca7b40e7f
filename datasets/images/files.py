"""One image file, opened by nibabel and checked before anything is allocated.

A sound file of another kind is named as such, and never called damaged.
"""

import gzip
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import FileBasedImage
from nibabel.imageclasses import all_image_classes
from nibabel.openers import ImageOpener

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images.headers import Header, Refusal, on_a_surface, read_header
from pyrogrove.utils.memory import available_memory

_MOST_BYTES_PER_BYTE = {".gz": 1032, ".mgz": 1032, ".bz2": math.inf, ".zst": math.inf}
_CHUNK = 2**16

#: How FreeSurfer's files begin: those of thickness and the like, and meshes of triangles or quadrangles.
MORPHOMETRY, MESHES = b"\xff\xff\xff", (b"\xff\xff\xfe", b"\xff\xff\xfd")
A_MESH = "is a mesh, and holds no values on its vertices. Give it as `mesh`."
_GZIP = b"\x1f\x8b\x08"
_POINTERS = (b"version https://git-lfs", b"/annex/objects/")
#: Gzipped images that nibabel does not know by their names. MRIcron saves drawn lesions as .voi.
_ALIASES: dict[str, Any] = {".voi": nibabel.Nifti1Image, ".mgh.gz": nibabel.MGHImage} | {
    f".{kind}.nii.gz": nibabel.Cifti2Image for kind in ("dscalar", "dlabel", "dtseries")
}
_ENDINGS = {ending for kind in all_image_classes for ending in kind.valid_exts}


def is_image(item: object) -> bool:
    """Return whether `item` is a nibabel image or a path."""
    return isinstance(item, str | os.PathLike | FileBasedImage)


@dataclass(frozen=True)
class ImageFile:
    """A nibabel `image` of `count` volumes on one grid, which are not yet read. `name` is what errors call it."""

    name: str
    image: Any
    grid: Grid
    count: int
    header: Header

    def volumes(self) -> Iterator[np.ndarray]:
        """Yield each 3-D volume in turn, with its scale factor applied."""
        series = self.header.series
        with naming(self.name), _verified(self.image) as data:
            for index in np.ndindex(*(data.shape[axis] for axis in series)):
                at = dict(zip(series, index, strict=True))
                volume = data[tuple(at.get(axis, slice(None)) for axis in range(len(data.shape)))]
                if np.ma.is_masked(volume):
                    volume = np.ma.filled(volume.astype(float), np.nan)
                yield np.asarray(volume).reshape(self.grid.shape)

    def only_volume(self) -> np.ndarray:
        """Return the one volume of a mask or an atlas."""
        if self.count != 1:
            raise ValueError(f"{self.name} holds {self.count} volumes; give an image of one.")
        (volume,) = self.volumes()
        return volume

    @property
    def step(self) -> float:
        """The distance between the values that the file's scaled integers can hold, or 0 if it stores none."""
        data = self.image.dataobj
        scaled = isinstance(data, ArrayProxy) and data.dtype.kind in "iu" and data.slope != 1
        return abs(float(data.slope)) if scaled else 0.0


def open_image(item: Any, fallback_name: str) -> ImageFile:
    """Read the header of a path or nibabel image, and refuse what could not be read in full."""
    if isinstance(item, FileBasedImage):
        name = item.get_filename() or fallback_name
    elif not Path(name := str(Path(item).expanduser())).is_file():
        raise FileNotFoundError(f"There is no image file {name}.")
    with naming(name), np.errstate(all="ignore"):
        image: Any = item if isinstance(item, FileBasedImage) else load_image(Path(name))
        header, data = read_header(image), image.dataobj
        dtype = np.dtype(data.dtype if hasattr(data, "dtype") else image.get_data_dtype())
        if dtype.kind not in "biuf":
            raise Refusal(f"holds {dtype} values; expected one real number a voxel.")
        shape = tuple(map(int, data.shape))
        check_length(image, math.prod(shape) * dtype.itemsize)
    space = (*(length for axis, length in enumerate(shape) if axis not in header.series), 1, 1)[:3]
    if nibabel.is_proxy(data) and (needed := 8 * math.prod(space)) > available_memory():
        raise MemoryError(
            f"One volume of {name}, of shape {space}, needs {needed / 1e9:.3g} GB, more than the free "
            "memory. Check its header, or store it at a coarser resolution."
        )
    grid, count = Grid(space, header.affine, header.frame), math.prod(shape) // math.prod(space)
    return ImageFile(name, image, grid, count, header)


def open_images(X: Any) -> list[ImageFile]:
    """Read the headers of one image, which may hold a series, or of a list of images of one volume each."""
    if is_image(X):
        return [open_image(X, "the image")]
    files = []
    for index, item in enumerate(X):
        if not is_image(item):
            raise ValueError(f"Image {index} is a {type(item).__name__}, but others are images or paths.")
        file = open_image(item, f"image {index}")
        if file.count > 1:
            raise ValueError(
                f"{file.name} holds {file.count} volumes. Give one 4-D image, or a list of images of one volume."
            )
        files.append(file)
    return files


def _path(data: Any) -> Path | None:
    """Return the file that holds the voxels one after another, if there is one."""
    source = getattr(data, "file_like", None)
    return Path(source) if isinstance(source, str | os.PathLike) else None


def check_length(image: Any, size: int) -> None:
    """Refuse a file that cannot hold the `size` bytes that its header claims."""
    if (path := _path(image.dataobj)) is None:
        return
    offset, held = getattr(image.dataobj, "offset", 0), path.stat().st_size
    if offset + size > held * _MOST_BYTES_PER_BYTE.get(path.suffix.lower(), 1):
        raise Refusal(
            f"is truncated or damaged: its header claims {offset + size:,} bytes, more than its "
            f"{held:,} can hold. Copy it again."
        )
    if ".nii" in path.suffixes[-2:] and offset < getattr(image.header, "single_vox_offset", 0):
        raise Refusal("is damaged: by its vox_offset, the voxels start inside the header. Repair its header.")


@contextmanager
def _verified(image: Any) -> Iterator[Any]:
    """Yield an image's data, and verify the checksum of each of its compressed files.

    The file of voxels stays open across its volumes where that is possible, so that it is unpacked only once.
    """
    data = image.dataobj
    streamed = _path(data) if type(data) is ArrayProxy else None
    paths = {Path(holder.filename) for holder in image.file_map.values() if holder.filename}
    for path in paths - {streamed}:
        if nibabel.is_proxy(data) and path.suffix.lower() in _MOST_BYTES_PER_BYTE and path.is_file():
            with ImageOpener(str(path)) as file:
                _read_to_end(file)
    if streamed is None:
        yield data
        return
    with ImageOpener(data.file_like) as file:
        layout = (data.shape, data.dtype, data.offset, data.slope, data.inter)
        yield ArrayProxy(file.fobj, layout, mmap=False, order=data.order)
        _read_to_end(file)


def _read_to_end(file: ImageOpener) -> None:
    """Read on to the end of a compressed file, because its checksum is verified only there."""
    while file.read(_CHUNK):
        pass


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name into any failure to read it."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.error(f"{name} {refusal}") from None
    except UserWarning:  # one that the caller has turned into an error
        raise
    except PermissionError as error:
        raise PermissionError(f"{name} cannot be read ({error.strerror}). Check its permissions.") from error
    except FileNotFoundError as error:  # as of a header without its voxels
        raise ValueError(f"{name} needs {error.filename}, which is not there. Copy it too.") from error
    except MemoryError as error:
        raise MemoryError(f"{name} needs more than the free memory to read. Check its header.") from error
    except Exception as error:  # each of nibabel's parsers fails in ways of its own
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise ValueError(
            f"{name} is truncated, damaged or not an image ({reason}). Copy it again."
        ) from error


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP


def contents(path: Path, count: int = -1) -> bytes:
    """Return all of a file, or its first `count` bytes, unpacked if it is gzipped."""
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        return file.read(count)


def ending(path: Path) -> str:
    """Return the suffix that names a file's format, before any suffix that names a compression."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in (".gz", ".bz2", ".zst") else name.suffix


def load_image(path: Path) -> Any:
    """Open a file with nibabel, without reading its voxels. A sound file of another kind is refused by name."""
    start, gzipped, name = contents(path, 32), is_gzipped(path), path.name.lower()
    if not start:
        raise Refusal("is truncated or damaged: it is empty. Copy it again.")
    if start.startswith(_POINTERS):
        raise Refusal("is only a pointer to the image. Fetch that with `git lfs pull` or `datalad get`.")
    if kind := next((kind for alias, kind in _ALIASES.items() if name.endswith(alias)), None):
        contents(path)  # which verifies the checksum
        held = io.BytesIO(path.read_bytes())  # still packed, and with no file left open
        return kind.from_stream(gzip.GzipFile(fileobj=held) if gzipped else held)
    if ending(path) not in _ENDINGS:
        if start.startswith(MORPHOMETRY):
            raise on_a_surface()
        if start.startswith(MESHES):
            raise Refusal(A_MESH)
        raise Refusal(
            "is not an image in a format that can be read, by its name. Convert a volume to NIfTI (.nii.gz), and "
            "values on a surface to GIFTI (.gii)."
        )
    if gzipped and name.endswith((".nii", ".mgh", ".gii")):
        raise Refusal("is compressed with gzip, which its name does not say. Add .gz to the name.")
    if not gzipped and name.endswith(".gz") and nibabel.Nifti1Header.may_contain_header(contents(path, 348)):
        raise Refusal("is not compressed, though its name says so. Remove .gz from the name.")
    try:
        return nibabel.load(path)
    except ValueError as error:
        if "Only CIFTI-2" in str(error):
            raise Refusal("is a CIFTI-1 file. Convert it with `wb_command -file-convert`.") from error
        raise
