"""The rows of a study's table with their ids and image files, for training and for prediction alike."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pyrogrove.datasets.features.identifiers import is_participant_id
from pyrogrove.datasets.rows.summaries import labelled_summaries
from pyrogrove.datasets.studies.bids import BidsTable
from pyrogrove.datasets.studies.bids_images import PARTICIPANT, SESSION, EntitySelection
from pyrogrove.datasets.studies.patterns import FETCH, ROW, Pattern
from pyrogrove.datasets.tables.table import Table
from pyrogrove.utils.paths import SIDES, exists

#: These names of ids are in order of preference, and are written with letters and digits only.
_ID_NAMES = ("participantid", "subjectid", "patientid", "participant", "subject", "id")
_UNNAMED = "column 1"  # the index that R or pandas wrote


class Participants:
    """Each row's id and image files, and the reason why a row cannot be used. All are indexed by line.

    Without an `id_column`, one is sought among the columns that are not `taken` for other purposes.
    """

    def __init__(self, table: Table, images: Any, id_column: str | None, taken: Collection[str]) -> None:
        self.table = table
        selections = table.selections if isinstance(table, BidsTable) else {}
        self.patterns: dict[str, Pattern | EntitySelection] = {
            name: selections.get(text) or Pattern(text, table.folder, table.columns)
            for name, text in by_column(images).items()
        }
        self.id_column = id_column or self._find_id(set(taken))
        if self.id_column is None:
            self._ids = pd.Series(table.lines.map(str), table.lines, name="row", dtype=object)
        else:
            self._ids = table.text(self.id_column).fillna("")
        self.reasons = pd.Series(None, table.lines, dtype=object)
        #: Whether the rows are the sessions of a BIDS folder, of which some participant has several.
        self.are_visits = (
            isinstance(table, BidsTable) and self.id_column == PARTICIPANT and not self._ids.is_unique
        )
        self._files = {name: self._find_images(name, pattern) for name, pattern in self.patterns.items()}

    @property
    def ids(self) -> pd.Series:
        return self._ids[self.table.lines]

    @property
    def files(self) -> dict[str, pd.Series]:
        """Each row's file, or pair of files, for each image column."""
        return {name: files[self.table.lines] for name, files in self._files.items()}

    def drop_unusable(self, needed: str) -> pd.DataFrame:
        """Drop the rows that have a reason, and list them. `needed` says what a row must have, for the error."""
        unusable = self.reasons.notna()
        if unusable.all():
            raise ValueError(f"No row of {self.table.name} has {needed}.")
        dropped = pd.DataFrame({"id": self.ids[unusable], "reason": self.reasons[unusable]})
        if self.are_visits:
            dropped.insert(1, SESSION, self.table.text(SESSION)[unusable])
        self.table.keep(self.table.lines[~unusable])
        self._refuse_labelled_summaries()
        return dropped.rename_axis("row").reset_index()

    def sort_by_id(self) -> None:
        """Put the rows in natural order, in which sub-2 comes before sub-10."""
        if self.id_column:
            keys = {line: _natural(text) for line, text in self.ids.items()}
            self.table.keep(sorted(keys, key=keys.__getitem__))

    def inputs(self, kinds: Mapping[str, str]) -> pd.DataFrame:
        """Return an estimator's X, indexed by id: the image files, and the columns that `kinds` names."""
        columns = {name: self.table.column(name, kind) for name, kind in kinds.items()}
        index = pd.Index(self.ids)
        if self.are_visits:
            index = pd.MultiIndex.from_arrays([self.ids, self.table.text(SESSION).fillna("")])
        return pd.DataFrame(self.files | columns, self.table.lines).set_axis(index)

    def _find_id(self, taken: set[str]) -> str | None:
        table = self.table
        free = {re.sub(r"[\W_]", "", name.lower()): name for name in table.columns if name not in taken}
        named = [free[name] for name in _ID_NAMES if name in free]
        like_ids = (name for name in free.values() if is_participant_id(name, len(table.lines)))
        named += [name for name in like_ids if table.text(name).is_unique]
        if not named and _UNNAMED in free.values() and table.text(_UNNAMED).is_unique:
            table.note("unnamed_id", "Took the unnamed first column as the id.")
            return _UNNAMED
        named += [name for pattern in self.patterns.values() for name in pattern.fields]
        return next((name for name in named if name in table.columns), None)

    def _find_images(self, column: str, pattern: Pattern | EntitySelection) -> pd.Series:
        """Find each row's file, or pair of files. A row without one gets its reason."""
        table = self.table
        files, used, first_absent = pd.Series(None, table.lines, dtype=object), set[str](), None
        fields = {name: self._field(name) for name in pattern.fields}
        fields |= {name: table.text(name).fillna("") for name in pattern.optional if name in table.columns}
        broken = []
        for line, cells in pd.DataFrame(fields).iterrows():
            if cells.isna().any():
                self.reasons[line] = f"no {cells.isna().idxmax()}"
                continue
            paths = pattern.paths(cells.to_dict())
            found = [exists(path) for path in paths]
            if all(found):
                names = tuple(str(path.absolute()) for path in paths)
                files.at[line] = names if pattern.paired else names[0]
                used.update(names)
            else:
                absent = found.index(False)
                lacking = f"{SIDES[absent]} hemisphere of the {column}" if any(found) else column
                self.reasons[line] = f"no {lacking}"
                first_absent = first_absent or paths[absent]
                if paths[absent].is_symlink():
                    self.reasons[line] = f"a broken link as the {lacking}"
                    broken.append(paths[absent])
        if broken:
            text = f"Images that are broken links: {len(broken):,}. {FETCH}"
            if not used:
                raise FileNotFoundError(f"{text} The first is {broken[0]}.")
            table.note("broken_links", text, images=len(broken))
        if not used and first_absent is None:
            raise FileNotFoundError(
                f"No row of {table.name} can name its image: the first has {self.reasons.iloc[0]}."
            )
        if not used:
            raise FileNotFoundError(f"No row of {table.name} has an image; {pattern.why_none(first_absent)}")
        if spare := sorted({str(path.absolute()) for path in pattern.all_files()} - used):
            example = Path(spare[0]).name
            text = f"Images with no row in {table.name}: {len(spare):,}, such as {example}."
            table.note("spare_images", text, file=table.name, images=len(spare), example=example)
        return files

    def _field(self, name: str) -> pd.Series:
        """Return the text that replaces a pattern's `{name}` in each row."""
        table = self.table
        if name != ROW or ROW in table.columns:
            return table.text(name)
        if table.first_blank:
            raise ValueError(
                f"Line {table.first_blank} of {table.name} holds no case, so {{row}} could count it or not. "
                "Remove that line, or name the images by a column of ids."
            )
        return pd.Series(range(1, len(table.lines) + 1), table.lines).map(str)

    def _refuse_labelled_summaries(self) -> None:
        """Refuse a row with a label such as "Mean" as its id, or in the first column if the row has no id."""
        table = self.table
        for name in filter(None, dict.fromkeys([next(iter(table.columns), None), self.id_column])):
            labels, ids = table.cells(name), table.cells(self.id_column or name)
            if rows := [row for row in labelled_summaries(labels) if ids[row] in ("", labels[row])]:
                raise ValueError(
                    f"Line {table.lines[rows[0]]} of {table.name} looks like a summary ({labels[rows[0]]!r}), not a "
                    f"case. Remove {'it' if len(rows) == 1 else f'all {len(rows)} such lines'}; if it is a case, give "
                    "it another label."
                )


def by_column(images: Any) -> dict[str, str]:
    """Turn the `images` argument of `read_study` into a pattern for each image column of X."""
    if images is None:
        return {}
    named = images if isinstance(images, Mapping) else {"image": images}
    return {name: os.fspath(pattern) for name, pattern in named.items()}


def _natural(text: str) -> list[tuple[int, str]]:
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", text)]
