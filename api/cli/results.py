"""The folder of `pyrogrove fit`: which files a run writes, and what becomes of those of the run before.

A run lists its files, with their checksums, in a record. Only a file that is listed there is ever replaced or removed.
"""

import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pyrogrove.cli.drafts import Draft, checksum, read_records
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.utils.writing import write_csv

MODEL, REPORT, VIEWER = "model.nc", "report.html", "viewer.html"
PRIVATE_PART = f"{PRIVATE_FOLDER}/model.private.nc"
LEFT_OUT = f"{PRIVATE_FOLDER}/left_out.csv"
ODD_ROWS = f"{PRIVATE_FOLDER}/odd_rows.csv"
HELD_OUT = f"{PRIVATE_FOLDER}/held_out.csv"
#: The private files have a record of their own, since a short table could be guessed from its checksum.
_RECORDS = (".pyrogrove.sha256", f"{PRIVATE_FOLDER}/.pyrogrove.sha256")
_BESIDE = "model.private.nc"  # where `save` puts the private part if a user saves the model again
#: The results of each part of a run, in the order in which they enter the folder. Names without an ending are maps.
_FILES = {
    "fit": (PRIVATE_PART, MODEL, LEFT_OUT, ODD_ROWS),
    "features": ("features.csv",),
    "images": (
        *("clusters.csv", "region_table.csv", "region_figure.pdf", "region_figure.svg", VIEWER),
        *("inclusion", "selected", "effect", "effect_sd", "region_labels"),
    ),
    "atlas": ("regions.csv", "region_effects.csv"),
    "moderators": ("moderator_effects.csv",),
    "cv": ("scores.csv", HELD_OUT),
    "stability": ("stable_regions.csv", "stability", "stable", "region_stability"),
    "report": (REPORT,),
}
#: This finds a result's name in a file's, where a map may add a hemisphere in front, and an image's name behind.
_A_RESULT = re.compile(rf"\b({'|'.join(Path(name).stem for names in _FILES.values() for name in names)})[._]")


def recorded_results(folder: Path) -> dict[str, str]:
    """Return the results that the folder's records list and that are still there, with their recorded checksums."""
    listed = read_records(folder, _RECORDS)
    return {name: x for name, x in listed.items() if _A_RESULT.search(name) and (folder / name).is_file()}


class Results:
    """The files of one run. Creating it refuses a run that would cost the user a file.

    `map_files` gives the files of a map, as `Space.file_names` will. `parts` says which parts of `_FILES` the run has.
    """

    def __init__(self, draft: Draft, inputs: Sequence[Path], map_files: Any, **parts: object) -> None:
        self.draft, self._map_files = draft, map_files
        self.resume = draft.folder / PRIVATE_FOLDER / "resume"
        self._names = self._files_of(part for part in _FILES if parts.get(part, True))
        if len(set(self._names)) < len(self._names):
            raise ValueError(
                "With these names for --images, two maps would share a file. Choose other names."
            )
        draft.restore(_RECORDS)
        draft.check(self._names, self._earlier(), inputs)
        for taken in filter(Path.is_file, (self.resume.parent, self.resume)):
            raise FileExistsError(f"{taken} is a file, and a fit needs that name for a folder. Move it.")
        draft.begin(keep=[MODEL, PRIVATE_PART])

    def path(self, name: str) -> Path:
        """Return the path at which to draft a result."""
        assert name in self._names, f"{name} was not checked against the folder"
        return self.draft.file(name)

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(table, self.path(name))

    def maps(self, space: Space, **maps: Any) -> None:
        for name, values in maps.items():
            for file in space.write(values, self.draft.path / name, labels=name == "region_labels"):
                self.path(file.name)  # asserts that the file was expected

    def publish(self, same_fit: bool) -> None:
        """Replace the earlier results. If they are of the `same_fit`, its model and validation results may stay."""
        folder, earlier = self.draft.folder, self._earlier()
        new = {name: checksum(self.path(name)) for name in self._names if self.path(name).is_file()}
        lasting = [MODEL, PRIVATE_PART, *self._files_of(["cv", "stability"])] if same_fit else []
        kept = {name: earlier[name] for name in lasting if name in earlier and name not in new}
        leaving = [name for name in earlier if name not in kept]
        edited = {name for name in leaving if checksum(folder / name) != earlier[name]}
        model_parts = {MODEL, PRIVATE_PART, _BESIDE}.intersection(leaving)
        if edited & model_parts:  # one part of a model is of no use without the other
            edited |= model_parts
        self.draft.write_records(_RECORDS, new | kept)
        dropped = [name for name in leaving if name not in self._names]
        records = [name for name in _RECORDS if (folder / name).is_file()]
        # A folder of version 0.2.0 has the participants' data at its top, where they must not stay.
        all_private = bool(earlier) and not any(name.startswith(PRIVATE_FOLDER) for name in earlier)
        self.draft.publish([*_RECORDS, *dropped, *self._names], leaving + records, edited, all_private)
        if all_private and (folder / "resume").is_dir():
            shutil.move(folder / "resume", tempfile.mkdtemp(prefix="earlier-", dir=self.resume.parent))
        if removed := [name for name in dropped if name not in edited]:
            text = f"Removed {', '.join(removed)} from {folder}: an earlier run wrote them, and this one does not."
            warn(Finding(text, "removed_results", {"folder": str(folder), "files": removed}))
        if stale := [name for name in kept if name not in (MODEL, PRIVATE_PART)]:
            text = f"{folder} also holds {', '.join(stale)} from an earlier run."
            warn(Finding(text, "stale_files", {"folder": str(folder), "files": stale}))

    def _files_of(self, parts: Iterable[str]) -> list[str]:
        files: list[str] = []
        for name in (name for part in parts for name in _FILES[part]):
            is_map = "." not in name and self._map_files
            files += self._map_files(name, name == "region_labels") if is_map else [name]
        return files

    def _earlier(self) -> dict[str, str]:
        found = recorded_results(self.draft.folder)
        if MODEL in found and (self.draft.folder / _BESIDE).is_file():
            found[_BESIDE] = ""  # no run writes it, so it counts as edited and is set aside
        return found
