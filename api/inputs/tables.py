"""The masker of an estimator for tables: it encodes columns, for the fit and for every later prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import with_ids
from pyrogrove.datasets.features.labels import unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.rows.check import row_labels
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.inputs.checks import check_features, fitted_rows, warn_or_refuse, with_repeats_left_out
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.findings import Finding


@dataclass(frozen=True, eq=False)
class TableMasker:
    """The `encoding` of a table's columns, and the findings of the input checks on its `odd_rows`."""

    encoding: Encoding
    odd_rows: tuple[Finding, ...]

    @property
    def n_features(self) -> int:
        return len(self.encoding.given)

    @property
    def feature_names(self) -> np.ndarray | None:
        return np.array(self.encoding.given, dtype=object) if self.encoding.named else None


def read_table(
    X: Any,
    y: Any,
    read_outcome: Callable[[Any, int], Outcome],
    groupings: Any,
    keep_columns: Any,
    allow_odd_rows: bool,
) -> tuple[TableMasker, np.ndarray, Outcome]:
    """Read and check the training data. Give the masker, the encoded rows and their outcome."""
    (y,) = match_rows(X, y=y)
    X = with_ids(as_pandas(X), y)
    encoding = Encoding.learn(X, impute=True, groupings=groupings, keep=keep_columns)
    if not encoding.features.stop:
        others = "but the random effects, " if encoding.groupings else ""
        raise ValueError(
            f"No feature is left: {others}every column looks like an identifier or free text. To use one "
            "all the same, name it in `keep_columns`."
        )
    encoding, x = encoding.with_ranges(X)
    outcome, labels = read_outcome(unify_spellings(y, "the outcome"), len(x)), row_labels(len(x), X, y)
    check = check_features(X, encoding, x, outcome, labels)
    check = with_repeats_left_out(check, x[:, encoding.features], encoding, x, outcome, labels)
    warn_or_refuse(check, allow_odd_rows)
    rows = fitted_rows(check.findings, len(x))
    return TableMasker(encoding, check.findings), x[rows], outcome.take(rows)
