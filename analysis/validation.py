"""Held-out predictions of a model and its baselines, scored and compared."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

from pyrogrove.models.likelihoods import Likelihood, Ordinal, Survival
from pyrogrove.models.likelihoods import survival_scores as survival
from pyrogrove.models.likelihoods.poisson import Counts
from pyrogrove.utils.findings import Finding

MODEL = "model"
NO_PREDICTORS = "no predictors"
COVARIATES = "covariates alone"
WITHOUT = "model without "
_LEAST_LEVEL = 0.9  # of the interval behind a verdict


def without(image: str) -> str:
    """The name of the model's predictions when one of a subject's images is set to its training mean."""
    return f"{WITHOUT}{image}"


def losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each row's squared error; for class codes and (rows, classes) probabilities, its Brier score."""
    if predicted.ndim == 1:
        return (predicted - observed) ** 2
    return ((predicted - np.eye(predicted.shape[1])[observed]) ** 2).sum(1)


def skill(observed: np.ndarray, predicted: np.ndarray) -> float:
    """1 - SSE / SST: R² for numbers, and the Brier skill score for classes."""
    spread = _spread(observed, predicted)
    return float(1 - losses(observed, predicted).mean() / spread) if spread else np.nan


def _spread(observed: np.ndarray, predicted: np.ndarray) -> float:
    if predicted.ndim == 1:
        return float(observed.var())
    return float(1 - ((np.bincount(observed) / len(observed)) ** 2).sum())


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Predictions for rows that their model never saw. A row appears once for each split that held it out.

    Attributes
    ----------
    rows, splits
        Each prediction's row of the data, and its split.
    observed
        Each prediction's outcome; classes as positions in `classes`, and censored times as negative numbers.
    predictions
        By method, "model" first: expected outcomes, or (predictions, classes) probabilities.
    interval, level
        The model's (predictions, 2) predictive intervals, if it gives any, and their level.
    classes
        The labels, or None for a numeric outcome.
    ids, clusters
        For each row of the data, its name, and the code of its group (without groups, its own position).
    design
        How the rows were split, in words.
    notes, problems
        Sentences on the data, and the warnings of the fits.
    rivals
        The baselines that are other methods for the same inputs. The rest are simpler explanations.
    log_scores
        By method, each outcome's log predictive density, if the family is not Gaussian.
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
    def measure(self) -> str:
        """The score by which `compare` goes: `r2`, `brier_skill`, or for families with long tails `log_score`."""
        return "brier_skill" if self.classes is not None else (self._family or Likelihood).compared_by

    @property
    def covered(self) -> np.ndarray | None:
        """Whether each interval holds its outcome; for a censored time, the model's chance of that."""
        if self.interval is None:
            return None
        if isinstance(self._family, Survival):
            return survival.covered(self.observed, self.interval, self.log_scores[MODEL], self.level)
        return (self.interval[:, 0] <= self.observed) & (self.observed <= self.interval[:, 1])

    def __repr__(self) -> str:
        return f"{self.design}\n{self.scores().round(3)}"

    def scores(self, *, by_split: bool = False) -> pd.DataFrame:
        """One row a method (or a split and method), pooled over its held-out predictions.

        Numbers get `r2` (1 - SSE / SST), `rmse`, `mae` and the `coverage` of the model's intervals. Classes
        get `accuracy`, `balanced_accuracy` and `brier_skill`. Any family but the Gaussian adds its mean `log_score`,
        and counts their mean Poisson `deviance`. Survival has `concordance` in the place of the errors.
        """
        if by_split:
            tables = {split: self._scores(self.splits == split) for split in np.unique(self.splits)}
            return pd.concat(tables, names=["split"])
        return self._scores(np.ones(len(self.rows), bool))

    def compare(self) -> pd.DataFrame:
        """One row a baseline: the model's `gain` over it in the `measure`, on the same rows.

        `low` and `high` bound an approximate interval at `level`. `verdict` is "better" or "worse" where that, and
        one of 90%, exclude zero, and else "unclear". The interval counts groups, not rows, as independent, and is
        widened because the splits share their training rows.
        """
        own, rows = losses(self.observed, self.predictions[MODEL]), {}
        spread = _spread(self.observed, self.predictions[MODEL])
        for name, predicted in self.predictions.items():
            if name != MODEL:
                if self.measure == "log_score":
                    gains, perfect = self.log_scores[MODEL] - self.log_scores[name], np.inf
                else:
                    gains = (losses(self.observed, predicted) - own) / spread
                    perfect = 1 - skill(self.observed, predicted)  # the gain of a model without error
                gain, margin = float(gains.mean()), self._margin(gains, self.level)
                clear = self._margin(gains, max(self.level, _LEAST_LEVEL))
                verdict = "better" if gain > clear else "worse" if gain < -clear else "unclear"
                rows[name] = (gain, gain - margin, min(gain + margin, perfect), verdict)
        table = pd.DataFrame(list(rows.values()), list(rows), ["gain", "low", "high", "verdict"])
        return table.rename_axis("baseline")

    def table(self) -> pd.DataFrame:
        """The model's held-out predictions, one row each."""
        labels = self.observed if self.classes is None else self.classes[self.observed]
        interval = self.interval
        if isinstance(self._family, Ordinal) and interval is not None:
            labels, interval = self._family.named(labels), self._family.named(interval)
        first = pd.DataFrame({"id": self.ids[self.rows], "split": self.splits + 1, "observed": labels})
        if isinstance(self._family, Survival):
            first = first.assign(observed=np.abs(labels), event=labels > 0)
        table = first.join(prediction_table(self.predictions[MODEL], interval, self.classes))
        return table.iloc[np.argsort(self.rows, kind="stable")].reset_index(drop=True)

    def _scores(self, chosen: np.ndarray) -> pd.DataFrame:
        observed, rows = self.observed[chosen], {}
        for name, everything in self.predictions.items():
            predicted = everything[chosen]
            if isinstance(self._family, Survival):
                rows[name] = {"concordance": self._concordance(chosen, everything)}
            elif self.classes is None:
                error = np.abs(predicted - observed)
                rows[name] = {
                    "r2": skill(observed, predicted),
                    "rmse": np.sqrt((error**2).mean()),
                    "mae": error.mean(),
                }
            else:
                right = pd.Series(predicted.argmax(1) == observed)
                rows[name] = {
                    "accuracy": right.mean(),
                    "balanced_accuracy": right.groupby(observed).mean().mean(),
                    "brier_skill": skill(observed, predicted),
                }
            if name in self.log_scores:
                rows[name]["log_score"] = self.log_scores[name][chosen].mean()
                if isinstance(self._family, Counts):
                    rows[name]["deviance"] = 2 * special.kl_div(observed, predicted).mean()
        if (covered := self.covered) is not None:
            rows[MODEL]["coverage"] = covered[chosen].mean()
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def _concordance(self, chosen: np.ndarray, predicted: np.ndarray) -> float:
        """The splits' mean. Pairs from two splits would count each fit's intercept against it."""
        each = [self.splits == split for split in np.unique(self.splits[chosen])]
        found = pd.Series([survival.concordance(self.observed[rows], predicted[rows]) for rows in each])
        return (
            found.mean()
            if found.notna().any()
            else survival.concordance(self.observed[chosen], predicted[chosen])
        )

    def _margin(self, gains: np.ndarray, level: float) -> float:
        totals = pd.Series(gains - gains.mean()).groupby(self.clusters[self.rows]).sum()
        by_split = pd.Series(gains).groupby(self.splits).mean()
        units, splits = len(totals), len(by_split)
        if units < 2:
            return np.inf
        variance = (totals**2).sum() / len(gains) ** 2 * units / (units - 1)
        if splits > 1 and len(np.unique(self.rows)) == len(self.rows):
            # Nadeau and Bengio's factor for shared training rows: 1 + splits * test rows / training rows.
            variance *= 1 + splits / (splits - 1)
        elif splits > 1:  # the splits share their test rows, and differ in what they were trained on
            variance, units = variance + by_split.var() / splits, min(units, splits)
        return float(stats.t.ppf((1 + level) / 2, units - 1) * np.sqrt(variance))


def prediction_table(
    predicted: np.ndarray, interval: np.ndarray | None, classes: np.ndarray | None
) -> pd.DataFrame:
    """The column `prediction`, with its `lower` and `upper` bound or each class's probability."""
    if classes is not None:
        shares = {f"probability_{label}": predicted[:, at] for at, label in enumerate(classes)}
        return pd.DataFrame({"prediction": classes[predicted.argmax(1)], **shares})
    bounds = {} if interval is None else {"lower": interval[:, 0], "upper": interval[:, 1]}
    return pd.DataFrame({"prediction": predicted, **bounds})


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest:
    """The cross-validated `score` (R², Brier skill or concordance) beside the `null_scores` of shuffled data.

    `null` says in words what was shuffled.
    """

    score: float
    null_scores: np.ndarray
    null: str

    @property
    def p_value(self) -> float:
        """The share of all runs, the real one included, that score at least as well as it."""
        if np.isnan(self.score):
            return np.nan
        return float((1 + (self.null_scores >= self.score).sum()) / (1 + len(self.null_scores)))

    def __repr__(self) -> str:
        return (
            f"The held-out score is {self.score:.3f}, and {(self.null_scores >= self.score).sum()} of "
            f"{len(self.null_scores)} runs with {self.null} did as well (p = {self.p_value:.3g})."
        )
