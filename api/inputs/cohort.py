"""A second cohort: its rows that have an outcome, read once and in the way of a fitted model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.evaluation import subgroup_columns
from pyrogrove.analysis.subgroups import FEWEST_PEOPLE
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import participant_codes, with_ids
from pyrogrove.datasets.features.identifiers import is_site_name
from pyrogrove.datasets.features.labels import known_spellings, respelt, unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.layers import from_named_images, named_images
from pyrogrove.datasets.maskers.sources import as_items
from pyrogrove.datasets.maskers.stacks import stack_new_images, take_images
from pyrogrove.datasets.rows.check import OutcomeKind, check_numbers, refuse, row_labels, row_names
from pyrogrove.datasets.studies.survival import check_follow_up
from pyrogrove.datasets.tables.cells import as_label, as_text, truth_as_digits
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.sheets import read_sheet
from pyrogrove.inputs.images import ImageMasker
from pyrogrove.inputs.tables import TableMasker
from pyrogrove.models.likelihoods.checks import holds_times
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.findings import Finding, shortened, warn


@dataclass(frozen=True)
class Cohort:
    """`X` and `covariates` are what a model predicts from, and `observed` the outcomes as its family reads them.

    Those are of the `rows` that have an outcome. All rows of the data have their covariates or features in `columns`,
    under their ids, and the codes of their `people` and their `clusters`.
    """

    X: Any
    covariates: pd.DataFrame | None
    observed: np.ndarray
    rows: np.ndarray
    columns: pd.DataFrame
    people: np.ndarray
    clusters: np.ndarray


def read_cohort(
    masker: ImageMasker | TableMasker, outcome: Outcome, data: tuple[Any, ...], options: Any
) -> Cohort:
    """Read the `data`, which are X, y, the covariates and the groups, under a posterior's `options`."""
    X, y, covariates, groups = data
    y, covariates, groups = match_rows(X, y=y, covariates=covariates, groups=groups)
    X, y = as_pandas(X), as_pandas(y)
    inputs, table = _split(masker, X, covariates, options.image_columns)
    count = len(inputs)
    if np.ndim(y) == 0:
        raise ValueError(f"y must hold each row's outcome; got {y!r}.")
    for name, part in (("y", y), ("covariates", table)):
        if part is not None and len(part) != count:
            raise ValueError(f"X has {count} rows, but `{name}` has {len(part)}.")
    # Row numbers give way to ids. The model itself sees no ids but those of its inputs, as when it predicts.
    parts = [part for part in (X, table, y) if isinstance(part, pd.Series | pd.DataFrame)]
    labels = row_labels(count, *sorted(parts, key=lambda part: isinstance(part.index, pd.RangeIndex)))
    rows, observed = _read_outcome(outcome, y, labels, options.allow_odd_rows)
    columns = _named_columns(table, masker.encoding, count).set_axis(labels)
    people = _people(columns, masker.encoding)
    if (found := len(np.unique(people[rows]))) < FEWEST_PEOPLE:
        raise ValueError(
            f"A cohort needs at least {FEWEST_PEOPLE} people with an outcome, and this has {found}."
        )
    clusters = people if groups is None else _clusters(groups, columns, rows)
    if isinstance(masker, TableMasker):
        return Cohort(inputs.iloc[rows], None, observed, rows, columns, people, clusters)
    if covariates is None and table is not None and not (masker.encoding and masker.encoding.given):
        table = table.iloc[:, :0]  # the other columns of X are there for `by`
    table = with_ids(table, X)
    table = None if table is None else table.iloc[rows]
    return Cohort(_stacked(inputs, rows, masker), table, observed, rows, columns, people, clusters)


def _split(masker: ImageMasker | TableMasker, X: Any, covariates: Any, image_columns: Any) -> tuple[Any, Any]:
    """Return the inputs in a form that has rows, and the table of features or covariates, if there is one."""
    if isinstance(masker, TableMasker):
        if covariates is not None:
            raise ValueError("Only image estimators take `covariates`; add them to X as columns.")
        if np.ndim(X) != 2:
            masker.encoding.read(X)  # which says what is wrong
        return (table := pd.DataFrame(X)), table
    names = list(masker.space.image_names) or image_columns
    if isinstance(X, pd.DataFrame) and names is None and "image" not in X.columns:
        images, table = X, covariates  # its columns are voxels, which the masker puts in order
    else:
        images, table = split_frame(X, covariates, names)
        images = from_named_images({name: as_items(own) for name, own in named_images(images).items()})
        if not hasattr(images, "__len__") or isinstance(images, str):  # one file holds all the images
            images = stack_new_images(images, masker.space, whole=True)
    return images, None if table is None else pd.DataFrame(as_pandas(table))


def _stacked(images: Any, rows: np.ndarray, masker: ImageMasker) -> Any:
    """Read the images of these rows, and no others."""
    if isinstance(images, pd.DataFrame):
        return images.iloc[rows]
    if len(rows) < len(images):
        parts = {
            name: [own[row] for row in rows] if isinstance(own, list) else take_images(own, rows)
            for name, own in named_images(images).items()
        }
        images = from_named_images(parts)
    return stack_new_images(images, masker.space, whole=masker.adjusts_for_volume or masker.space.has_lesions)


def _named_columns(table: pd.DataFrame | None, encoding: Encoding | None, count: int) -> pd.DataFrame:
    """Give the columns the names by which the model knows them, if it matches them by position."""
    if table is None:
        return pd.DataFrame(index=range(count))
    by_name = encoding is None or (encoding.named and any(isinstance(name, str) for name in table))
    if encoding and not by_name and table.shape[1] == len(encoding.given):
        return table.set_axis(encoding.given, axis=1)
    return table.rename(columns=str)


def _people(columns: pd.DataFrame, encoding: Encoding | None) -> np.ndarray:
    """Code each row's person: by ids that repeat, by a random effect that is no site, or else as one for each row."""
    if (found := participant_codes(columns)) is not None:
        return found[1]
    for name in encoding.groupings if encoding else ():
        if name in columns and not is_site_name(name):
            codes = pd.factorize(as_text(columns[name]))[0]
            if codes.max() + 1 >= FEWEST_PEOPLE:
                return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
    return np.arange(len(columns))


def _clusters(groups: Any, columns: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    given = subgroup_columns(groups, columns, "groups")
    if given.shape[1] != 1:
        raise ValueError(f"`groups` must be one column, and is {given.shape[1]}.")
    codes = pd.factorize(unify_spellings(as_text(given.iloc[:, 0]), "the groups"))[0]
    if codes[rows].min() < 0:
        raise ValueError(
            f"The group of row {columns.index[rows[codes[rows].argmin()]]} is missing. Fill it in."
        )
    if not np.ptp(codes[rows]):
        raise ValueError("All rows are in one group, which gives no interval. Leave out `groups`.")
    return codes


def _read_outcome(
    outcome: Outcome, y: Any, labels: pd.Index, allow_odd_rows: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the rows that have an outcome, and those outcomes as the model's family reads them."""
    family, times = outcome.likelihood, holds_times(y)
    if times and "event" not in family.observed_columns(np.ones(1)):
        raise ValueError("The outcome holds times and events, and this is not a model of survival.")
    cells = pd.DataFrame(y if times else np.asarray(y, dtype=object).reshape(len(labels), -1))
    missing = cells.apply(lambda column: as_text(column).isna()).to_numpy()
    if not times and cells.shape[1] > 1:
        raise ValueError(
            f"y must be one column, or for survival 'time' and 'event', and has {cells.shape[1]}."
        )
    if names := family.level_names if outcome.classes is None else outcome.classes.tolist():
        # A class may be called "NA", which elsewhere means a missing value.
        own = names.values() if isinstance(names, dict) else names
        missing = missing & ~cells.isin(list(own)).to_numpy()
    if times and missing.any() and {"time", "event"} <= set(cells):
        (source := read_sheet(cells, ["time"], None)).clean({})
        check_follow_up(source, "time", "event")
    rows = np.flatnonzero(~missing.any(1))
    if not len(rows):
        raise ValueError("No row has an outcome.")
    if (lacking := len(labels) - len(rows)) > 0:
        text = f"Left out {lacking:,} of the {len(labels):,} rows, which have no outcome."
        warn(Finding(text, "missing_outcomes", {"count": lacking}))
    cells = cells.iloc[rows].infer_objects()
    if not times and cells.iloc[:, 0].nunique() == 1:
        raise ValueError(
            "All rows have the same outcome, so there is nothing to score the predictions against."
        )
    if outcome.classes is not None:
        return rows, _positions(cells.iloc[:, 0], outcome.classes.tolist(), "classes")
    if family.level_names and family.named(np.zeros(1)).dtype == object:
        return rows, _positions(cells.iloc[:, 0], list(family.level_names.values()), "levels").astype(float)
    given = (y[rows] if isinstance(y, np.ndarray) else cells) if times else cells.iloc[:, 0].to_numpy()
    observed = family.read(given, len(rows))
    _check_values(replace(outcome, observed=observed), row_names(labels[rows]), allow_odd_rows)
    return rows, observed


def _positions(labels: pd.Series, known: list[Any], noun: str) -> np.ndarray:
    """Find each label among the `known` ones. 1 is also 1.0, "1" and True, and case and spaces do not count."""
    text, names = labels.map(as_label).astype(object), pd.Series(list(map(as_label, known)), dtype=object)
    if not text.isin(names).all() and truth_as_digits(names).is_unique:
        text, names = truth_as_digits(text), truth_as_digits(names)
    text = respelt(text, known_spellings(text, names.tolist()), "the outcome")
    positions = pd.Index(names).get_indexer(text)
    if (unknown := positions < 0).any():
        raise ValueError(
            f"The model knows the {noun} {shortened(list(map(repr, known)))}, but {unknown.sum():,} rows have "
            f"{shortened(list(map(repr, text[unknown].unique())), 5)}. Recode those as one of the model's {noun} (on "
            "the command line: --recode), or as missing to leave them out."
        )
    return positions


def _check_values(cohort: Outcome, names: list[str], allow_odd_rows: bool) -> None:
    """Refuse codes such as 999, as a fit does, and warn of outcomes that the model holds impossible."""
    family, y = cohort.likelihood, cohort.numbers
    if not family.observed_columns(cohort.observed).get("event", np.ones(1)).any():
        raise ValueError(
            "No row of the cohort has an event, so there is nothing to score the predictions against."
        )
    kind: OutcomeKind = "heavy tails" if family.heavy_tailed else "numbers"
    far, certain = check_numbers(np.zeros((len(y), 0)), (), y, kind, names)
    refuse(() if allow_odd_rows else certain)
    for found in far:
        warn(found)
    ends = list(family.level_names) or ([cohort.warp.floor, cohort.warp.ceiling] if cohort.warp else y)
    if (beyond := (y < min(ends)) | (y > max(ends))).any():
        text = (
            f"The model predicts outcomes from {min(ends):g} to {max(ends):g}, and {beyond.sum():,} rows lie beyond "
            "that. Their log scores are those of the nearest end, and all other scores use their own values."
        )
        warn(Finding(text, "outcomes_beyond_scale", {"count": int(beyond.sum())}))
