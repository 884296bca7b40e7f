"""The folder of `pyrogrove fit`: which files a run writes, and what becomes of those of the run before."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pyrogrove.analysis import messages
from pyrogrove.cli.drafts import Draft
from pyrogrove.cli.ownership import RECORD, RECORDS, checksum, earlier_results, write_records
from pyrogrove.datasets.geometry.space import Space, map_name
from pyrogrove.datasets.images.surface_sources import needs_mesh, surface_source
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import finding
from pyrogrove.utils.writing import write_csv

MODEL, REPORT = "model.nc", "report.html"
#: All that is about single participants.
PRIVATE_PART, LEFT_OUT, ODD_ROWS, HELD_OUT, _RESUME = (
    f"{PRIVATE_FOLDER}/{name}"
    for name in ("model.private.nc", "left_out.csv", "odd_rows.csv", "held_out.csv", "resume")
)
_BESIDE = "model.private.nc"  # where `save` puts the private part of a model that an earlier version wrote
_PARTS = (MODEL, PRIVATE_PART, _BESIDE)
#: By the part of a run that writes them, in the order in which they enter the folder. Those without an ending are maps.
_FILES = {
    "fit": (PRIVATE_PART, MODEL, LEFT_OUT, ODD_ROWS),
    "features": ("features.csv",),
    "images": (
        *("clusters.csv", "regions.csv", "region_table.csv", "region_figure.pdf", "region_figure.svg"),
        *("inclusion", "selected", "effect", "effect_sd", "region_labels"),
    ),
    "atlas": ("region_effects.csv",),
    "cv": ("scores.csv", HELD_OUT),
    "stability": ("stable_regions.csv", "stability", "stable", "region_stability"),
    "report": (REPORT,),
}
#: Earlier versions kept two private tables among the rest, so a run must know them to take them away.
_ORDER = ["left_out.csv", "held_out.csv", _BESIDE, *(name for names in _FILES.values() for name in names)]
_LABELS = "region_labels"
_A_MAP = re.compile(r"(?:[lr]h\.)?(\w+)\.(?:[LR]\.)?(?:nii\.gz|d\w+\.nii|\w+\.gii|mg[hz]|curv)")

MapFiles = Callable[[str], list[str]]


def map_files(first: Any, mesh: Any, images: Sequence[str]) -> MapFiles:
    """The names of a map's files, given the `first` image of a study, and the names of a subject's `images`."""
    surface = surface_source([first], mesh).grid.surface if mesh is not None or needs_mesh([first]) else None

    def files(stem: str) -> list[str]:
        names = ["{}.nii.gz"] if surface is None else surface.file_names(stem == _LABELS)
        return [
            name.format(map_name(stem, own)) for own in (images if images[1:] else [""]) for name in names
        ]

    return files


def _kind(file: str) -> str | None:
    """Its entry in `_ORDER`, if it has one."""
    if not (parts := _A_MAP.fullmatch(file)):
        return file if file in _ORDER else None
    return max((name for name in _ORDER if f"{parts[1]}_".startswith(f"{name}_")), key=len, default=None)


def _in_order(files: Iterable[str]) -> list[str]:
    return sorted(filter(_kind, set(files)), key=lambda file: (_ORDER.index(str(_kind(file))), file))


@finding
def removed_results(folder: str, files: list[str]) -> str:
    return f"Removed {', '.join(files)} from {folder}: an earlier run wrote them, and this one does not."


class Results:
    """The files of a run that has these `parts`. Making it refuses a run that would cost the user a file."""

    def __init__(self, draft: Draft, inputs: Sequence[Path], maps: MapFiles | None, **parts: object) -> None:
        self.draft, self.resume = draft, draft.folder / _RESUME
        parts |= {"fit": True, "report": True}
        kinds = [name for part, names in _FILES.items() if parts[part] for name in names]
        self._names = [file for name in kinds for file in ([name] if "." in name or not maps else maps(name))]
        if len(set(self._names)) < len(self._names):
            raise ValueError(
                "With these names for --images, two maps would share a file. Choose other names."
            )
        draft.check(self._names, self._earlier(), inputs)
        for taken in filter(Path.is_file, (self.resume.parent, self.resume)):
            raise FileExistsError(f"{taken} is a file, and a fit needs that name for a folder. Move it.")
        draft.begin(keep=[MODEL, PRIVATE_PART])

    def path(self, name: str) -> Path:
        assert name in self._names, f"{name} was not checked against the folder"
        return self.draft.file(name)

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(table, self.path(name))

    def maps(self, space: Space, **maps: Any) -> None:
        for name, values in maps.items():
            for file in space.write(values, self.draft.path / name, labels=name == _LABELS):
                self.path(file.name)

    def publish(self, same_fit: bool) -> None:
        """Replace the earlier results. If they are of the `same_fit`, those from its splits may stay."""
        folder, earlier = self.draft.folder, self._earlier()
        new = {name: checksum(self.path(name)) for name in self._names if self.path(name).is_file()}
        # Without a record, nothing says which fit a file came from.
        lasting = (MODEL, PRIVATE_PART, *(_FILES["cv"] + _FILES["stability"]) * (folder / RECORD).is_file())
        kept = {
            name: value
            for name, value in earlier.items()
            if same_fit and _kind(name) in lasting and name not in new
        }
        leaving = [name for name in earlier if name not in kept]
        edited = [name for name in leaving if checksum(folder / name) != earlier[name]]
        if {*edited} & {*_PARTS}:  # one part of a model is of no use with another's
            edited += [name for name in leaving if name in _PARTS and name not in edited]
        write_records(self.draft, new | kept)
        self.draft.publish(
            [*RECORDS, *_in_order([*self._names, *earlier])],
            [*leaving, *(name for name in RECORDS if (folder / name).is_file())],
            edited,
            unseparated := bool(earlier) and not any(name.startswith(PRIVATE_FOLDER) for name in earlier),
        )
        if unseparated and (splits := folder / "resume").is_dir():  # they hold each row's predictions
            shutil.move(splits, tempfile.mkdtemp(prefix="earlier-", dir=self.resume.parent))
        if removed := [name for name in leaving if name not in (*self._names, *edited)]:
            warnings.warn(removed_results(str(folder), removed), stacklevel=1)
        if stale := [name for name in kept if name not in (MODEL, PRIVATE_PART)]:
            warnings.warn(messages.stale_files(str(folder), stale), stacklevel=1)

    def _earlier(self) -> dict[str, str]:
        found = earlier_results(self.draft.folder)
        if MODEL in found and (self.draft.folder / _BESIDE).is_file():
            found[_BESIDE] = ""  # no run writes it, so it counts as edited
        return {name: found[name] for name in _in_order(found)}
