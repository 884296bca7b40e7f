"""The tables of a BIDS folder: its participants, their sessions and their phenotypes."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pyrogrove.datasets.studies.bids_images import PARTICIPANT, SESSION
from pyrogrove.datasets.studies.patterns import FETCH
from pyrogrove.datasets.tables.cells import MISSING
from pyrogrove.datasets.tables.sheets import read_sheet
from pyrogrove.utils.findings import Finding

_PREFIXES = {PARTICIPANT: "sub-", SESSION: "ses-"}


@dataclass(frozen=True, eq=False)
class Part:
    """One table's cells as text, by line. Its `keys` hold each row's labels without their `sub-` and `ses-`."""

    name: str
    cells: pd.DataFrame
    keys: pd.DataFrame
    sidecar: Path
    notes: Sequence[Finding] = ()

    @property
    def by_session(self) -> bool:
        return SESSION in self.keys

    @property
    def columns(self) -> list[str]:
        return [name for name in self.cells if name not in _PREFIXES]

    def at(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the cells of the participants, or of the sessions, that `rows` has the labels of."""
        own = self.cells[self.columns].set_axis(pd.MultiIndex.from_frame(self.keys))
        return own.reindex(pd.MultiIndex.from_frame(rows[list(self.keys)]), fill_value="").set_axis(
            rows.index
        )

    def levels(self) -> dict[str, list[str]]:
        """Return the codes of each column for which the JSON sidecar lists `Levels`."""
        if not self.sidecar.is_file():
            return {}
        try:
            described = dict(json.loads(self.sidecar.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.sidecar} is not a valid JSON sidecar ({error}).") from error
        listed = {name: x.get("Levels") for name, x in described.items() if isinstance(x, dict)}
        return {name: list(x) for name, x in listed.items() if isinstance(x, dict) and name in self.columns}


def roots(folder: Path) -> list[Path]:
    """Return the folder, and the data set among whose derivatives it lies, if there is one."""
    folder = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100 (resolving a link would leave the data set)
    return [
        folder,
        *[above.parent for above in (folder, *folder.parents[:2]) if above.name == "derivatives"][:1],
    ]


def participant_files(folder: Path) -> list[Path]:
    return [file for root in roots(folder) if os.path.lexists(file := root / "participants.tsv")]


def phenotype_files(folder: Path) -> list[Path]:
    return [file for root in roots(folder) for file in sorted(root.glob("phenotype/[!.]*.tsv"))]


def session_files(folder: Path) -> list[Path]:
    """Return the participants' tables of sessions, from the nearest of the `roots` that has any."""
    return next(filter(None, (sorted(root.glob("sub-*/sub-*_sessions.tsv")) for root in roots(folder))), [])


def table_files(folder: Path) -> list[Path]:
    """Return every table that may be read for a BIDS folder, and the sidecars."""
    files = participant_files(folder) + phenotype_files(folder) + session_files(folder)
    described = (
        root / f"{name}.json" for root in roots(folder) for name in ("dataset_description", "sessions")
    )
    return [*files, *(file.with_suffix(".json") for file in files), *described]


def read_part(file: Path, name: str, key: str = PARTICIPANT) -> Part:
    """Read a table that must have the column `key`, and one row for each participant or session."""
    if file.is_symlink() and not file.exists():
        raise FileNotFoundError(f"{file} is a broken link. {FETCH}")
    sheet = read_sheet(file, [key], None)
    sheet.cells(key)  # which refuses a table without it
    cells = pd.DataFrame({column: sheet.cells(column) for column in sheet.names}, sheet.lines, dtype=object)
    keys = pd.DataFrame({x: cells[x].str.removeprefix(start) for x, start in _PREFIXES.items() if x in cells})
    keys = keys.mask(keys.map(str.lower).isin(MISSING), "")
    if key != SESSION and SESSION in keys and not keys[SESSION].any():
        del keys[SESSION]
    if (again := keys.duplicated()).any():
        line = again.idxmax()
        raise ValueError(
            f"Line {line} of {file} repeats {' '.join(cells.loc[line, list(keys)])!r}. Keep one row."
        )
    return Part(name, cells, keys, file.with_suffix(".json"), sheet.notes)


def read_sessions(files: Sequence[Path]) -> Part:
    """Read the participants' tables of sessions as one."""
    parts = [read_part(file, "sessions", SESSION) for file in files]
    owners = [file.parent.name.removeprefix("sub-") for file in files]
    keys = [part.keys.assign(**{PARTICIPANT: owner}) for part, owner in zip(parts, owners, strict=True)]
    return Part(
        "sessions",
        pd.concat([part.cells for part in parts], ignore_index=True).fillna(""),
        pd.concat(keys, ignore_index=True)[[PARTICIPANT, SESSION]],
        files[0].parents[1] / "sessions.json",
        [note for part in parts for note in part.notes],
    )
