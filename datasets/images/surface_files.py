"""One surface image in any of its forms: GIFTI, CIFTI, FreeSurfer's files, or nilearn's `SurfaceImage`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import cifti2, freesurfer, gifti
from nibabel.filebasedimages import FileBasedImage
from nilearn.surface import SurfaceImage

from pyrogrove.datasets.geometry.grayordinates import CORTICES, Grayordinates
from pyrogrove.datasets.images.files import MORPHOMETRY, check_length, is_image, naming
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.datasets.memory import available_memory
from pyrogrove.datasets.paths import SIDES, both_sides, side_in_name, split_map

_ONLY_SURFACES = re.compile(r"\.(gii(\.gz)?|annot|label|d(scalar|label|tseries)\.nii)(#.*)?$|\{hemi\}")
_GEOMETRY = (1008, 1009)  # GIFTI's intents for points and triangles
_LABEL, _NODE_INDEX = 1002, 2002


@dataclass(frozen=True, eq=False)
class SurfaceFile:
    """The `values` (maps, elements) of one file, on the hemisphere `side` if that is known, or on `grayordinates`.

    `maps` are their names, and `labels` for each the names of its values, if they are labels. A file that is `listed`
    holds the numbers of some vertices in place of values.
    """

    name: str
    format: str
    values: np.ndarray
    side: str | None = None
    grayordinates: Grayordinates | None = None
    maps: tuple[str, ...] = ()
    labels: tuple[dict[int, str], ...] = ()
    listed: bool = field(default=False, kw_only=True)

    def chosen(self, which: str) -> "SurfaceFile":
        """The map of that name, or of that number from 1."""
        numbers = [str(at + 1) for at in range(len(self.values))]
        if self.maps.count(which) != 1 and which not in numbers:
            known = f": {', '.join(map(repr, self.maps[:20]))}" * any(self.maps)
            raise ValueError(f"{self.name} has no one map {which!r}. It holds {len(numbers)}{known}.")
        at = self.maps.index(which) if self.maps.count(which) == 1 else numbers.index(which)
        one = slice(at, at + 1)
        return replace(self, values=self.values[one], maps=self.maps[one], labels=self.labels[one])


def is_pair(item: Any) -> bool:
    """Whether it holds a left and a right file."""
    if isinstance(item, Mapping):  # by its keys, since SciPy's DOK matrices are mappings with no truth value
        return len(keys := item.keys()) > 0 and keys <= set(SIDES)
    return isinstance(item, tuple | list) and len(item) == 2 and all(map(is_image, item))


def is_surface(item: Any) -> bool:
    """Whether it can be nothing but a surface image. FreeSurfer's maps cannot be told by their names."""
    if isinstance(item, str | os.PathLike):
        return bool(_ONLY_SURFACES.search(os.fspath(item)))
    return isinstance(item, SurfaceImage | gifti.GiftiImage | cifti2.Cifti2Image) or is_pair(item)


def is_freesurfer_map(item: Any) -> bool:
    """Whether it is an .mgh or .mgz file of vertices, which only its header tells from a volume."""
    if not (
        isinstance(item, str | os.PathLike) and Path(item).suffix in (".mgh", ".mgz") and Path(item).is_file()
    ):
        return False
    with naming(os.fspath(item)):
        return nibabel.MGHImage.from_filename(item).shape[1:3] == (1, 1)


def by_side(item: Any) -> dict[str | None, Any]:
    """The parts of a pair or of a path with `{hemi}`, left first; anything else under None."""
    if isinstance(item, str | os.PathLike) and len(paths := both_sides(item)) == 2:
        item = paths
    if isinstance(item, Mapping):
        return {side: item[side] for side in SIDES if side in item}
    return dict(zip(SIDES, item, strict=True)) if is_pair(item) else {None: item}


def check_side(name: str, said: str | None, given: str | None) -> str | None:
    """The hemisphere of a file that has `said` one, and was `given` as one."""
    if said and given and said != given:
        raise ValueError(
            f"{name} is of the {said} hemisphere, by its header or its name, but was given as the {given}. Give the "
            "left first, and then the right."
        )
    return given or said


def side_of(image: Any, name: str) -> str | None:
    """What a GIFTI header says, or else the name. A file on which they differ is refused."""
    metas = [image.meta, *(x.meta for x in image.darrays[:1])] if isinstance(image, gifti.GiftiImage) else []
    structures = "".join(meta.get("AnatomicalStructurePrimary", "") for meta in metas).lower()
    header, named = next((side for side in SIDES if structures.endswith(side)), None), side_in_name(name)
    if header and named and header != named:
        raise Refusal(
            f"is named as the {named} hemisphere, but its header says the {header}. Correct one of them."
        )
    return header or named


def open_surface(item: Any, fallback_name: str) -> list[SurfaceFile]:
    """Its one or two files, read in full."""
    if isinstance(item, SurfaceImage):
        parts = by_side(item.data.parts).items()
        return [SurfaceFile(fallback_name, "gifti", np.atleast_2d(x.T), side) for side, x in parts]
    if not (is_image(item) or is_pair(item)):
        raise ValueError(
            f"{fallback_name} is a {type(item).__name__}. On a surface, give a SurfaceImage, a file, or a pair of the "
            "left and the right file."
        )
    files = []
    for side, part in by_side(item).items():
        file = _open(part, fallback_name)
        if side and file.grayordinates is not None:
            raise ValueError(f"{file.name} is a CIFTI file, which says where its values lie. Give it alone.")
        files.append(replace(file, side=check_side(file.name, file.side, side)))
    if len(files[0].values) != len(files[-1].values):
        counts = " and ".join(f"{file.name} holds {len(file.values)}" for file in files)
        raise ValueError(f"The hemispheres differ in their number of maps: {counts}.")
    return files


def _open(item: Any, fallback_name: str) -> SurfaceFile:
    if isinstance(item, np.ndarray):
        return SurfaceFile(fallback_name, "gifti", np.atleast_2d(item))
    if isinstance(item, FileBasedImage):
        name, chosen = item.get_filename() or fallback_name, None
    else:
        path, chosen = split_map(item)
        name = str(path)
        if not path.is_file():
            raise FileNotFoundError(f"There is no image file {name}.")
    with naming(name):
        file = _read(item if isinstance(item, FileBasedImage) else Path(name), name)
        if file.values.dtype.kind not in "biuf" or not file.values.size:
            raise Refusal("does not hold one real number a vertex.")
    return file if chosen is None else file.chosen(chosen)


def _read(source: Any, name: str) -> SurfaceFile:
    if isinstance(source, Path):
        if (file := _read_freesurfer(source, name)) is not None:
            return file
        source = nibabel.load(source)
    if isinstance(source, gifti.GiftiImage):
        return _from_gifti(source, name)
    shape = tuple(map(int, source.shape))
    check_length(source, (count := int(np.prod(shape))) * np.dtype(source.dataobj.dtype).itemsize)
    if 16 * count > available_memory():
        raise MemoryError
    if isinstance(source, cifti2.Cifti2Image):
        return _from_cifti(source, name)
    if len(shape) > 4 or (len(shape) > 2 and min(shape[:3]) > 1):
        raise Refusal(f"is a volume of the shape {shape}, and not values on a surface.")
    values = np.asarray(source.dataobj).reshape(int(np.prod(shape[:3])), -1, order="F").T
    mgh = isinstance(source, nibabel.MGHImage)
    return SurfaceFile(
        name, ("mgz" if name.endswith("z") else "mgh") if mgh else "nifti", values, side_in_name(name)
    )


def _read_freesurfer(path: Path, name: str) -> SurfaceFile | None:
    """The files that `nibabel.load` does not open."""
    side = side_in_name(name)
    if path.suffix == ".annot":
        values, _, names = freesurfer.read_annot(path)
        labels = {at: text.decode(errors="replace") for at, text in enumerate(names)}
        return SurfaceFile(name, "morphometry", values[None], side, labels=(labels,))
    if path.suffix == ".label":
        return SurfaceFile(name, "morphometry", freesurfer.read_label(path).reshape(1, -1), side, listed=True)
    with path.open("rb") as file:
        start = file.read(7)
    if not start.startswith(MORPHOMETRY):
        return None
    if (count := int.from_bytes(start[3:])) * 4 + 15 > path.stat().st_size:
        raise Refusal(f"is truncated or damaged: its header claims {count:,} vertices. Copy it again.")
    return SurfaceFile(name, "morphometry", freesurfer.read_morph_data(path)[None], side)


def _from_gifti(image: gifti.GiftiImage, name: str) -> SurfaceFile:
    arrays = [array for array in image.darrays if array.intent not in _GEOMETRY]
    if not arrays:
        raise Refusal("holds no values on vertices. If it is a mesh, give it as `mesh`.")
    if any(array.intent == _NODE_INDEX for array in arrays):
        raise Refusal("holds values for a list of vertices. Write it with a value for every vertex.")
    values = np.column_stack([array.data for array in arrays]).T
    maps = tuple(array.meta.get("Name", "") for array in arrays) if len(arrays) == len(values) else ()
    labels = (image.labeltable.get_labels_as_dict(),) * len(values) if arrays[0].intent == _LABEL else ()
    return SurfaceFile(name, "gifti", values, side_of(image, name), maps=maps, labels=labels)


def _from_cifti(image: cifti2.Cifti2Image, name: str) -> SurfaceFile:
    rows, columns = (image.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(columns, cifti2.BrainModelAxis) or isinstance(rows, cifti2.BrainModelAxis):
        raise Refusal("holds parcels or connections. Give dense maps: a dscalar or dlabel file.")
    listed = Grayordinates.of(columns)
    if not listed.sizes or (others := listed.sizes.keys() - CORTICES.keys()):
        raise Refusal(
            f"has {f'the surface {min(others)}' if listed.sizes else 'no surface'}; expected the cortex."
        )
    if any(listed.vertex[listed.within(own)].max() >= size for own, size in listed.sizes.items()):
        raise Refusal("is damaged: it lists vertices that its surfaces do not have.")
    listed.flat_voxels()  # which fails for any outside the volume
    labels = tuple({key: entry[0] for key, entry in table.items()} for table in getattr(rows, "label", ()))
    maps = tuple(map(str, getattr(rows, "name", ())))
    return SurfaceFile(name, "cifti", np.asarray(image.dataobj), None, listed, maps, labels)
