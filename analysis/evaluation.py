"""A fitted model's predictions for a second cohort: scored, calibrated, and set beside the training set."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from pyrogrove.analysis.jackknife import Range, jackknife
from pyrogrove.analysis.recalibration import AcceleratedTime, Logistic, Recalibration
from pyrogrove.analysis.subgroups import FEWEST_PEOPLE, subgroups
from pyrogrove.analysis.validation import MODEL, CrossValidation
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.utils.findings import Finding, shortened
from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyrogrove.analysis.report.verdict import Verdict

_RANGES: dict[str, Range] = {
    **dict.fromkeys(("r2", "brier_skill"), "skill"),
    **dict.fromkeys(("rmse", "mae", "deviance"), "positive"),
    **dict.fromkeys(("accuracy", "balanced_accuracy", "auc", "concordance", "coverage"), "proportion"),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(CrossValidation):
    """The result of `evaluate`: a fitted model's predictions for a second cohort.

    It is a `CrossValidation` with one split. Only `table` and the arrays describe single participants.

    Attributes
    ----------
    rows, splits, observed, predictions, interval, level, classes, ids, clusters, design, rivals, log_scores
        As in a `CrossValidation`. `rows` are the positions of the rows that have an outcome.
    shifts : tuple of Finding
        Each clear difference between the cohort and the training set, in words, the largest first.
    notes : tuple of Finding
        What the saved model does not record, and what was done in its place.
    problems : tuple of Finding
        The warnings about the cohort, such as rows without an outcome, or that it is the training set.
    by : tuple of str
        The columns by which the report gives the scores of subgroups.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNNRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = X[:, 0] + 0.5 * np.random.default_rng(1).normal(size=200)
    >>> model = BNNRegressor(hidden_units=1, random_state=0, progress=False).fit(X[:100], y[:100])
    >>> result = model.evaluate(X[100:], y[100:])
    >>> result.compare().loc["no predictors", "verdict"], result.shifts
    ('better', ())
    """

    shifts: tuple[Finding, ...]
    by: tuple[str, ...]
    _shift: pd.DataFrame
    #: What may be given as `by`, and each row's person, for all rows of the data.
    _columns: pd.DataFrame
    _people: np.ndarray
    #: Whether a cross-validation of this model has a column of log scores.
    _log_scored: bool
    #: This package's name and version.
    _maker: str
    #: For survival, the predicted probability of no event, with a column for each time.
    _surviving: pd.DataFrame | None = None
    _outcome_name: str = "the outcome"

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.shifts])

    def scores(self, *, by: Any = None) -> pd.DataFrame:  # type: ignore[override]
        """Score the model, and a baseline that knows only the training outcome.

        Parameters
        ----------
        by : str or array-like of shape (n_rows,), default=None
            The subgroups to score separately: the name of a covariate, a feature or a column that `evaluate` got as
            `by`, or each row's value. A quantity is cut into thirds. Groups of fewer than ten people are pooled, and
            are left out if the pool is as small.

        Returns
        -------
        DataFrame
            The rows "model" and "no predictors", with the columns of `CrossValidation.scores`. With `by`, those rows
            for each subgroup, and the number of its `rows`.
        """
        hidden = [] if self._log_scored else ["log_score"]
        if by is None:
            return super().scores().drop(columns=hidden)
        name, groups = self._subgroups(by)
        tables = {label: self._scores(rows).assign(rows=len(rows)) for label, rows in groups.items()}
        return pd.concat(tables, names=[name]).drop(columns=hidden)

    def intervals(self, *, by: Any = None) -> pd.DataFrame:
        """Give the model's scores with their confidence intervals at `level`, by the jackknife over the groups.

        Parameters
        ----------
        by : str or array-like of shape (n_rows,), default=None
            The subgroups to score separately, as for `scores`.

        Returns
        -------
        DataFrame
            The `estimate`, `low` and `high` of each score, or with `by` of each subgroup's scores. They always
            include the `log_score`, and for two classes the area under the ROC curve, `auc`.
        """
        if by is None:
            return self._overall.copy()
        name, groups = self._subgroups(by)
        return pd.concat({label: self._intervals(rows) for label, rows in groups.items()}, names=[name])

    def calibration(self) -> pd.DataFrame:
        """Regress the outcomes on their predictions.

        The regression is linear for numbers, logistic on the predicted log odds for classes, and log-normal with
        censoring on the log of the predicted median for survival.

        Returns
        -------
        DataFrame
            The `estimate`, `low` and `high` of the `slope`, which is below 1 if the predictions are too extreme; the
            same line's `intercept`; and `in_the_large`, the intercept with the slope held at 1, which is above 0 if the
            predictions are too low on average. Two classes are calibrated by the second, and more classes each
            against the rest, under a first index level `class`. An estimate that does not exist is NaN.
        """
        if len(self._lines) == 1:
            return next(iter(self._lines.values())).copy()
        return pd.concat(self._lines, names=["class"])

    def shift(self) -> pd.DataFrame:
        """Compare the cohort's images, covariates or features, and outcome with the training set's.

        Returns
        -------
        DataFrame
            One row for each variable, with its `part` of the data, and its `statistic` in the `training` set and in the
            `cohort`, beside their standard deviations. `difference` is the standardised difference, and `p_value` is
            adjusted for the number of rows in this table. A variable is `shifted`, and is named in `shifts`, if the
            first is at least 0.1 in size and the second is below 0.01.
        """
        return self._shift.copy()

    def table(self) -> pd.DataFrame:
        """List the model's predictions. This table describes single participants.

        Returns
        -------
        DataFrame
            One row for each row of the data that has an outcome, as in `CrossValidation.table` but without `split`.
        """
        return super().table().drop(columns="split")

    def plot(self) -> "Figure":
        """Draw the calibration plot, in which each point is a group of rows, with its slope and intercept.

        Returns
        -------
        matplotlib.figure.Figure
            The figure. For survival, a second panel sets the predicted curves beside the Kaplan–Meier estimates.
        """
        from pyrogrove.analysis.plots.calibration import plot_calibration  # it imports matplotlib

        panels = {
            name: (own, own.curve(self._units, self.level), self._lines[name])
            for name, own in self._recalibrations.items()
        }
        return plot_calibration(panels, self.level, self._surviving)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML file that opens with the verdict in plain words, and names nobody.

        Parameters
        ----------
        path : path
            The file to write.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        target = check_writable(path)
        self._write_report(target, self.plot())
        return target

    def _write_report(self, path: Path, figure: "Figure") -> "list[Verdict]":
        from pyrogrove.analysis.report.evaluation import Results, write_evaluation  # it imports matplotlib

        first = next(iter(self._recalibrations.values()))
        tables = self._overall, self._lines, self._shift, self._by_subgroup
        names = self._outcome_name, self._maker
        return write_evaluation(path, Results(self, *names, *tables, self.shifts, first, figure))

    @cached_property
    def _units(self) -> np.ndarray:
        """Each prediction's cluster, numbered by its predictions so that no interval depends on the rows' order."""
        return self._ranked(self.clusters[self.rows])

    def _ranked(self, codes: np.ndarray) -> np.ndarray:
        predicted = self.predictions[MODEL].reshape(len(codes), -1)[:, 0]
        return pd.factorize(codes[order := np.lexsort((self.observed, predicted))])[0][order.argsort()]

    @cached_property
    def _overall(self) -> pd.DataFrame:
        return self._intervals(np.arange(len(self.rows)))

    @cached_property
    def _by_subgroup(self) -> dict[str, pd.DataFrame]:
        """The `intervals` and `rows` of the subgroups of each column in `by`. It is empty if all are too small."""
        tables = {}
        for name in self.by:
            groups = subgroups(self._columns[name].iloc[self.rows], self._people[self.rows])
            each = {label: self._intervals(rows).assign(rows=len(rows)) for label, rows in groups.items()}
            tables[name] = pd.concat(each, names=["subgroup"]) if each else pd.DataFrame()
        return tables

    def _intervals(self, rows: np.ndarray) -> pd.DataFrame:
        """The rows of a single group, such as one site, are taken as independent people."""
        units = self._units if np.ptp(self._units[rows]) else self._ranked(self._people[self.rows])
        return jackknife(self._statistics, rows, units, self.level, _RANGES).rename_axis("score")

    def _statistics(self, rows: np.ndarray) -> dict[str, float]:
        found = self._method_scores(MODEL, rows)
        if self.classes is not None and len(self.classes) == 2:
            found = {"auc": _auc(self.observed[rows] == 1, self.predictions[MODEL][rows, 1])} | found
        return found if (covered := self.covered) is None else found | {"coverage": covered[rows].mean()}

    @cached_property
    def _recalibrations(self) -> dict[str, Recalibration]:
        """One regression under the outcome's name, or one for each class that is calibrated."""
        predicted = self.predictions[MODEL]
        if self.classes is None:
            kind = Recalibration if self._surviving is None else AcceleratedTime
            return {self._outcome_name: kind(self.observed, predicted)}
        places = range(len(self.classes) == 2, len(self.classes))
        return {
            str(self.classes[at]): Logistic(1.0 * (self.observed == at), predicted[:, at]) for at in places
        }

    @cached_property
    def _lines(self) -> dict[str, pd.DataFrame]:
        rows = np.arange(len(self.rows))
        return {
            name: jackknife(own.coefficients, rows, self._units, self.level).rename_axis("calibration")
            for name, own in self._recalibrations.items()
        }

    def _subgroups(self, by: Any) -> tuple[str, dict[str, np.ndarray]]:
        columns = subgroup_columns(by, self._columns)
        if columns.shape[1] != 1:
            raise ValueError(f"`by` must be one column, and is {columns.shape[1]}. Ask for each in turn.")
        name = str(columns.columns[0])
        if not (groups := subgroups(columns.iloc[self.rows, 0], self._people[self.rows])):
            raise ValueError(f"No subgroup of {name!r} has {FEWEST_PEOPLE} people, so none is scored.")
        return name, groups


def subgroup_columns(given: Any, known: pd.DataFrame, argument: str = "by") -> pd.DataFrame:
    """Return the columns that an `argument` names among the `known` ones or holds, with the same rows as those."""
    names = [given] if isinstance(given, str) else given
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if listed and len(names) != len(known):  # as many words as rows are the rows' own labels
        ids = known.index.to_frame()[[name for name in known.index.names if name and name not in known]]
        known = pd.concat([known, ids], axis=1)
        if absent := [name for name in names if name not in known]:
            raise ValueError(
                f"`{argument}` names {absent[0]!r}, which is not among the cohort's columns: "
                f"{shortened(list(known), 20) or 'there are none'}. Give each row's value instead."
            )
        return known[list(dict.fromkeys(names))]
    table = pd.DataFrame(match_rows(known, **{argument: given})[0])
    if len(table) != len(known):
        raise ValueError(f"X has {len(known)} rows, but `{argument}` has {len(table)}.")
    numbered = table.shape[1] > 1
    names = [x if isinstance(x, str) else f"subgroup {x}" if numbered else "subgroup" for x in table]
    return table.set_axis(names, axis=1).set_axis(known.index)


def _auc(positive: np.ndarray, probability: np.ndarray) -> float:
    """Return the area under the ROC curve from the ranks, which the jackknife can afford hundreds of times."""
    count, others = positive.sum(), (~positive).sum()
    if not (count and others):
        return np.nan
    return (stats.rankdata(probability)[positive].mean() - (count + 1) / 2) / others
