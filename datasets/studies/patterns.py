"""File names made from a table's rows, such as `lesions/{participant_id}.nii.gz`."""

import glob
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Formatter

from pyrogrove.utils.paths import HEMI, existing_pair

ROW = "row"  # stands for the row's position, from 1, unless a column has that name
FETCH = "If git-annex holds the content, fetch it with `datalad get` or `git annex get`."


def is_pattern(text: str) -> bool:
    """Return whether the text is meant as a path with fields, and not as a selection of BIDS entities."""
    return "{" in text or "}" in text


class Pattern:
    """A path with `{column}` fields and perhaps `*`. A relative one starts at `folder`.

    `{hemi}` stands for both hemispheres, unless it is among the table's `columns`.
    """

    #: Further columns that `paths` takes if the table has them, and the advice for rows that share an image.
    optional: tuple[str, ...] = ()
    remedy = "Name the column that tells them apart in the pattern."

    def __init__(self, pattern: str, folder: Path, columns: Collection[str] = ()) -> None:
        try:
            self._parts = list(Formatter().parse(pattern))
        except ValueError as error:
            raise ValueError(f"The image pattern {pattern!r} has an unmatched brace.") from error
        self.text, self._folder = pattern, folder
        self._all_fields = [field for _, field, _, _ in self._parts if field is not None]
        self.paired = HEMI in self._all_fields and HEMI not in columns
        self.fields = [field for field in self._all_fields if field != HEMI or not self.paired]
        if not self.fields:
            raise ValueError(
                f"The image pattern {pattern!r} must name the column that tells the images apart, as in "
                "'maps/{participant_id}.nii.gz'. Put it in single quotes, so that the shell leaves it alone. To "
                "choose images by their BIDS entities, give the BIDS folder in place of the table."
            )

    def paths(self, cells: Mapping[str, str]) -> tuple[Path, ...]:
        """Return the file of a row, or its left and its right file. They may not exist."""
        if not self.paired:
            return (self._path(cells),)
        return existing_pair(lambda side: self._path({**cells, HEMI: side}))

    def _path(self, cells: Mapping[str, str]) -> Path:
        values = [_format(cells[name], name, spec) for _, name, spec, _ in self._parts if name is not None]
        literal = "".join(text + value for (text, *_), value in zip(self._parts, [*values, ""], strict=False))
        found = self._matches([glob.escape(value) for value in values]) if "*" in self.text else []
        if len(found) > 1:
            raise ValueError(f"{literal} matches both {found[0]} and {found[1]}. Make the pattern narrower.")
        return found[0] if found else self._folder / Path(literal).expanduser()

    def why_none(self, first_absent: Path | None) -> str:
        """End the error that no row has an image."""
        return f"the first would be {first_absent}. A relative pattern starts at the table's folder."

    def all_files(self) -> list[Path]:
        """Return the existing files that some row could name."""
        return self._matches(["*"] * len(self._all_fields)) if any(text for text, *_ in self._parts) else []

    def _matches(self, values: list[str]) -> list[Path]:
        texts = ["*".join(map(glob.escape, text.split("*"))) for text, *_ in self._parts]
        wildcard = Path("".join(text + value for text, value in zip(texts, [*values, ""], strict=False)))
        whole, chosen = str(wildcard.expanduser()), ""
        found = glob.glob(whole, root_dir=self._folder)  # noqa: PTH207 (may be absolute)
        if not found and "#" in whole:  # one of a file's maps
            whole, chosen = whole.rpartition("#")[0], f"#{self.text.rpartition('#')[2]}"
            found = glob.glob(whole, root_dir=self._folder)  # noqa: PTH207
        return sorted(self._folder / f"{name}{chosen}" for name in found)


def _format(cell: str, field: str, spec: str | None) -> str:
    try:
        return format(int(cell) if spec and spec.endswith("d") else cell, spec or "")
    except ValueError as error:
        raise ValueError(f"Cannot write {cell!r} as {{{field}:{spec}}} in the image pattern.") from error
