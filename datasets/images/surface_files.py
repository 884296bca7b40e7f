"""One surface image in any of its forms: GIFTI, CIFTI, FreeSurfer's files, or nilearn's `SurfaceImage`."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import cifti2, gifti
from nibabel.filebasedimages import FileBasedImage

from pyrogrove.datasets.geometry.grayordinates import CORTICES, Grayordinates
from pyrogrove.datasets.images import freesurfer_files
from pyrogrove.datasets.images.files import (
    A_MESH,
    MORPHOMETRY,
    check_length,
    contents,
    ending,
    is_image,
    load_image,
    naming,
)
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.utils.memory import available_memory
from pyrogrove.utils.paths import SIDES, both_sides, side_in_name, split_map

_ONLY_SURFACES = re.compile(r"\.(gii|annot|label|d(scalar|label|tseries)\.nii)(\.gz)?(#.*)?$|\{hemi\}")
_GEOMETRY = (1008, 1009)  # GIFTI's intents for points and triangles
_COMPONENTS = (1004, 1007, 2003, 2004)  # for tensors, vectors and colours
_LABEL, _NODE_INDEX = 1002, 2002


@dataclass(frozen=True, eq=False)
class SurfaceFile:
    """The `values` (maps, elements) of one file, on the hemisphere `side` if that is known, or on `grayordinates`.

    `maps` are their names, and `labels` for each the names of its values, if they are labels. A sparse file has
    values only at the `vertices` that it lists, and does not say how many its mesh has.
    """

    name: str
    format: str
    values: np.ndarray
    side: str | None = None
    grayordinates: Grayordinates | None = None
    maps: tuple[str, ...] = ()
    labels: tuple[dict[int, str], ...] = ()
    vertices: np.ndarray | None = None

    def chosen(self, which: str) -> "SurfaceFile":
        """Return the file with only the map of that name, or of that number counted from 1."""
        numbers = [str(at + 1) for at in range(len(self.values))]
        if self.maps.count(which) != 1 and which not in numbers:
            known = f": {', '.join(map(repr, self.maps[:20]))}" if any(self.maps) else ""
            raise ValueError(f"{self.name} has no one map {which!r}. It holds {len(numbers)}{known}.")
        at = self.maps.index(which) if self.maps.count(which) == 1 else numbers.index(which)
        one = slice(at, at + 1)
        return replace(self, values=self.values[one], maps=self.maps[one], labels=self.labels[one])

    def check_measurements(self, *, series: bool) -> None:
        """Refuse labels as a subject's image, and several maps unless they are a `series` of subjects."""
        if len(self.values) > 1 and not series:
            named = f" ({', '.join(map(repr, self.maps[:5]))})" if any(self.maps) else ""
            raise ValueError(
                f"{self.name} holds {len(self.values)} maps{named}, and a subject has one. Choose it by its name or "
                "number after the file's, as in FILE#1."
            )
        several_labels = self.labels and len(np.unique(self.values[self.values > 0])) > 1
        if several_labels or self.format in ("label", "annot"):
            raise ValueError(
                f"{self.name} holds labels, and their numbers measure nothing. Give it as an atlas or a mask."
            )


def is_pair(item: Any) -> bool:
    """Return whether `item` holds a left and a right file."""
    if isinstance(item, Mapping):  # by its keys, since SciPy's DOK matrices are mappings with no truth value
        return len(keys := item.keys()) > 0 and keys <= set(SIDES)
    return isinstance(item, tuple | list) and len(item) == 2 and all(map(is_image, item))


def is_nilearns(item: Any, kind: str = "SurfaceImage") -> bool:
    """Return whether `item` is of this class of nilearn's, which is slow to import. If it is, nilearn is loaded."""
    return isinstance(item, getattr(sys.modules.get("nilearn.surface"), kind, ()))


def is_surface(item: Any) -> bool:
    """Return whether `item` can only be a surface image. FreeSurfer's maps cannot be told by their names."""
    if isinstance(item, str | os.PathLike):
        return bool(_ONLY_SURFACES.search(os.fspath(item)))
    return isinstance(item, gifti.GiftiImage | cifti2.Cifti2Image) or is_nilearns(item) or is_pair(item)


def by_side(item: Any) -> dict[str | None, Any]:
    """Return the parts of a pair or of a path with `{hemi}`, left first. Anything else is returned under None."""
    if isinstance(item, str | os.PathLike) and len(paths := both_sides(item)) == 2:
        item = paths
    if isinstance(item, Mapping):
        return {side: item[side] for side in SIDES if side in item}
    return dict(zip(SIDES, item, strict=True)) if is_pair(item) else {None: item}


def check_side(name: str, stated: str | None, given: str | None) -> str | None:
    """Return the hemisphere of a file that has `stated` one and was `given` as one, unless the two differ."""
    if stated and given and stated != given:
        raise ValueError(
            f"{name} is of the {stated} hemisphere, by its header or its name, but was given as the {given}. Give the "
            "left first, and then the right."
        )
    return given or stated


def side_of(image: Any, name: str) -> str | None:
    """Return the hemisphere that a GIFTI header or else the name states. A file on which they differ is refused."""
    metas = [image.meta, *(x.meta for x in image.darrays)] if isinstance(image, gifti.GiftiImage) else []
    structures = {meta.get("AnatomicalStructurePrimary", "").lower() for meta in metas}
    sides = [side for side in SIDES if any(x.endswith(side) and "rightand" not in x for x in structures)]
    if len(sides) > 1:
        raise Refusal("names both hemispheres, in different parts of its header. Write a file for each.")
    header, named = sides[0] if sides else None, side_in_name(name)
    if header and named and header != named:
        raise Refusal(
            f"is named as the {named} hemisphere, but its header says the {header}. Correct one of them."
        )
    return header or named


def open_surface(item: Any, fallback_name: str) -> list[SurfaceFile]:
    """Read the one or two files of a surface image in full."""
    if is_nilearns(item):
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
            file = _hemisphere_of(file, file.grayordinates)
        files.append(replace(file, side=check_side(file.name, file.side, side)))
    if len(files[0].values) != len(files[-1].values):
        counts = " and ".join(f"{file.name} holds {len(file.values)}" for file in files)
        raise ValueError(f"The hemispheres differ in their number of maps: {counts}.")
    return files


def _hemisphere_of(file: SurfaceFile, listed: Grayordinates) -> SurfaceFile:
    """Give a CIFTI file of one hemisphere's cortex a value for every vertex."""
    if len(listed.names) > 1:
        raise ValueError(
            f"{file.name} holds more than one hemisphere's cortex, so it cannot be half of a pair. Give it alone, or "
            "merge the two files with `wb_command -cifti-merge-dense`."
        )
    ((structure, size),) = listed.sizes.items()
    values = np.full((len(file.values), size), 0.0 if file.labels else np.nan)
    values[:, listed.vertex] = file.values
    return replace(file, format="gifti", values=values, side=CORTICES[structure], grayordinates=None)


def _open(item: Any, fallback_name: str) -> SurfaceFile:
    if isinstance(item, np.ndarray):
        return SurfaceFile(fallback_name, "gifti", np.atleast_2d(item))
    if not is_image(item):
        raise ValueError(
            f"A hemisphere of {fallback_name} is a {type(item).__name__}. Give its file, or one array of its values."
        )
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
        source = load_image(source)
    if isinstance(source, gifti.GiftiImage):
        return _from_gifti(source, name)
    shape = tuple(map(int, source.shape))
    count = int(np.prod(shape))
    check_length(source, count * np.dtype(source.dataobj.dtype).itemsize)
    if 16 * count > available_memory():
        raise MemoryError
    if isinstance(source, cifti2.Cifti2Image):
        return _from_cifti(source, name)
    if len(shape) > 4 or (len(shape) > 2 and min(shape[:3]) > 1):
        raise Refusal(f"is a volume of the shape {shape}, and not values on a surface.")
    values = np.asarray(source.dataobj).reshape(int(np.prod(shape[:3])), -1, order="F").T
    mgh = "mgz" if name.endswith("z") else "mgh"
    kind = mgh if isinstance(source, nibabel.MGHImage) else "nifti"
    return SurfaceFile(name, kind, values, side_in_name(name))


def _read_freesurfer(path: Path, name: str) -> SurfaceFile | None:
    """Read the formats that `nibabel.load` does not open. Any other file gives None."""
    side = side_in_name(name)
    if ending(path) == ".annot":
        values, names = freesurfer_files.read_annot(path)
        return SurfaceFile(name, "annot", values[None], side, labels=(names,))
    if ending(path) == ".label":
        vertices = freesurfer_files.read_label(path)
        ones, names = np.ones((1, len(vertices)), int), {1: re.sub(r"^[lr]h\.|\.label.*", "", path.name)}
        return SurfaceFile(name, "label", ones, side, labels=(names,), vertices=vertices)
    if contents(path, 3) == MORPHOMETRY:
        return SurfaceFile(name, "morphometry", freesurfer_files.read_morphometry(path)[None], side)
    return None


def _from_gifti(image: gifti.GiftiImage, name: str) -> SurfaceFile:
    arrays = [x for x in image.darrays if x.intent not in (*_GEOMETRY, _NODE_INDEX)]
    arrays = [x for x in arrays if x.intent not in _COMPONENTS or x.data.squeeze().ndim == 1]
    if not arrays and any(x.intent in _GEOMETRY for x in image.darrays):
        raise Refusal(A_MESH)
    if not arrays:
        raise Refusal("does not hold one number a vertex. Vectors, tensors and colours cannot be used.")
    if len({len(np.atleast_1d(x.data.squeeze())) for x in arrays}) > 1:
        raise Refusal("holds arrays of different lengths. Write a file for each surface.")
    values = np.column_stack([x.data.squeeze() for x in arrays]).T
    maps = tuple(x.meta.get("Name", "") for x in arrays) if len(arrays) == len(values) else ()
    table = {x.key: getattr(x, "label", "") for x in image.labeltable.labels}  # nibabel sets no empty name
    # Workbench gives measurements a table of one entry, and some programs give labels no intent.
    labelled = arrays[0].intent == _LABEL or (len(table) > 1 and np.isin(values, [-1, 0, *table]).all())
    labels = (table,) * len(values) if labelled else ()
    file = SurfaceFile(name, "gifti", values, side_of(image, name), maps=maps, labels=labels)
    lists = [x.data.ravel().astype(int) for x in image.darrays if x.intent == _NODE_INDEX]
    return _at_vertices(file, lists[0]) if lists else file


def _at_vertices(file: SurfaceFile, vertices: np.ndarray) -> SurfaceFile:
    """Attach a GIFTI file's node indices. A file that lists all its vertices is put in their order."""
    if vertices.min() < 0 or not len(np.unique(vertices)) == len(vertices) == file.values.shape[1]:
        raise Refusal("must list one vertex for each value, and none twice, but its node indices do not.")
    if vertices.max() < len(vertices):
        return replace(file, values=file.values[:, np.argsort(vertices)])
    return replace(file, vertices=vertices)


def _from_cifti(image: cifti2.Cifti2Image, name: str) -> SurfaceFile:
    rows, columns = (image.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(columns, cifti2.BrainModelAxis) or isinstance(rows, cifti2.BrainModelAxis):
        raise Refusal("holds parcels or connections. Give dense maps: a dscalar or dlabel file.")
    listed = Grayordinates.of(columns)
    others = listed.sizes.keys() - CORTICES.keys()
    if others or not listed.sizes:
        raise Refusal(f"has {f'the surface {min(others)}' if others else 'no surface'}; expected the cortex.")
    if any(listed.vertex[listed.within(own)].max() >= size for own, size in listed.sizes.items()):
        raise Refusal("is damaged: it lists vertices that its surfaces do not have.")
    listed.flat_voxels()  # which fails for any outside the volume
    if listed.affine is not None:  # nibabel leaves out the power of ten that turns its unit into metres
        stated = image.header.get_index_map(1).volume.transformation_matrix_voxel_indices_ijk_to_xyz
        scale = 10.0 ** (stated.meter_exponent + 3)
        listed = replace(listed, affine=np.diag([scale, scale, scale, 1]) @ listed.affine)
    labels = tuple({key: entry[0] for key, entry in table.items()} for table in getattr(rows, "label", ()))
    maps = tuple(map(str, getattr(rows, "name", ())))
    return SurfaceFile(name, "cifti", np.asarray(image.dataobj), None, listed, maps, labels)
