"""Where the names of an atlas's regions come from: the user, or the lookup table that goes with its file."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.label_tables import read_names
from pyrogrove.datasets.images.labels import given_names
from pyrogrove.utils.findings import warn

_ENDINGS = (".txt", ".tsv", ".csv", ".xml", "_label.txt", "_labels.txt")
_FSL_IMAGE = re.compile(r"<summaryimagefile>\s*/?([^<]*?)\s*</summaryimagefile>")
_FSL_VARIANT = re.compile(r"-thr[0-9]+|-[0-9.]+mm|\.nii(\.gz)?$")
_BIDS_FOLDER = re.compile("(sub|ses|tpl|cohort)-")
#: What the labels of a BIDS segmentation mean where no table says otherwise.
_TISSUES = {
    1: "Gray Matter",
    2: "White Matter",
    3: "Cerebrospinal Fluid",
    4: "Bone",
    5: "Soft Tissue",
    6: "Non-brain",
    7: "Lesion",
    8: "Cortical Gray Matter",
    9: "Subcortical Gray Matter",
    10: "Brainstem",
    11: "Cerebellum",
}


def names_for(source: str, labels: np.ndarray, given: Any = None) -> dict[int, str]:
    """Return the names that were `given`, in memory or as a table's path, or else those of the file `source`."""
    present, image = set(np.unique(labels).tolist()) - {-1, 0}, Path(source)
    if given is None and not image.is_file():
        return {}
    if given is None and (given := find_table(image)) is None:
        return _standard_names(image, present)
    if isinstance(given, str | os.PathLike):
        names, table = read_names(Path(given).expanduser(), present), os.fspath(given)
    else:
        names, table = given_names(given, present), "The table of names"
    # A dictionary may name only some labels, but one that also names 0 may count from the wrong number.
    if (unnamed := present - names.keys()) and (0 in names or not isinstance(given, Mapping)):
        warn(messages.unnamed_labels(table, len(unnamed), min(unnamed)))
    return names


def find_table(image: Path) -> Path | None:
    """Return the table under the image's own name, or else the one that BIDS or FSL gives it."""
    stem = image.name.removesuffix(".gz")
    bids = _entities(image) is not None
    beside = [f"{stem}.txt", *(Path(stem).stem + ending for ending in _ENDINGS)]
    for name in sorted(beside, key=lambda name: not (bids and name.endswith(".tsv"))):
        if (path := image.with_name(name)).is_file():
            return path
    return _inherited(image) if bids else _fsl_description(image)


def described_image(description: Path) -> Path:
    """Return the largest, and so the finest, of the images of labels that FSL's XML file describes."""
    stems = [*_fsl_images(description), description.with_suffix("")]
    paths = [Path(f"{stem}{ending}") for stem in stems for ending in ("", ".nii.gz", ".nii")]
    if not (found := [path for path in paths if path.is_file()]):
        raise FileNotFoundError(
            f"{description} describes the image {stems[0]}, which is not there. Give the atlas's image of labels."
        )
    return max(found, key=lambda path: path.stat().st_size)


def _fsl_images(description: Path) -> list[Path]:
    """Return the images that FSL's XML file names, which it does without their endings."""
    return [description.parent / name for name in _FSL_IMAGE.findall(description.read_text("latin-1"))]


def _fsl_description(image: Path) -> Path | None:
    """Find FSL's XML file, which lies beside the image's folder and serves every threshold and resolution."""
    own = _FSL_VARIANT.sub("", image.name)
    for folder in image.absolute().parents[:2]:
        for path in sorted(folder.glob("*.xml")):
            with suppress(OSError):  # the folder may hold other people's files
                if any(_FSL_VARIANT.sub("", named.name) == own for named in _fsl_images(path)):
                    return path
    return None


def _standard_names(image: Path, labels: Iterable[int]) -> dict[int, str]:
    """Return BIDS's tissues, for a segmentation that holds no other labels and is not named as an atlas."""
    entities = _entities(image)
    if entities is None or any(
        entity.startswith(("atlas-", "seg-", "desc-", "hemi-")) for entity in entities
    ):
        return {}
    return dict(_TISSUES) if set(labels) <= _TISSUES.keys() else {}


def _entities(path: Path) -> set[str] | None:
    """Return the key-value pairs in the name of a discrete segmentation, or None for any other file."""
    *entities, suffix = path.name.partition(".")[0].split("_")
    return set(entities) if suffix == "dseg" else None


def _inherited(image: Path) -> Path | None:
    """Return the nearest table that has no entity that the image lacks, up to the top of its data set."""
    own = _entities(image) or set()
    for folder in image.absolute().parents:
        found = {path: _entities(path) for path in sorted(folder.glob("*dseg.tsv"))}
        fitting = {path: len(named) for path, named in found.items() if named is not None and named <= own}
        best = [path for path, count in fitting.items() if count == max(fitting.values())]
        if len(best) > 1:
            raise ValueError(f"Both {best[0]} and {best[1]} could name the regions of {image}. Keep one.")
        if best or not (_BIDS_FOLDER.match(folder.name) or _BIDS_FOLDER.match(folder.parent.name)):
            return best[0] if best else None
    return None
