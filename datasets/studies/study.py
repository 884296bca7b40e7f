"""A study: a table of participants, joined by id to their images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pyrogrove.datasets.features.groupings import id_columns, participant_codes
from pyrogrove.datasets.features.identifiers import is_participant_id
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS
from pyrogrove.datasets.studies.bids import read_bids
from pyrogrove.datasets.studies.participants import Participants, by_column
from pyrogrove.datasets.studies.patterns import Pattern
from pyrogrove.datasets.studies.study_checks import (
    refuse_computed_summaries,
    refuse_long_format,
    refuse_repeats,
)
from pyrogrove.datasets.studies.survival import check_follow_up, read_events
from pyrogrove.datasets.tables.cells import holds_dates
from pyrogrove.datasets.tables.sheets import read_sheet
from pyrogrove.datasets.tables.table import Recode, Table
from pyrogrove.utils.findings import Finding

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
        """The image patterns, by their columns in `X`."""
        return by_column(self.images)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The usable rows of a study, in natural order of id (sub-2 before sub-10). `read_study` returns one.

    Attributes
    ----------
    X : pandas.DataFrame
        What an estimator takes: the covariates or features, indexed by id. Image files are in a column `image`, or in a
        column for each of several patterns. The sessions of a BIDS folder are a second level of the index.
    y : pandas.Series or pandas.DataFrame
        The outcome, which keeps any categories and their order. With an `event`, it has the columns `time` and `event`.
    groups : pandas.Series or None
        Each row's group, for cross-validation.
    left_out : pandas.DataFrame
        The rows that are not used, with their `row` in the file, their `id` and the `reason`.
    notes : tuple of Finding
        What the reader recoded or skipped.
    layout : Layout
        Internal: how the table was read, so that new cases can be read in the same way.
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
        """Warnings about the design that make a fit's inclusion probabilities overconfident.

        Returns
        -------
        tuple of Finding
            One finding if the rows of each group share an outcome and no random effect models that; otherwise empty.
        """
        if self.groups is None or self._random or participant_codes(self.X) or self.groups.is_unique:
            return ()
        varies_within_groups = (self.y.groupby(self.groups.to_numpy()).nunique() > 1).any(axis=None)
        text = (
            "The rows of a group share one outcome, like repeated scans of a subject, but the fit takes them as "
            "independent. Held-out scores are sound; the selection is not, and can find regions in pure noise. "
            "To select, name the groups in `random_effects`, or average each subject's rows first."
        )
        return () if varies_within_groups else (Finding(text, "repeated_measures"),)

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
    """Read a study's table, and find each row's image. Rows with no outcome or no image are listed in `left_out`.

    Parameters
    ----------
    table : str, path-like or data frame
        Delimited text, a workbook, or an SPSS, Stata, SAS, Parquet or Feather file, which may be compressed; or a data
        frame of pandas, polars or Arrow. A folder is read as BIDS: its `participants.tsv` is joined to the tables of
        sessions and phenotypes, and each session that has images of its own is a row.
    outcome : str
        The column to predict.
    images : str, path-like or dict, default=None
        A path with column names in braces, such as "lesions/{participant_id}.nii.gz". A relative one starts at the
        table's folder. `{row}` is a row's position, from 1, and `*` matches any text. `{hemi}` finds the left and the
        right file, as lh and rh, L and R, or left and right. If each subject has several images, give a dictionary of
        such paths, and pass its keys to the estimator's `image_columns`. In a BIDS folder, a name without braces
        selects images by their pipeline, entities and suffix, as "lesions/space-MNI152NLin6Asym_label-L_mask" does.
    covariates : sequence of str, default=()
        The columns to use beside the images. Without images these are the features, which by default are all other
        columns except those of dates.
    groups : str, default=None
        The column of sites, families or subjects that cross-validation must keep together.
    id_column : str, default=None
        The column that names the rows. By default it is `participant_id` or a similar name, or else the first column in
        `images`.
    exclude : sequence of str, default=()
        Columns not to use as features.
    categorical : sequence of str, default=()
        Columns to read as labels although they hold numbers or dates. The outcome may be one, and then has no order.
    recode : dict, default=None
        Replacements by column, such as `{"age": {"89+": 89}}`.
    decimal : {".", ","}, default=None
        The decimal mark, for a file in which 1,234 could be read either way. By default the file must show it.
    event : str, default=None
        For a survival outcome, the column that is 1 or true where the outcome is the time of an event, and 0 or false
        where it is censored.
    random_effects : sequence of str, default=()
        Columns to put in `X` as labels, for an estimator's `random_effects`. The id may be one, and may then repeat.

    Returns
    -------
    Study
        The inputs `X` and the outcome `y` for an estimator, with the rows that were left out and the reader's notes.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyrogrove.datasets import read_study
    >>> table = pd.DataFrame({"id": ["s1", "s2", "s3"], "age": ["61", "89+", "74"], "score": [12, 7, None]})
    >>> study = read_study(table, outcome="score", recode={"age": {"89+": 89}})
    >>> study.X["age"].tolist()
    [61, 89]
    >>> study.left_out["reason"].tolist()
    ['no score']
    """
    covariates, exclude, categorical, random_effects = (
        [n] if isinstance(n, str) else list(n) for n in (covariates, exclude, categorical, random_effects)
    )
    outcomes = [outcome] if event is None else [outcome, event]
    if folder := _folder(table):
        named = [*covariates, *random_effects, *filter(None, [groups, id_column])]
        source: Table = read_bids(folder, by_column(images).values(), outcomes, named, decimal)
    else:
        source = read_sheet(table, [outcome], decimal)
    source.clean(recode or {})
    for name in (*outcomes, *covariates, *exclude, *categorical, *random_effects):
        source.cells(name)  # which refuses a column that does not exist
    for name in outcomes:
        if name in (*covariates, groups, *random_effects) or event == outcome:
            raise ValueError(f"{name!r} is the outcome, so it cannot also be a covariate or the groups.")
    rows = Participants(source, images, id_column, {*outcomes, *covariates} - {*random_effects})
    for name in reversed(outcomes):
        rows.reasons[source.text(name).isna()] = f"no {name}"

    others = [] if images else [n for n in source.columns if n not in (*outcomes, rows.id_column, groups)]
    unused = {*exclude, *random_effects}
    names = [name for name in covariates or others if name not in unused]
    if not covariates:
        names = _without_dates(source, names, categorical)
    if event is not None:
        check_follow_up(source, outcome, event)
    refuse_long_format(source, outcome, names, rows.id_column)
    left_out = rows.drop_unusable(f"both {outcome!r} and an image" if images else "an outcome")
    rows.sort_by_id()
    if rows.id_column != groups:
        refuse_repeats(rows, random_effects)
    if not names and not images:
        raise ValueError(
            f"No column of {source.name} is left to predict {outcome!r} from. Did you mean --images?"
        )

    names.extend(random_effects)
    names += _repeated_ids(source, {*names, *outcomes, *exclude, rows.id_column})
    if taken := rows.patterns.keys() & set(names):
        raise ValueError(
            f"A covariate cannot be called {min(taken)!r}, as the images are. Rename one of them."
        )
    labels = {*categorical, *random_effects}
    kinds = {name: "category" if name in labels else source.kind(name) for name in names}
    X = rows.inputs(kinds)
    values = source.labels(outcome) if outcome in labels else _outcome(source, outcome, event is not None)
    y = pd.Series(values, X.index, values.dtype, outcome)
    grouping = None if groups is None else source.text(groups).set_axis(X.index)
    if grouping is not None and grouping.isna().any():
        raise ValueError(f"The group {groups!r} is missing for {grouping.isna().idxmax()}. Fill it in.")
    refuse_computed_summaries(source, X, y, rows.id_column)
    if event is not None:
        y = pd.DataFrame({"time": y.to_numpy(), "event": read_events(source, event)}, y.index)

    patterns = by_column(images)
    layout = Layout(
        outcome,
        rows.id_column,
        patterns["image"] if list(patterns) == ["image"] else patterns or None,
        kinds,
        {name: {str(old): str(new) for old, new in rules.items()} for name, rules in (recode or {}).items()},
        decimal or source.decimal_read,
        _common_rules(source, {*kinds, *outcomes} - {*random_effects}),
    )
    return Study(X, y, grouping, left_out, tuple(source.notes), layout, tuple(random_effects))


def read_new_cases(
    table: TableSource,
    layout: Layout,
    *,
    recode: Recode | None = None,
    decimal: str | None = None,
    optional: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """Read a table to predict in the way that `layout` records, and return its `X`, `left_out` and `notes`.

    The rows keep the file's order. The table may lack the `optional` columns.
    """
    texts, ids = layout.patterns.values(), [*filter(None, [layout.id_column])]
    if folder := _folder(table):
        source: Table = read_bids(folder, texts, [*layout.kinds, *ids], None, decimal)
    else:
        fields = [field for text in texts for field in Pattern(text, Path()).fields]
        source = read_sheet(table, [*layout.kinds, *fields, *ids], decimal)
    rules: dict[str, Any] = {name: own for name, own in layout.recode.items() if name in source.columns}
    rules |= {name: {**rules.get(name, {}), **own} for name, own in (recode or {}).items()}
    source.clean(rules)
    source.training_decimal = layout.decimal
    id_column = layout.id_column if layout.id_column in source.columns else None
    rows = Participants(source, layout.images, id_column, layout.kinds)
    left_out = rows.drop_unusable("an image")
    # Ids that a fit took from its index are in this index too, and a model without covariates takes no column.
    skipped = {name for name in optional if name not in source.columns or name == id_column}
    X = rows.inputs({name: kind for name, kind in layout.kinds.items() if name not in skipped})
    return X, left_out, [note for note in source.notes if note.kind != "nothing_to_recode"]


def _folder(table: TableSource) -> Path | None:
    """Return the path of a `table` that is a folder, and so is read as BIDS."""
    path = Path(table).expanduser() if isinstance(table, str | os.PathLike) else None
    return path if path and path.is_dir() else None


def _without_dates(source: Table, names: list[str], categorical: Sequence[str]) -> list[str]:
    dates = [name for name in names if name not in categorical and holds_dates(source.cells(name), name)]
    if dates:
        text = (
            f"Left out {', '.join(map(repr, dates))}, since dates are not features. To use one, put an age or the "
            "days since an event in its place."
        )
        source.note("date_columns", text, columns=dates)
    return [name for name in names if name not in dates]


def _repeated_ids(source: Table, taken: set[str | None]) -> list[str]:
    """Find the other columns of participants' ids that repeat. They go into X, so that they get random intercepts."""
    free = (name for name in source.columns if name not in taken)
    named = (source.text(name) for name in free if is_participant_id(name, len(source.lines)))
    return [ids.name for ids in named if id_columns(ids.to_frame()) and not ids.hasnans]


def _outcome(source: Table, name: str, times: bool) -> Any:
    """Read the outcome as its declared categories, or else as numbers or labels. Survival `times` have none."""
    source.refuse_dates(name)
    if times or (categories := source.categories(name)) is None:
        return source.numbers(name) if source.holds_numbers(name) else source.labels(name)
    if source.levels[name].ordered is None:
        levels = categories.categories.tolist()
        text = (
            f"The file does not say whether the labels of {name!r} have an order. An ordinal model takes that of "
            f"their codes: {', '.join(map(repr, levels))}."
        )
        source.note("order_of_codes", text, column=name, levels=levels)
    return categories if categories.ordered else categories.remove_unused_categories()


def _common_rules(source: Table, columns: set[str]) -> dict[str, dict[str, str]]:
    """Return the recodings of those `columns` that changed several rows, and so disclose nothing about one person."""
    rules: dict[str, dict[str, str]] = {}
    for name, old, new, rows in (note.facts.values() for note in source.notes if note.kind == "recoded"):
        common = name in columns and rows >= MIN_POOLED_ROWS
        if common and not is_participant_id(name, source.text(name).nunique()):
            rules.setdefault(name, {})[str(old)] = str(new)
    return rules
