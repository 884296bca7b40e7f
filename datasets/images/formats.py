"""What kind of file a path holds, so that a sound file is read or named, and never called damaged."""

import gzip
import io
from pathlib import Path
from typing import Any

import nibabel
from nibabel.imageclasses import all_image_classes

from pyrogrove.datasets.images.headers import Refusal, on_a_surface

#: How FreeSurfer's files begin: those of thickness and the like, and meshes of triangles or quadrangles.
MORPHOMETRY, MESHES = b"\xff\xff\xff", (b"\xff\xff\xfe", b"\xff\xff\xfd")
_GZIP = b"\x1f\x8b\x08"
_POINTERS = (b"version https://git-lfs", b"/annex/objects/")
#: Gzipped images that nibabel does not know by their names. MRIcron saves drawn lesions as .voi.
_ALIASES: dict[str, Any] = {".voi": nibabel.Nifti1Image, ".mgh.gz": nibabel.MGHImage} | {
    f".{kind}.nii.gz": nibabel.Cifti2Image for kind in ("dscalar", "dlabel", "dtseries")
}
_ENDINGS = {ending for kind in all_image_classes for ending in kind.valid_exts}


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP


def contents(path: Path, count: int = -1) -> bytes:
    """All of a file, or its first `count` bytes, unpacked if it is gzipped."""
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        return file.read(count)


def ending(path: Path) -> str:
    """The suffix that names its format, before any that names a compression."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in (".gz", ".bz2", ".zst") else name.suffix


def a_mesh() -> Refusal:
    return Refusal("is a mesh, and holds no values on its vertices. Give it as `mesh`.")


def load_image(path: Path) -> Any:
    """As nibabel opens it, with its voxels not yet read."""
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
        raise _what_else(start)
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


def _what_else(start: bytes) -> Refusal:
    if start.startswith(MORPHOMETRY):
        return on_a_surface()
    if start.startswith(MESHES):
        return a_mesh()
    return Refusal(
        "is not an image in a format that can be read, by its name. Convert a volume to NIfTI (.nii.gz), and values "
        "on a surface to GIFTI (.gii)."
    )
