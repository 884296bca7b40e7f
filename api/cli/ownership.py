"""Which files of a folder are the results of an earlier run, and not a user's own of the same names."""

import hashlib
import re
from pathlib import Path

from pyrogrove.cli.drafts import Draft
from pyrogrove.estimators.loading import load
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.writing import atomic

RECORD = ".pyrogrove.sha256"
#: The private files have a record of their own, since a short table could be guessed from its checksum.
RECORDS = (RECORD, f"{PRIVATE_FOLDER}/{RECORD}")

# A folder without a record, as the first release wrote them, is known by how its tables begin.
_CLUSTERS = r"(cluster|region,label),voxels,.*,peak_probability,mean_probability,mean_effect,sign\b"
_HEADERS = {
    "left_out.csv": r"row,id,reason\b",
    "features.csv": r"feature,inclusion_probability,monte_carlo_error,selected\b",
    "scores.csv": r"method,.*,gain,low,high,verdict\b",
    "held_out.csv": r"id,split,observed,prediction\b",
    "clusters.csv": _CLUSTERS,
    "regions.csv": _CLUSTERS,
    "stable_regions.csv": _CLUSTERS,
    "region_table.csv": r"label,(name,)?probability,sign\b",
    "region_effects.csv": r"label,name,.*\beffect,lower,upper\b",
}
_SELECTION = ("inclusion.nii.gz", "selected.nii.gz", "effect.nii.gz", "effect_sd.nii.gz")
_WRITTEN_WITH = {
    "private/left_out.csv": ("private/odd_rows.csv",),
    "clusters.csv": _SELECTION,
    "regions.csv": _SELECTION,
    "stable_regions.csv": ("stability.nii.gz", "stable.nii.gz", "region_stability.nii.gz"),
    "region_table.csv": ("region_labels.nii.gz", "region_figure.pdf", "region_figure.svg"),
}


def checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def write_records(draft: Draft, checksums: dict[str, str]) -> None:
    """In the format of `sha256sum`."""
    for record in map(Path, RECORDS):
        own = {
            Path(name).name: value for name, value in checksums.items() if Path(name).parent == record.parent
        }
        with atomic(draft.file(record.as_posix())) as partial:
            partial.write_bytes("".join(f"{value}  {name}\n" for name, value in own.items()).encode())


def recorded_results(folder: Path) -> dict[str, str]:
    """The files that the folder's records list and that are still there, with the checksums that they had."""
    listed = {
        record.removesuffix(RECORD) + name: value
        for record in RECORDS
        for value, name in re.findall(r"(?m)^([0-9a-f]{64})  ([\w.]+)\r?$", _text(folder / record))
    }
    return {name: value for name, value in listed.items() if (folder / name).is_file()}


def earlier_results(folder: Path) -> dict[str, str]:
    """What an earlier `fit` wrote, with checksums."""
    if (folder / RECORD).is_file() and (recorded := recorded_results(folder)):
        return recorded
    return {name: checksum(folder / name) for name in _recognised(folder)}


def is_report(file: Path) -> bool:
    return bool(re.search(r"pyrogrove \S+ on Python", _text(file, 2**27)))


def _recognised(folder: Path) -> set[str]:
    headers = _HEADERS | {f"private/{name}": _HEADERS[name] for name in ("left_out.csv", "held_out.csv")}
    names = {name for name, header in headers.items() if re.match(header, _text(folder / name))}
    left_out = any(name.endswith("left_out.csv") for name in names)
    try:
        fitted_here = getattr(load(folder / "model.nc"), "_run", None) is not None
    except (OSError, ValueError):  # none, damaged, or of a family that is not defined now
        fitted_here = left_out
    if not fitted_here and not left_out:
        return set()
    names |= {name for table in names for name in _WRITTEN_WITH.get(table, ())}
    names |= {"model.nc", "private/model.private.nc"} if fitted_here else set()
    names |= {"report.html"} if is_report(folder / "report.html") else set()
    return {name for name in names if (folder / name).is_file()}


def _text(file: Path, most: int = 2**16) -> str:
    if not file.is_file():
        return ""
    with file.open("rb") as content:
        return content.read(most).decode(errors="replace")
