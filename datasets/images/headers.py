"""What each format's header says of its axes, units and orientation. What cannot be honoured is refused."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.brikhead import AFNIImage
from nibabel.freesurfer import mghformat
from nibabel.nifti1 import intent_codes
from nibabel.parrec import PARRECImage
from nibabel.spatialimages import HeaderDataError, SpatialImage

from pyrogrove.datasets.geometry.grids import Frame

_MILLIMETRES = {"m": 1e3, "meter": 1e3, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "microns": 1e-3, "nm": 1e-6}
_NIFTI_UNITS = {1: "meter", 3: "micron"}  # in the lowest three bits; the next three are the fourth axis's
_SPECTRAL_UNITS = {32: "frequencies", 40: "chemical shifts", 48: "frequencies"}

_AFNI_SPACES = {"ORIG": 1, "TLRC": 3, "TT_N27": 3}  # as NIfTI codes them

_LABEL_INTENTS = {1002, 1003}
_COMPONENT_INTENTS = {1004, 1005, 1006, 1007, 1010, 2003, 2004, 2006}
_COEFFICIENT_INTENTS = {2007, 2008, 2009, 2016, 2017}
_SURFACE_INTENTS = {1008, 1009, 2002, 2005, *range(3000, 3100)}

#: The vertices of fsaverage's and fs_LR's meshes. FreeSurfer may fold them into a slice, such as 1707 x 1 x 6.
_MESHES = {642, 2562, 10242, 40962, 163842, 32492}
_LONGEST_LINE = 1000  # voxels; a longer line is the vertices of some other mesh

_VOXEL_MM, _FARTHEST_MM = (1e-6, 1e4), 1e7
_FLATTEST = 1e-2  # a voxel's volume over the product of its edges
_NO_PLACE = Frame(0, 0, oriented=False)
_NO_AFFINE = "has no usable affine, so its voxels have no position. Repair its header."


class Refusal(ValueError):
    """A file that was understood, and cannot be used. The user gets an `error` with its text after the file's name."""

    def __init__(self, text: str, error: type[ValueError] = ValueError) -> None:
        super().__init__(text)
        self.error = error


class NotAVolumeError(ValueError):
    """A file that was opened as a volume holds values on a surface, which often only its header can show."""


@dataclass(frozen=True, eq=False)
class Header:
    """What a header says. `affine` leads to its `unit` until `read_header` converts that to millimetres.

    `series` are the axes that are not spatial. `components` says what several values at one voxel are, if they are
    not subjects.
    """

    affine: np.ndarray
    series: tuple[int, ...]
    frame: Frame = Frame()
    unit: str = "mm"
    components: str = ""
    labels: bool = False
    mirrored_qform: bool = False

    @property
    def millimetres(self) -> float:
        """The millimetres in one `unit`. A unit that is not stated counts as a millimetre."""
        return _MILLIMETRES.get(self.unit, 1.0)


def read_header(image: Any) -> Header:
    """Return the header of a volume, or of one series of volumes, with its affine in millimetres."""
    if not isinstance(image, SpatialImage):
        raise on_a_surface()
    shape = tuple(map(int, image.shape))
    if not shape or min(shape) < 1:
        raise Refusal(f"has the shape {shape}; expected three axes of space and one of subjects.")
    if _holds_vertices(image):
        raise on_a_surface()
    header = Header(_checked(image.affine), tuple(range(3, len(shape))))
    header = next((read(image, header) for kind, read in _FORMATS if isinstance(image, kind)), header)
    long = [axis for axis in header.series if shape[axis] > 1]
    if long and header.components:
        raise Refusal(
            f"has the shape {shape}, and its header says that each voxel holds {header.components}, not subjects. "
            "Give one number a voxel for each subject."
        )
    if any(axis > 3 for axis in long):
        raise Refusal(
            f"has the shape {shape}; expected three axes of space and one of subjects. A fifth axis holds the "
            "components of a vector. If yours holds subjects, store them along the fourth."
        )
    scale = np.diag([*[header.millimetres] * 3, 1])
    frame = header.frame
    if frame.to_qform is not None:
        frame = replace(frame, to_qform=scale @ frame.to_qform @ np.linalg.inv(scale))
    return replace(header, affine=_checked(scale @ header.affine), frame=frame)


def _holds_vertices(image: SpatialImage) -> bool:
    """Return whether the first three axes hold a mesh's vertices, and not voxels."""
    space = (*map(int, image.shape), 1, 1)[:3]
    count = math.prod(space)
    if isinstance(image, nibabel.MGHImage) and space[0] == count > 1:
        return True
    return max(space) == count > _LONGEST_LINE or (min(space) == 1 and count in _MESHES)


def on_a_surface() -> Refusal:
    return Refusal(
        "holds values on a surface, and is not a volume. If all the images do, give their `mesh`: 'fsaverage5', or the "
        "left and the right mesh file of their template.",
        NotAVolumeError,
    )


def _usable(affine: Any) -> bool:
    if np.shape(affine) != (4, 4) or not (np.abs(affine) < _FARTHEST_MM).all():
        return False
    sizes = voxel_sizes(affine)
    return bool(
        np.allclose(affine[3], [0, 0, 0, 1])
        and _VOXEL_MM[0] <= sizes.min() <= sizes.max() <= _VOXEL_MM[1]
        and abs(np.linalg.det(affine[:3, :3] / sizes)) > _FLATTEST
    )


def _checked(affine: Any) -> np.ndarray:
    if not _usable(affine):
        raise Refusal(_NO_AFFINE)
    return np.array(affine, float)


def _as_written(image: Any, dtype: np.dtype) -> Any:
    """Return the header's fields before nibabel repaired them, or None if the image is no longer its file's."""
    holder = image.file_map.get("header", image.file_map["image"])
    if holder.filename is None or not nibabel.is_proxy(image.dataobj):
        return None
    with holder.get_prepare_fileobj("rb") as file:
        return np.frombuffer(file.read(dtype.itemsize), dtype)[0]


def _written_sizes(image: Any) -> np.ndarray:
    """Return the stored voxel sizes along axes longer than 1. nibabel turns 0 into 1, and drops the signs."""
    written = _as_written(image, image.header.structarr.dtype)
    sizes = (image.header if written is None else written)["pixdim"][1:4]
    return sizes[np.array((*image.shape, 1, 1)[:3]) > 1]


def _nifti(image: Any, header: Header) -> Header:
    fields = image.header
    intent, units = int(fields["intent_code"]), int(fields["xyzt_units"])
    if intent in _SURFACE_INTENTS:
        raise on_a_surface()
    if intent in _COEFFICIENT_INTENTS:
        raise Refusal("holds the coefficients of a warp, by its header's intent, and no image.")
    components = _SPECTRAL_UNITS.get(units & 56, "")
    if intent in _COMPONENT_INTENTS:
        components = f"the parts of one value (its intent is {intent_codes.label[intent]!r})"
    header = replace(
        header, unit=_NIFTI_UNITS.get(units & 7, "mm"), components=components, labels=intent in _LABEL_INTENTS
    )
    if not np.allclose(header.affine, fields.get_best_affine(), atol=1e-4):
        return header  # the affine was set in memory, and nibabel would write it as an sform of code 2
    sform, code = int(fields["sform_code"]), int(fields["qform_code"])
    if not sform:
        sizes = _written_sizes(image)
        if not sizes.all() or (code and (sizes < 0).any()):
            raise Refusal(_NO_AFFINE)
        return replace(header, frame=Frame(0, code, oriented=bool(code)))
    qform = None
    with suppress(ValueError, HeaderDataError):  # a damaged qform does no harm beside an sform
        qform = fields.get_qform(coded=True)[0]
    if qform is None or not _usable(qform):
        return replace(header, frame=Frame(sform, 0))
    step = qform @ np.linalg.inv(header.affine)
    mirrored = bool(np.linalg.det(step) < 0)
    same = mirrored or np.allclose(qform, header.affine, atol=1e-3 * voxel_sizes(qform).min())
    return replace(header, frame=Frame(sform, code, True, None if same else step), mirrored_qform=mirrored)


def _analyze(image: Any, header: Header) -> Header:
    """Only a .mat file tells left from right. Without one, SPM's convention and origin place the image."""
    matrix = getattr(image.file_map.get("mat"), "filename", None)
    if matrix and Path(matrix).is_file() and Path(matrix).stat().st_size:
        return header
    fields = image.header.copy()  # asking for its affine changes its origin
    if not np.allclose(header.affine, fields.get_best_affine()):
        return header
    if not _written_sizes(image).all():
        raise Refusal(_NO_AFFINE)
    placed = "origin" in image.header and image.header["origin"][:3].any()
    frame = Frame(oriented=False) if placed else _NO_PLACE
    return replace(header, frame=frame, unit=_unit(image.header["vox_units"].item()))


def _minc(image: Any, header: Header) -> Header:
    """Axes come in any order, under their names, which nibabel keeps but does not publish."""
    file = getattr(image.dataobj, "minc_file", None)
    if file is None:
        return header
    names = list(file._dim_names)
    series = tuple(axis for axis, name in enumerate(names) if not name.endswith("space"))
    units = {
        _unit(getattr(file._dims[axis], "units", b"")) for axis in range(len(names)) if axis not in series
    }
    if len({_MILLIMETRES.get(unit, 1.0) for unit in units}) > 1:
        raise Refusal("has other units along one axis than along another. Store it in millimetres.")
    others = [names[axis] for axis in series if names[axis] != "time"]
    components = f"values along {others[0]!r}" if others else ""
    return replace(header, series=series, unit=max(units), components=components)


def _unit(text: bytes | str) -> str:
    return (text.decode("latin-1") if isinstance(text, bytes) else text).strip("\0 .").lower()


def _mgh(image: Any, header: Header) -> Header:
    written = _as_written(image, mghformat.header_dtype)
    return header if written is None or written["goodRASFlag"] > 0 else replace(header, frame=_NO_PLACE)


def _afni(image: Any, header: Header) -> Header:
    info = image.header.info
    space = str(info.get("TEMPLATE_SPACE", ""))
    code = 4 if space.startswith("MNI") else _AFNI_SPACES.get(space, 2)
    statistics = {kind.partition("(")[0] for kind in str(info.get("BRICK_STATSYM", "")).split(";") if kind}
    return replace(header, frame=Frame(code), components="several kinds of statistic" * (len(statistics) > 1))


def _philips(image: Any, header: Header) -> Header:
    varying = [name for name in image.header.get_volume_labels() if name != "dynamic scan number"]
    components = f"one scan's values by {' and '.join(varying)}" if varying else ""
    return replace(header, frame=Frame(sform=1), components=components)


#: NIfTI's classes derive from Analyze's, so they come first.
_FORMATS = (
    (nibabel.Nifti1Pair, _nifti),
    (nibabel.AnalyzeImage, _analyze),
    (nibabel.Minc1Image, _minc),
    (nibabel.MGHImage, _mgh),
    (AFNIImage, _afni),
    (PARRECImage, _philips),
)
