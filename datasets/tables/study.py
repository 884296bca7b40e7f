"""A study: a table of participants, joined by id to their images."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pyrogrove.datasets import messages
from pyrogrove.datasets.rows.ranges import FEWEST_ROWS
from pyrogrove.datasets.rows.summaries import computed_summaries, labelled_summaries
from pyrogrove.datasets.tables.cells import as_label, holds_codes, holds_dates, mostly_distinct
from pyrogrove.datasets.tables.events import check_follow_up, read_events
from pyrogrove.datasets.tables.groupings import id_columns, id_level, people_of
from pyrogrove.datasets.tables.identifiers import names_people
from pyrogrove.datasets.tables.long_format import refuse_split_rows
from pyrogrove.datasets.tables.patterns import ROW, Pattern, exists
from pyrogrove.datasets.tables.table import Recode, Table
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.paths import SIDES

# In order of preference, as letters and digits only.
_ID_NAMES = ("participantid", "subjectid", "patientid", "participant", "subject", "id")
_FEWEST_REPEATED = 3  # ids that show visits. Fewer may be rows that were entered twice.
_COMPARED = 100  # columns that show whether a row is a summary
_NOT_A_LETTER = re.compile(r"[\W_]")
_UNNAMED = "column 1"  # the index that R or pandas wrote

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Layout:
    """How a study's table was read, so that new cases can be read alike.

    `kinds` gives each covariate or feature as "number", "text" or "category". `decimal` is the mark that its
    numbers had, if any had one. `images` is the one pattern, or several by their columns in `X`. `common_recode`
    is internal: the rules that changed several rows of a predictor or the outcome, and so describe no one person.
    """

    outcome: str
    id_column: str | None
    images: str | dict[str, str] | None
    kinds: dict[str, str]
    recode: dict[str, dict[str, str]]
    decimal: str | None = None
    common_recode: dict[str, dict[str, str]] | None = None

    @property
    def patterns(self) -> dict[str, str]:
        """By their columns in `X`."""
        return _by_column(self.images)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The usable rows of a study, in natural order of id (sub-2 before sub-10).

    Attributes
    ----------
    X
        What an estimator takes: a data frame of the covariates or features, indexed by id, with the files in
        a column `image` if there are any, or in a column for each of several patterns.
    y
        The outcome, which keeps any categories and their order; with an `event`, a data frame of `time` and `event`.
    groups
        Each row's group, or None.
    left_out
        The rows that are not used: their `row` in the file, `id` and `reason`.
    notes
        Sentences on what was recoded or passed over.
    layout
        How the table was read; internal.
    """

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    groups: pd.Series | None
    left_out: pd.DataFrame
    notes: tuple[Finding, ...]
    layout: Layout
    _random: tuple[str, ...] = ()

    @property
    def caveats(self) -> tuple[Finding, ...]:
        """What about the rows makes a fit's probabilities too sure."""
        if (
            self.groups is None
            or self._random
            or people_of(self.X)
            or self.groups.is_unique
            or (self.y.groupby(self.groups.to_numpy()).nunique() > 1).any(axis=None)
        ):
            return ()
        return (messages.repeated_measures(),)

    def __repr__(self) -> str:
        return f"<Study of {self.layout.outcome!r}: {len(self.y):,} rows used, {len(self.left_out):,} in `left_out`>"


def read_study(
    table: TableSource,
    *,
    outcome: str,
    images: _Path | Mapping[str, _Path] | None = None,
    covariates: Sequence[str] = (),
    groups: str | None = None,
    id_column: str | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    recode: Recode | None = None,
    decimal: str | None = None,
    event: str | None = None,
    random_effects: Sequence[str] = (),
) -> Study:
    """Read a table, and find each row's image. Rows with no outcome or no image are listed in `left_out`.

    Parameters
    ----------
    table
        Delimited text, a workbook, or an SPSS, Stata, SAS, Parquet or Feather file, which may be compressed; or a
        data frame of pandas, polars or Arrow.
    outcome
        The column to predict.
    images
        A path with column names in braces, such as "lesions/{participant_id}.nii.gz". A relative one starts
        at the table's folder. `{row}` is a row's position, from 1, and `*` matches any text. `{hemi}` finds the
        left and the right file, as lh and rh, L and R, or left and right. For several images a subject, give a
        dictionary of such paths, and its keys to the estimator's `image_columns`.
    covariates
        The columns to use beside the images. Without images: the features, by default all other columns
        but those of dates.
    groups
        The column of sites, families or subjects that cross-validation must keep together.
    id_column
        The column that names the rows. By default `participant_id` or the like, else the first in `images`.
    exclude
        Columns not to use as features.
    categorical
        Columns to read as labels though they hold numbers or dates. The outcome may be one, and then has no order.
    recode
        Replacements by column, such as `{"age": {"89+": 89}}`.
    decimal
        "." or ",", for a file in which 1,234 could be read either way.
    event
        For survival, the column that is 1 or true where the outcome is the time of an event, and else 0 or false.
    random_effects
        Columns to put in `X` as labels, for an estimator's `random_effects`. The id may be one, and may then repeat.
    """
    covariates, exclude, categorical, random_effects = (
        [n] if isinstance(n, str) else n for n in (covariates, exclude, categorical, random_effects)
    )
    outcomes = [outcome] if event is None else [outcome, event]
    source = Table(table, recode=recode, decimal=decimal, expected=[outcome])
    source.notes += [messages.nothing_to_recode(name, old) for name, old in source.idle_recodings]
    for name in (*outcomes, *covariates, *exclude, *categorical, *random_effects):
        source.cells(name)
    for name in outcomes:
        if name in (*covariates, groups, *random_effects) or event == outcome:
            raise ValueError(f"{name!r} is the outcome, so it cannot also be a covariate or the groups.")
    patterns = _patterns(images, source)
    id_column = id_column or _find_id(
        source, patterns, [*outcomes, *(name for name in covariates if name not in random_effects)]
    )
    ids = _ids(source, id_column)
    reasons = pd.Series(None, ids.index, dtype=object)
    files = {name: _find_images(source, pattern, reasons, name) for name, pattern in patterns.items()}
    for name in reversed(outcomes):
        reasons[source.text(name).isna()] = f"no {name}"
    others = [name for name in source.columns if name not in (*outcomes, id_column, groups)]
    unused, labels = {*exclude, *random_effects}, set(categorical)
    names = [name for name in covariates or ([] if images else others) if name not in unused]
    if not covariates and (
        dates := [n for n in names if n not in labels and holds_dates(source.cells(n), n)]
    ):
        source.notes.append(messages.date_columns(dates))
        names = [name for name in names if name not in dates]
    if event is not None:
        check_follow_up(source, outcome, event)
    refuse_split_rows(source, outcome, names, id_column)
    left_out = _leave_out(
        source, ids, reasons, f"has both {outcome!r} and an image" if images else "has an outcome"
    )
    _refuse_labelled_summaries(source, id_column)
    ids = ids[source.lines]
    if id_column:
        source.keep([line for line, _ in sorted(ids.items(), key=lambda item: _natural(item[1]))])
        ids = ids[source.lines]
    visits = id_level(pd.Index(ids)) and ids[ids.duplicated()].nunique() >= _FEWEST_REPEATED
    if id_column != groups and id_column not in random_effects and not visits:
        remedy = f"Remove one, keep them together with --groups {id_column}, or model them with --random {id_column}."
        _refuse_repeats(ids, f"the id in {id_column!r}", remedy)
    for own in files.values() if id_column != groups else ():
        _refuse_repeats(
            own[ids.index].map(str), "the image", "Name the column that tells them apart in the pattern."
        )

    if not names and not images:
        raise ValueError(
            f"No column of {source.name} is left to predict {outcome!r} from. Did you mean --images?"
        )
    names, labels = [*names, *random_effects], labels | set(random_effects)
    names += [  # the estimator gives them random intercepts
        name
        for name in source.columns
        if name not in (*names, *outcomes, *exclude, id_column) and names_people(name, len(ids))
        if id_columns(source.text(name).to_frame(name)) and not source.text(name).hasnans
    ]
    if taken := patterns.keys() & set(names):
        raise ValueError(
            f"A covariate cannot be called {min(taken)!r}, as the images are. Rename one of them."
        )
    kinds, columns = {}, {}
    for name in names:
        kinds[name] = "category" if name in labels else _kind(source, name)
        columns[name] = _column(source, name, kinds[name])
    values = (
        source.labels(outcome) if outcome in categorical else _outcome(source, outcome, event is not None)
    )
    y = pd.Series(values, pd.Index(ids), values.dtype, outcome)
    grouping = None if groups is None else source.text(groups).set_axis(pd.Index(ids))
    if grouping is not None and grouping.isna().any():
        raise ValueError(f"The group {groups!r} is missing for {grouping.isna().idxmax()}. Fill it in.")
    changes = {
        name: {str(old): str(new) for old, new in pairs.items()} for name, pairs in (recode or {}).items()
    }
    X = _inputs(columns, ids, files)
    texts = {name: pattern.text for name, pattern in patterns.items()}
    layout = Layout(
        outcome,
        id_column,
        texts["image"] if list(texts) == ["image"] else texts or None,
        kinds,
        changes,
        source.mark_read,
        _common_rules(source, {*kinds, *outcomes} - {*random_effects}),
    )
    _refuse_computed_summaries(source, X, y, id_column)
    if event is not None:
        y = pd.DataFrame({"time": y.to_numpy(), "event": read_events(source, event)}, y.index)
    return Study(X, y, grouping, left_out, tuple(source.notes), layout, tuple(random_effects))


def read_new_cases(
    table: TableSource,
    layout: Layout,
    *,
    recode: Recode | None = None,
    decimal: str | None = None,
    optional: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """`X`, `left_out` and `notes` of a table to predict, read as `layout` says and kept in the file's order.

    It may lack the `optional` columns.
    """
    fields = [field for text in layout.patterns.values() for field in Pattern(text, Path()).fields]
    expected = [*layout.kinds, *fields, *filter(None, [layout.id_column])]
    columns = Table(table, expected=expected).columns
    changes: dict[str, Any] = {name: pairs for name, pairs in layout.recode.items() if name in columns}
    changes |= {name: {**changes.get(name, {}), **pairs} for name, pairs in (recode or {}).items()}
    source = Table(table, recode=changes, decimal=decimal, earlier_decimal=layout.decimal, expected=expected)
    patterns = _patterns(layout.images, source)
    id_column = (
        layout.id_column if layout.id_column in columns else _find_id(source, patterns, list(layout.kinds))
    )
    ids = _ids(source, id_column)
    reasons = pd.Series(None, ids.index, dtype=object)
    files = {name: _find_images(source, pattern, reasons, name) for name, pattern in patterns.items()}
    left_out = _leave_out(source, ids, reasons, "has an image")
    _refuse_labelled_summaries(source, id_column)
    values = {
        name: _column(source, name, kind)
        for name, kind in layout.kinds.items()
        if name in columns or name not in optional
    }
    return _inputs(values, ids[source.lines], files), left_out, source.notes


def _by_column(images: Any) -> dict[str, str]:
    named = images if isinstance(images, Mapping) else {} if images is None else {"image": images}
    return {name: os.fspath(pattern) for name, pattern in named.items()}


def _patterns(images: Any, source: Table) -> dict[str, Pattern]:
    return {name: Pattern(text, source.folder, source.columns) for name, text in _by_column(images).items()}


def _common_rules(source: Table, columns: set[str]) -> dict[str, dict[str, str]]:
    rules: dict[str, dict[str, str]] = {}
    for column, old, new, rows in (note.facts.values() for note in source.notes if note.kind == "recoded"):
        if (
            column in columns
            and rows >= FEWEST_ROWS
            and not names_people(column, source.text(column).nunique())
        ):
            rules.setdefault(column, {})[str(old)] = str(new)
    return rules


def _find_id(source: Table, patterns: dict[str, Pattern], taken: list[str]) -> str | None:
    used = set(taken)
    free = {_NOT_A_LETTER.sub("", name.lower()): name for name in source.columns if name not in used}
    named = [free[name] for name in _ID_NAMES if name in free]
    rows = len(source.lines)
    named += [name for name in free.values() if names_people(name, rows) and source.text(name).is_unique]
    if not named and _UNNAMED in free.values() and source.text(_UNNAMED).is_unique:
        source.notes.append(messages.unnamed_id())
        return _UNNAMED
    fields = [field for pattern in patterns.values() for field in pattern.fields if field in source.columns]
    return next(iter(named + fields), None)


def _ids(source: Table, id_column: str | None) -> pd.Series:
    if id_column is None:
        return pd.Series(source.lines.map(str), source.lines, name="row", dtype=object)
    return source.text(id_column).fillna("")


def _natural(text: str) -> list[tuple[int, str]]:
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", text)]


def _find_images(source: Table, pattern: Pattern, reasons: pd.Series, column: str) -> pd.Series:
    """Each row's file, or pair of files. A row without one gets its reason."""
    if ROW in pattern.fields and ROW not in source.columns and source.first_gap:
        raise ValueError(
            f"Line {source.first_gap} of {source.name} holds no case, so {{row}} could count it or not. Remove "
            "that line, or name the images by a column of ids."
        )
    positions = pd.Series(np.arange(1, len(reasons) + 1), reasons.index).map(str)
    fields = {
        f: positions if f == ROW and f not in source.columns else source.text(f) for f in pattern.fields
    }
    files, used, tried = pd.Series(None, reasons.index, dtype=object), set[str](), None
    for row, cells in pd.DataFrame(fields).iterrows():
        if cells.isna().any():
            reasons[row] = f"no {cells.isna().idxmax()}"
        elif all(found := list(map(exists, paths := pattern.paths(cells.to_dict())))):
            used.update(names := tuple(str(path.absolute()) for path in paths))
            files.at[row] = names if pattern.paired else names[0]
        else:
            lacking = f"{SIDES[found.index(False)]} hemisphere of the {column}" if any(found) else column
            reasons[row], tried = f"no {lacking}", tried or paths[found.index(False)]
    if files.isna().all() and tried is None:
        raise FileNotFoundError(
            f"No row of {source.name} can name its image: the first has {reasons.iloc[0]}."
        )
    if files.isna().all():
        raise FileNotFoundError(
            f"No row of {source.name} has an image; the first would be {tried}. A relative pattern starts at "
            "the table's folder."
        )
    if spare := sorted({str(path.absolute()) for path in pattern.all_files()} - used):
        source.notes.append(messages.spare_images(source.name, len(spare), Path(spare[0]).name))
    return files


def _leave_out(source: Table, ids: pd.Series, reasons: pd.Series, lacking: str) -> pd.DataFrame:
    gone = reasons.notna()
    if gone.all():
        raise ValueError(f"No row of {source.name} {lacking}.")
    source.keep(source.lines[~gone])
    return pd.DataFrame({"id": ids[gone], "reason": reasons[gone]}).rename_axis("row").reset_index()


def _refuse_repeats(values: pd.Series, what: str, remedy: str) -> None:
    repeated = values[values.duplicated(keep=False) & (values != "")]
    if len(repeated):
        first, second = sorted(repeated.index[repeated == repeated.iloc[0]])[:2]
        raise ValueError(f"Rows {first} and {second} repeat {what}, {repeated.iloc[0]!r}. {remedy}")


def _refuse_labelled_summaries(source: Table, id_column: str | None) -> None:
    """The label may stand in the first column, where a row has no id."""
    for name in filter(None, {next(iter(source.columns), None): 0, id_column: 0}):
        labels, ids = source.cells(name), source.cells(id_column or name)
        if rows := [row for row in labelled_summaries(labels) if ids[row] in ("", labels[row])]:
            raise ValueError(
                f"Line {source.lines[rows[0]]} of {source.name} looks like a summary ({labels[rows[0]]!r}), not a "
                f"case. Remove {'it' if len(rows) == 1 else f'all {len(rows)} such lines'}; if it is a case, give "
                "it another label."
            )


def _refuse_computed_summaries(source: Table, X: pd.DataFrame, y: pd.Series, id_column: str | None) -> None:
    """A row with an id like the others' is a case. One that lacks such an id needs little evidence."""
    order = source.lines.argsort()
    numbered = y.index[order].str.contains(r"\d")
    nameless = ~numbered if numbered.mean() > 0.5 else y.index[order] == ""
    nameless = nameless if id_column else np.ones(len(y), bool)
    if not nameless.any():
        return
    parts = X.iloc[:, -_COMPARED:], y.to_frame()
    numbers = np.hstack([part.select_dtypes("number").to_numpy(float) for part in parts])[order]
    found = computed_summaries(numbers, np.flatnonzero(nameless).tolist())
    if rows := [row for row in found if nameless[row]]:
        raise ValueError(
            f"Line {source.lines[order[rows[0]]]} of {source.name} holds the sums or means of other lines, so it "
            "looks like a summary, not a case. Remove it; if it is a case, give it an id like the others."
        )


def _outcome(source: Table, name: str, times: bool) -> np.ndarray | pd.Categorical:
    source.refuse_dates(name)
    if times or (categories := source.categories(name)) is None:
        return source.numbers(name) if source.holds_numbers(name) else source.labels(name)
    if source.levels[name].ordered is None:
        source.notes.append(messages.order_of_codes(name, categories.categories.tolist()))
    return categories if categories.ordered else categories.remove_unused_categories()


def _kind(source: Table, name: str) -> str:
    source.refuse_dates(name)
    if source.categories(name) is not None:
        text = source.text(name)
        return "text" if mostly_distinct(text.nunique(), text.count()) else "category"
    if not source.holds_numbers(name):
        return "text"
    if holds_codes(source.cells(name)):
        text = source.text(name)
        source.notes.append(messages.leading_zeros(name))
        # As text, codes would turn into numbers in a fold that has none with a leading zero.
        return "text" if mostly_distinct(text.nunique(), text.count()) else "category"
    return "number"


def _column(source: Table, name: str, kind: str) -> np.ndarray | pd.Series:
    if kind == "number":
        return source.numbers(name)
    if kind == "category" and (categories := source.categories(name)) is not None:
        return pd.Series(categories.rename_categories(as_label), source.lines)
    labels = pd.Series(source.labels(name), source.lines, object)
    return labels.astype("category") if kind == "category" else labels


def _inputs(columns: dict[str, Any], ids: pd.Series, files: dict[str, pd.Series]) -> pd.DataFrame:
    images = {name: own[ids.index] for name, own in files.items()}
    return pd.DataFrame(images | columns, ids.index).set_axis(pd.Index(ids))
