"""A BIDS folder as one table, with a row for each participant or for each of their sessions."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from pyrogrove.datasets.studies import bids_tables
from pyrogrove.datasets.studies.bids_images import PARTICIPANT, SESSION, EntitySelection, index_images
from pyrogrove.datasets.studies.bids_tables import Part, read_part
from pyrogrove.datasets.studies.patterns import Pattern, is_pattern
from pyrogrove.datasets.tables.cells import MISSING, Levels, as_label
from pyrogrove.datasets.tables.table import Table
from pyrogrove.utils.findings import shortened

_OF_ONE_SESSION = re.compile(r"ses-([^.]+)\.(.+)")


@dataclass(eq=False)
class BidsTable(Table):
    """The joined tables of a BIDS folder, and the `selections` of its images by their text."""

    selections: dict[str, EntitySelection] = field(default_factory=dict)


def read_bids(
    folder: Path,
    images: Collection[str],
    needed: Collection[str],
    predictors: Collection[str] | None,
    decimal: str | None,
) -> BidsTable:
    """Join a folder's tables. The `images`, the `predictors` and any other `needed` columns decide what a row is.

    It is a session if the images differ by session, or if one of those columns is recorded only by session. Sidecars
    may declare the levels of predictors, which are None if a fit has already decided how to read them.
    """
    folder = bids_tables.roots(folder)[0]
    texts = [text for text in images if not is_pattern(text)]
    indexed = index_images(folder) if texts else []
    selections = {text: EntitySelection(text, indexed, folder) for text in texts}
    patterns = (Pattern(text, folder) for text in images if is_pattern(text))
    wanted = {*needed, *(predictors or ()), *(name for pattern in patterns for name in pattern.fields)}
    visits = [visit for selection in selections.values() for visit in selection.visits]
    chosen = {selection.session for selection in selections.values()} - {""}

    parts, hints = _participants_and_phenotypes(folder, wanted)
    people = _people(folder, parts, visits)
    unseen = wanted - {PARTICIPANT, *(name for part in parts if not part.by_session for name in part.columns)}
    imaged = any(session for _, session in visits)
    if (imaged or chosen or unseen) and (files := bids_tables.session_files(folder)):
        parts.append(bids_tables.read_sessions(files))
    of_sessions = [part for part in parts if part.by_session]
    recorded = {SESSION, *(name for part in of_sessions for name in part.columns)}

    if len(chosen) == 1 and not imaged:
        rows = people.assign(**{SESSION: min(chosen)})
    elif imaged or (unseen & recorded and not chosen):
        rows = _sessions(people, of_sessions, visits)
    else:
        rows, parts = people, [part for part in parts if not part.by_session]
        if len(chosen) > 1 and unseen & recorded:
            hints.append(
                "The images are of several sessions, so name a column's session, as in 'ses-2.score'."
            )
    columns = _joined(rows, parts, hints)
    for name in sorted(wanted - columns.keys()):
        if found := _OF_ONE_SESSION.fullmatch(name):
            then = _joined(rows.assign(**{SESSION: found[1]}), of_sessions, hints)
            if found[2] in then and any((part.keys[SESSION] == found[1]).any() for part in of_sessions):
                columns[name] = then[found[2]]

    cells = pd.DataFrame(columns).to_numpy(object, copy=True)
    table = BidsTable(
        list(columns), rows.index, cells, "\t", name=folder.name, folder=folder, selections=selections
    )
    table.decimal = decimal
    table.notes += [note for part in parts for note in part.notes]
    table.other_sheets = "".join(f" {hint}" for hint in dict.fromkeys(hints))
    if predictors is not None:
        _declare_levels(table, parts, set(predictors if images else columns) - set(needed))
    return table


def _participants_and_phenotypes(folder: Path, wanted: Collection[str]) -> tuple[list[Part], list[str]]:
    """Return the tables, and a sentence on each phenotype that cannot be read. That matters only if it is needed."""
    files, hints = bids_tables.participant_files(folder), []
    parts = [read_part(file, name) for file, name in zip(files, ("participants", "raw"), strict=False)]
    for file in bids_tables.phenotype_files(folder):
        try:
            parts.append(read_part(file, file.stem))
        except (ValueError, OSError) as error:
            hints.append(f"phenotype/{file.name} was skipped: {error}")
    return parts, hints


def _people(folder: Path, parts: Sequence[Part], visits: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Return each participant's label and the `id` as it is written, by line of participants.tsv if there is one."""
    if parts and parts[0].name == "participants":
        return (
            parts[0].keys[[PARTICIPANT]].assign(id=parts[0].cells[PARTICIPANT]).drop_duplicates(PARTICIPANT)
        )
    labels = {path.name.removeprefix("sub-") for path in folder.glob("sub-*") if path.is_dir()}
    if not (ordered := sorted(labels | {participant for participant, _ in visits})):
        raise FileNotFoundError(
            f"{folder} is a folder, but not one in BIDS: it has neither participants.tsv nor sub-* folders. Give the "
            "top of a BIDS data set, or a table's file."
        )
    return pd.DataFrame(
        {PARTICIPANT: ordered, "id": [f"sub-{x}" for x in ordered]}, range(2, len(ordered) + 2)
    )


def _sessions(people: pd.DataFrame, parts: Sequence[Part], visits: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Return a row for each session that a table or an image has, and one for each participant who has none."""
    known = pd.concat([pd.DataFrame(visits, columns=[PARTICIPANT, SESSION]), *(part.keys for part in parts)])
    known = known[known[SESSION] != ""].drop_duplicates().astype(object)
    known = known.iloc[known[SESSION].str.zfill(32).argsort(kind="stable")]  # ses-2 comes before ses-10
    rows = people.astype(object).merge(known, "left", PARTICIPANT).fillna("")
    return rows.set_axis(range(2, len(rows) + 2))


def _joined(rows: pd.DataFrame, parts: Sequence[Part], hints: list[str]) -> dict[str, pd.Series]:
    """Return the tables' columns at these rows. Those of one name are one if they agree, and else gain a prefix."""
    columns = {PARTICIPANT: rows["id"]}
    if SESSION in rows:
        columns[SESSION] = rows[SESSION].map(lambda label: label and f"ses-{label}")
    versions: dict[str, dict[Part, pd.Series]] = defaultdict(dict)
    for part in parts:
        for name, cells in part.at(rows).items():
            versions[str(name)][part] = cells
    for name, own in versions.items():
        if len(own) == 1:
            (columns[name],) = own.values()
            continue
        filled = pd.DataFrame(dict(enumerate(own.values())))
        filled = filled.mask(filled.map(str.lower).isin(MISSING))
        if filled.map(as_label, na_action="ignore").nunique(axis=1).max() <= 1:
            # A session without a value must not inherit the participant's, which may be that of the baseline.
            nearest = (
                [part.by_session for part in own] if any(part.by_session for part in own) else slice(None)
            )
            columns[name] = filled.loc[:, nearest].bfill(axis=1).iloc[:, 0].fillna("")
        else:
            columns |= (renamed := {f"{part.name}.{name}": cells for part, cells in own.items()})
            hints.append(
                f"The tables differ in {name!r}, so choose from {shortened(list(map(repr, renamed)), 6)}."
            )
    return columns


def _declare_levels(table: Table, parts: Sequence[Part], predictors: Collection[str]) -> None:
    """Mark the predictors whose numbers are codes, as their sidecars say. With two levels it makes no difference."""
    for part in parts:
        used = [name for name in part.columns if name in predictors and name in table.columns]
        for name, codes in part.levels().items() if used else ():
            cells = (
                {as_label(cell) for cell in table.cells(name) if cell.lower() not in MISSING}
                if name in used
                else set()
            )
            if len(cells) > 2 and cells <= set(codes) and table.holds_numbers(name):
                table.levels[name] = Levels(codes, False)
                text = f"Read {name!r} as labels, since {part.sidecar.name} lists its levels."
                table.note("sidecar_levels", text, column=name)
