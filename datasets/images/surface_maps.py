"""Maps on a surface as GIFTI, CIFTI and FreeSurfer's files. `labels` are whole numbers that name regions."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel
import numpy as np
from nibabel import cifti2, freesurfer, gifti

from pyrogrove.datasets.geometry.grayordinates import Grayordinates

#: The ending of each format that has a file for each hemisphere, and is named as FreeSurfer names them.
_ENDINGS = {"mgh": "mgh", "mgz": "mgz", "morphometry": "curv", "nifti": "nii.gz"}
FORMATS = ("gifti", "cifti", *_ENDINGS)
_LONGEST_NIFTI_1 = 2**15 - 1


def file_names(kind: str, sides: Sequence[str], name: str, labels: bool) -> list[str]:
    """Return the names of the files that hold one map in the format `kind`."""
    if kind == "cifti":
        return [f"{name}.{'dlabel' if labels else 'dscalar'}.nii"]
    if kind == "gifti":
        marks = {"left": ".L", "right": ".R"}
        return [f"{name}{marks.get(side, '')}.{'label' if labels else 'func'}.gii" for side in sides]
    marks = {"left": "lh.", "right": "rh."}
    return [f"{marks.get(side, '')}{name}.{_ENDINGS[kind]}" for side in sides]


def _label_table(values: np.ndarray) -> dict[int, tuple[str, tuple[float, ...]]]:
    table: dict[int, tuple[str, tuple[float, ...]]] = {0: ("???", (1.0, 1.0, 1.0, 0.0))}
    for key in range(1, int(values.max()) + 1):
        table[key] = f"region {key}", (*colorsys.hsv_to_rgb(0.382 * key % 1, 0.8, 0.9), 1.0)
    return table


def gifti_of(side: str, maps: Mapping[str, np.ndarray], labels: bool) -> gifti.GiftiImage:
    """Return one hemisphere's named maps as a GIFTI image."""
    meta = {"AnatomicalStructurePrimary": f"Cortex{side.title()}"} if side in ("left", "right") else {}
    image = gifti.GiftiImage(meta=gifti.GiftiMetaData(meta))
    dtype, intent = (np.int32, "label") if labels else (np.float32, "none")
    for name, values in maps.items():
        image.add_gifti_data_array(gifti.GiftiDataArray(values.astype(dtype), intent, meta={"Name": name}))
    for key, (name, colour) in _label_table(np.array(list(maps.values()))).items() if labels else ():
        label = gifti.GiftiLabel(key, *colour)
        image.labeltable.labels.append(label)
        vars(label)["label"] = name  # nibabel reads it, and has no argument for it
    return image


def cifti_of(listed: Grayordinates, maps: Mapping[str, np.ndarray], labels: bool) -> cifti2.Cifti2Image:
    """Return named maps as a CIFTI image with these brain models."""
    values = np.array(list(maps.values()), np.float32)
    rows = cifti2.LabelAxis(list(maps), _label_table(values)) if labels else cifti2.ScalarAxis(list(maps))
    image = cifti2.Cifti2Image(values, (rows, listed.axis()))
    kind = "ConnDenseLabel" if labels else "ConnDenseScalar"
    image.nifti_header.set_intent(kind, name=kind)
    return image


def write_hemisphere(kind: str, side: str, name: str, values: np.ndarray, labels: bool, path: Path) -> None:
    """Write one hemisphere's map in the format `kind`."""
    line = values.reshape(-1, 1, 1)
    if kind == "gifti":
        gifti_of(side, {name: values}, labels).to_filename(path)
    elif kind == "morphometry":
        freesurfer.write_morph_data(path, values)
    elif kind == "nifti":
        version = nibabel.Nifti1Image if len(line) <= _LONGEST_NIFTI_1 else nibabel.Nifti2Image
        version(line, np.eye(4)).to_filename(path)
    else:
        nibabel.MGHImage(line, np.eye(4)).to_filename(path)
