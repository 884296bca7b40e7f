"""Held-out predictions of a model and its baselines, scored and compared."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.utils.findings import Finding

MODEL = "model"
NO_PREDICTORS = "no predictors"
COVARIATES = "covariates alone"
WITHOUT = "model without "
_GENERAL_SCORES = ("r2", "rmse", "mae", "concordance", "accuracy", "balanced_accuracy", "brier_skill")
_LEAST_LEVEL = 0.9  # A verdict rests on an interval of at least this level, whichever level is shown.


def without(image: str) -> str:
    """Return the name of the model's predictions when one of a subject's images is set to its training mean."""
    return f"{WITHOUT}{image}"


def skill(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Return 1 - SSE / SST, which is R² for numbers, and the Brier skill score for class probabilities."""
    return float(1 - _relative_losses(observed, predicted).mean())


def _relative_losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's squared error or Brier score, divided by the mean loss of the best constant prediction."""
    target = observed if predicted.ndim == 1 else np.eye(predicted.shape[1])[observed]
    losses = np.square(predicted - target).reshape(len(target), -1).sum(1)
    return losses / (target.var(0).sum() or np.nan)


def _class_scores(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    correct = predicted.argmax(1) == observed
    balanced = np.mean([correct[observed == label].mean() for label in np.unique(observed)])
    return {
        "accuracy": correct.mean(),
        "balanced_accuracy": float(balanced),
        "brier_skill": skill(observed, predicted),
    }


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The result of `cross_validate`: predictions for rows that their model never saw.

    A row of the data has one prediction for each split that held it out.

    Attributes
    ----------
    rows : ndarray of shape (n_predictions,)
        The position in the data of each prediction's row.
    splits : ndarray of shape (n_predictions,)
        The split that made each prediction, counted from 0.
    observed : ndarray of shape (n_predictions,)
        The observed outcomes. Classes are given as positions in `classes`, and censored times as negative numbers.
    predictions : dict of str to ndarray
        For each method, with "model" first, the predicted outcomes of shape (n_predictions,), or the class
        probabilities of shape (n_predictions, n_classes).
    interval : ndarray of shape (n_predictions, 2) or None
        The model's predictive intervals, if it gives any.
    level : float
        The level of those intervals, and of the intervals that `compare` gives.
    classes : ndarray or None
        The class labels, or None for a numeric outcome.
    ids : ndarray of shape (n_rows,)
        The name of each row of the data.
    clusters : ndarray of shape (n_rows,)
        The code of each row's group. Without groups, each row is its own cluster.
    design : str
        How the rows were split, in words.
    notes : tuple of Finding
        Notes on how the data were read and split.
    problems : tuple of Finding
        The warnings that the fits gave.
    rivals : tuple of str
        The baselines that are competing methods for the same inputs. The other baselines are simpler explanations
        of the outcome, such as the covariates alone.
    log_scores : dict of str to ndarray
        For each method, the log predictive density of each outcome. It is empty for a plain Gaussian model.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from pyrogrove import cross_validate
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> result = cross_validate(Ridge(), X, X[:, 0], cv=3)
    >>> result.compare().loc["no predictors", "verdict"]
    'better'
    """

    rows: np.ndarray
    splits: np.ndarray
    observed: np.ndarray
    predictions: dict[str, np.ndarray]
    interval: np.ndarray | None
    level: float
    classes: np.ndarray | None
    ids: np.ndarray
    clusters: np.ndarray
    design: str
    notes: tuple[Finding, ...] = ()
    problems: tuple[Finding, ...] = ()
    rivals: tuple[str, ...] = ()
    log_scores: dict[str, np.ndarray] = field(default_factory=dict)
    _family: Likelihood | None = None

    @property
    def likelihood(self) -> Likelihood:
        """Internal: the family that scores a numeric outcome."""
        return self._family or Gaussian()

    @property
    def measure(self) -> str:
        """The score that `compare` uses.

        Returns
        -------
        {"r2", "brier_skill", "log_score"}
            The Brier skill score for classes, the log score for families with long tails, and otherwise R².
        """
        return "brier_skill" if self.classes is not None else self.likelihood.compared_by

    @property
    def covered(self) -> np.ndarray | None:
        """Whether each predictive interval covers its outcome.

        Returns
        -------
        ndarray of shape (n_predictions,) or None
            For a censored time, the value is the model's probability that the interval covers the true time.
            The result is None if the model gives no intervals.
        """
        if self.interval is None:
            return None
        return self.likelihood.covered(self.observed, self.interval, self.log_scores.get(MODEL), self.level)

    def __repr__(self) -> str:
        return f"{self.design}\n{self.scores().round(3)}"

    def scores(self, *, by_split: bool = False) -> pd.DataFrame:
        """Score the held-out predictions of the model and of each baseline.

        Parameters
        ----------
        by_split : bool, default=False
            Whether to score each split separately, instead of pooling the predictions of all splits.

        Returns
        -------
        DataFrame
            One row for each method, or for each split and method. A numeric outcome has the columns `r2`
            (1 - SSE / SST), `rmse`, `mae` and the `coverage` of the model's intervals. Classes have `accuracy`,
            `balanced_accuracy` and `brier_skill`. Every family but the Gaussian adds the mean `log_score`, and counts
            add the mean Poisson `deviance`. Survival times have `concordance` instead of the errors.
        """
        if by_split:
            tables = {split: self._scores(self.splits == split) for split in np.unique(self.splits)}
            return pd.concat(tables, names=["split"])
        return self._scores(np.ones(len(self.rows), bool))

    def compare(self) -> pd.DataFrame:
        """Compare the model with each baseline on the same held-out rows.

        The confidence interval is approximate. It treats groups, not rows, as independent, and it is widened because
        the splits share their training rows (Nadeau and Bengio 2003).

        Returns
        -------
        DataFrame
            One row for each baseline. `gain` is the model's score minus the baseline's, in the `measure`, and `low`
            and `high` bound its interval at `level`. `verdict` is "better" or "worse" if both that interval and a 90%
            interval exclude zero, and otherwise "unclear".
        """
        own, rows = self._row_scores(MODEL), {}
        for name in self.predictions:
            if name != MODEL:
                baseline = self._row_scores(name)
                gains = own - baseline
                gain, margin = float(gains.mean()), self._margin(gains, self.level)
                clear = self._margin(gains, max(self.level, _LEAST_LEVEL))
                verdict = "better" if gain > clear else "worse" if gain < -clear else "unclear"
                # No model can gain more than one without any error would.
                perfect = np.inf if self.measure == "log_score" else -baseline.mean()
                rows[name] = (gain, gain - margin, min(gain + margin, perfect), verdict)
        table = pd.DataFrame(list(rows.values()), list(rows), ["gain", "low", "high", "verdict"])
        return table.rename_axis("baseline")

    def table(self) -> pd.DataFrame:
        """List the model's held-out predictions.

        Returns
        -------
        DataFrame
            One row for each prediction, in the order of the data, with its `id`, its `split` (counted from 1), the
            `observed` outcome and the `prediction`. A numeric outcome adds the interval's `lower` and `upper` bounds,
            survival times add `event`, and classes add a column `probability_<label>` for each class.
        """
        family = self.likelihood
        columns = dict(family.observed_columns(self.observed))
        values = columns.pop("y")
        observed = family.named(values) if self.classes is None else self.classes[values]
        interval = None if self.interval is None else family.named(self.interval)
        table = pd.DataFrame({"id": self.ids[self.rows], "split": self.splits + 1, "observed": observed})
        predictions = prediction_table(self.predictions[MODEL], interval, self.classes)
        table = table.assign(**columns).join(predictions)
        return table.iloc[np.argsort(self.rows, kind="stable")].reset_index(drop=True)

    def _row_scores(self, method: str) -> np.ndarray:
        """Return each prediction's term in the `measure`, up to a constant. Higher is better."""
        if self.measure == "log_score":
            return self.log_scores[method]
        return -_relative_losses(self.observed, self.predictions[method])

    def _scores(self, chosen: np.ndarray) -> pd.DataFrame:
        rows = {name: self._method_scores(name, chosen) for name in self.predictions}
        if (covered := self.covered) is not None:
            rows[MODEL]["coverage"] = covered[chosen].mean()
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def _method_scores(self, method: str, chosen: np.ndarray) -> dict[str, float]:
        observed, predicted = self.observed[chosen], self.predictions[method][chosen]
        if self.classes is None:
            scores = self.likelihood.pooled_scores(observed, predicted, self.splits[chosen])
        else:
            scores = _class_scores(observed, predicted)
        # A family's further scores, such as a deviance, apply only to methods that predict its distribution.
        further = {key: scores.pop(key) for key in list(scores) if key not in _GENERAL_SCORES}
        if method in self.log_scores:
            scores |= {"log_score": self.log_scores[method][chosen].mean(), **further}
        return scores

    def _margin(self, gains: np.ndarray, level: float) -> float:
        """Return half the width of the confidence interval of the mean gain, from a cluster-robust variance."""
        totals = pd.Series(gains - gains.mean()).groupby(self.clusters[self.rows]).sum()
        by_split = pd.Series(gains).groupby(self.splits).mean()
        units, splits = len(totals), len(by_split)
        if units < 2:
            return np.inf
        variance = (totals**2).sum() / len(gains) ** 2 * units / (units - 1)
        if splits > 1 and len(np.unique(self.rows)) == len(self.rows):
            # Nadeau and Bengio's factor for shared training rows is 1 + splits * test rows / training rows.
            variance *= 1 + splits / (splits - 1)
        elif splits > 1:  # The splits share their test rows, and differ in what they were trained on.
            variance, units = variance + by_split.var() / splits, min(units, splits)
        return float(stats.t.ppf((1 + level) / 2, units - 1) * np.sqrt(variance))


def prediction_table(
    predicted: np.ndarray, interval: np.ndarray | None, classes: np.ndarray | None
) -> pd.DataFrame:
    """Return the column `prediction`, with its `lower` and `upper` bounds or with each class's probability."""
    if classes is not None:
        probabilities = {f"probability_{label}": predicted[:, at] for at, label in enumerate(classes)}
        return pd.DataFrame({"prediction": classes[predicted.argmax(1)], **probabilities})
    bounds = {} if interval is None else {"lower": interval[:, 0], "upper": interval[:, 1]}
    return pd.DataFrame({"prediction": predicted, **bounds})


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest:
    """The result of `permutation_test`: a cross-validated score beside its null distribution.

    Attributes
    ----------
    score : float
        The cross-validated score of the real data: R², the Brier skill score, or the concordance.
    null_scores : ndarray of shape (n_permutations,)
        The same score for each permutation of the data.
    null : str
        What was permuted, in words.
    stopped_early : bool
        Whether the test ended because enough permutations had scored at least as well as the real data.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove.analysis import PermutationTest
    >>> PermutationTest(0.4, np.zeros(19), "the images shuffled among all rows").p_value
    0.05
    """

    score: float
    null_scores: np.ndarray
    null: str
    stopped_early: bool = False

    @property
    def p_value(self) -> float:
        """The permutation p-value.

        Returns
        -------
        float
            The proportion of all runs, the real one included, that score at least as well as the real one. After an
            early stop, it is that proportion among the permutations alone (Besag and Clifford 1991). It is NaN if the
            score is undefined.
        """
        if np.isnan(self.score):
            return np.nan
        real = 0 if self.stopped_early else 1
        return float((real + (self.null_scores >= self.score).sum()) / (real + len(self.null_scores)))

    def __repr__(self) -> str:
        return (
            f"The held-out score is {self.score:.3f}, and {(self.null_scores >= self.score).sum()} of "
            f"{len(self.null_scores)} runs with {self.null} scored at least as well (p = {self.p_value:.3g})."
        ) + self.stopped_early * (
            " The test stopped there, by the sequential rule of Besag and Clifford (1991)."
        )
