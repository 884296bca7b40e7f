"""A data set that is checked and read once, and from which any rows can then be fitted and predicted."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pyrogrove.datasets.features.covariates import learn_covariates, split_frame
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import is_nested, participant_codes, with_ids
from pyrogrove.datasets.features.identifiers import is_participant_id
from pyrogrove.datasets.features.labels import unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.maskers.reading import read_training_images
from pyrogrove.datasets.maskers.stacks import take_images
from pyrogrove.datasets.rows.check import InputCheck, row_labels
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.fitting.goals import Predictions
from pyrogrove.inputs.checks import check_features, check_study, warn_or_refuse
from pyrogrove.inputs.images import reading_settings, stacked
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.likelihoods.checks import holds_times, ordered_categories
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.findings import finding_of, warn

_BY_ROW = ("groups", "ids", "copies", "levels", "people")


def takes_images(estimator: Any) -> bool:
    """Return whether the estimator is one of our image models."""
    return "voxel_mm" in estimator.get_params(deep=False)


def _our_setting(estimator: Any, name: str, default: Any = None) -> Any:
    """Return a setting of one of our estimators. Another library's setting of that name may mean anything."""
    return getattr(estimator, name, default) if isinstance(estimator, BayesianEstimator) else default


@dataclass(frozen=True, eq=False)
class Cases:
    """The rows of a data set, with all that is needed to split them and to fit a model to some of them.

    Attributes
    ----------
    X, images
        A table, or a stack of images if `images` is true.
    y, classes
        The outcome as numbers, or as positions in `classes`.
    ids, covariates
        Each row's name, and the covariates of an image model.
    family
        The family of a numeric outcome. It is None if the family is Gaussian, or is chosen anew in each fit.
    groups, copies, people
        Integer codes that rows share if they are in one group, are duplicates, or have one id. Each is None if
        the data have no such structure.
    levels
        The codes of the random effects' levels, with the shape (rows, random effects).
    checked
        Whether the rows have passed the input checks as a whole. A fit to a subset then refuses none of them.
    """

    X: Any
    images: bool
    y: np.ndarray
    ids: np.ndarray
    covariates: pd.DataFrame | None = None
    classes: np.ndarray | None = None
    family: Likelihood | None = None
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    people: np.ndarray | None = None
    levels: np.ndarray | None = None
    checked: bool = False

    @classmethod
    def prepare(cls, estimator: Any, X: Any, y: Any, covariates: Any, groups: Any) -> "Cases":
        """Read the images and run the input checks, before anything is fitted."""
        y, groups = unify_spellings(y, "the outcome"), unify_spellings(groups, "the groups")
        y, covariates, groups = match_rows(X, y=y, covariates=covariates, groups=groups)
        X, given_images = as_pandas(X), None
        if images := takes_images(estimator):
            given_images, covariates = split_frame(X, covariates, estimator.image_columns)
            covariates = with_ids(None if covariates is None else pd.DataFrame(covariates), X, y)
            inputs = stacked(estimator, given_images)
        elif any(name.endswith("__voxel_mm") for name in estimator.get_params()):
            raise ValueError(
                "Give the image estimator itself, since the baselines share its voxels. To score a search or a "
                "pipeline around one, use scikit-learn's `cross_val_predict`."
            )
        elif covariates is not None:
            raise ValueError("Only image estimators take `covariates`; add them to X as columns.")
        else:
            inputs = with_ids(X if isinstance(X, pd.DataFrame) else np.asarray(X), y)
        count = len(inputs)
        outcome, family = _read_outcome(estimator, y, count)
        for name, column in (("covariates", covariates), ("groups", groups)):
            if column is not None and len(column) != count:
                raise ValueError(f"X has {count} rows, but `{name}` has {len(column)}.")
        if groups is not None:
            groups = pd.factorize(np.asarray(groups).reshape(count), sort=True)[0]
            if groups.min() < 0:
                raise ValueError(f"The group of row {groups.argmin()} is missing.")
        labels = row_labels(count, X, y)
        cases = cls(inputs, images, outcome.observed, labels.to_numpy(), covariates, outcome.classes, family)
        with warnings.catch_warnings(record=True, action="always") as caught:
            check, encoding, matrix = cases._check_rows(estimator, given_images, outcome, labels)
        for warning in caught:  # the fits will issue the readers' other warnings
            if finding_of(warning).kind in ABOUT_ROWS:
                warn(warning.message)
        if not isinstance(estimator, BayesianEstimator):
            # A pipeline may repair its inputs, and the estimator inside it checks what it is given.
            check = check._replace(refusals=tuple(x for x in check.refusals if x.kind != "far_inputs"))
        elif encoding is not None:
            cases = cases._encoded_by(encoding, matrix)
        allowed = all(x for name, x in estimator.get_params().items() if name.endswith("allow_odd_rows"))
        warn_or_refuse(check, allowed)
        people = participant_codes(covariates if images else inputs)
        copies = check.copies if (check.copies != np.arange(count)).any() else None
        return replace(cases, groups=groups, copies=copies, people=people and people[1], checked=True)

    def _check_rows(
        self, estimator: Any, given_images: Any, outcome: Outcome, labels: pd.Index
    ) -> tuple[InputCheck, Encoding | None, np.ndarray]:
        """Return the input check, with the encoding of the features or covariates and their encoded matrix."""
        groupings = _our_setting(estimator, "random_effects", ())
        keep = _our_setting(estimator, "keep_columns")
        if self.images:
            encoding, matrix = learn_covariates(self.covariates, estimator.impute, len(self), groupings, keep)
            images = read_training_images(self.X, **reading_settings(estimator), by_voxel=False)
            check = check_study(images, given_images, (self.covariates, encoding, matrix), outcome, labels)
            return check, encoding, matrix
        try:
            encoding = Encoding.learn(self.X, impute=True, groupings=groupings, keep=keep)
            matrix = encoding.apply(self.X)
        except (TypeError, ValueError):
            if isinstance(estimator, BayesianEstimator):
                raise
            # A pipeline may take columns that our estimators do not, such as dates.
            return InputCheck((), np.arange(len(self))), None, np.zeros((len(self), 0))
        return check_features(self.X, encoding, matrix, outcome, labels), encoding, matrix

    def _encoded_by(self, encoding: Encoding, matrix: np.ndarray) -> "Cases":
        """Add the `levels`, and turn serial numbers into text, as a split may have too few rows to detect them."""
        levels = matrix[:, encoding.features.stop :].astype(int) if encoding.groupings else None
        # A column whose name marks it as an id is detected in any split, and must still show which rows repeat.
        serial = [at for at in encoding.unused if not is_participant_id(encoding.columns[at], len(self))]
        if not serial:
            return replace(self, levels=levels)
        table = pd.DataFrame(self.covariates if self.images else self.X).copy()
        for at in serial:
            table.isetitem(at, np.array([f"row {row}" for row in range(len(self))], object))
        return replace(self, levels=levels, **{"covariates" if self.images else "X": table})

    @property
    def target(self) -> Any:
        """The outcome in the form that an estimator's `fit` takes."""
        given = self.y if self.family is None else self.family.as_given(self.y)
        if isinstance(given, pd.DataFrame):  # its row numbers must not be taken for ids
            return given.set_axis(row_labels(len(self), self.X, self.covariates))
        return given

    @property
    def events(self) -> np.ndarray | None:
        """Whether each row's event was observed, or None if the family has no censoring."""
        return None if self.family is None else self.family.observed_columns(self.y).get("event")

    @property
    def units(self) -> np.ndarray | None:
        """The codes of the rows that a split keeps together: groups, or else duplicates. None if there are neither."""
        return self.copies if self.groups is None else self.groups

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that go to `fit` and `predict` beside X."""
        return {} if self.covariates is None else {"covariates": self.covariates}

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        """Report the data's size, so that joblib sends them to a Dask cluster once, and not with every task."""
        values = self.X.values if isinstance(self.X, pd.DataFrame) else self.X
        return values.nbytes + self.y.nbytes

    def grouped(self, fewest: int) -> "Cases":
        """Group rows that have no `groups` by the first random effect with at least `fewest` levels.

        A random effect that would separate one person's rows is skipped. The people themselves are the last choice.
        """
        if self.groups is not None:
            return self
        people = [] if self.people is None else [self.people]
        effects = [] if self.levels is None else list(self.levels.T)
        for codes in effects + people:
            if len(np.unique(codes)) >= fewest and all(is_nested(person, codes) for person in people):
                return replace(self, groups=codes)
        return self

    def take(self, rows: np.ndarray) -> "Cases":
        """Return these rows alone."""
        if self.images:
            X = take_images(self.X, rows)
        else:
            X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        by_row: dict[str, Any] = {name: x[rows] for name in _BY_ROW if (x := getattr(self, name)) is not None}
        return replace(self.with_outcomes_of(rows), X=X, **by_row)

    def with_outcomes_of(self, rows: np.ndarray) -> "Cases":
        """Return the same X beside the outcomes and covariates of other rows."""
        covariates = None if self.covariates is None else self.covariates.iloc[rows]
        return replace(self, y=self.y[rows], covariates=covariates)

    @property
    def goal(self) -> Predictions:
        """The goal of a fit that is to predict these rows."""
        return Predictions(self.X, self.covariates)

    def predict(self, model: Any) -> np.ndarray:
        """Return the expected outcomes, or the probabilities of all classes, including any that the model never saw."""
        if self.classes is None:
            return np.asarray(model.predict(self.X, **self.keywords), float)
        probabilities = np.zeros((len(self), len(self.classes)))
        probabilities[:, model.classes_] = model.predict_proba(self.X, **self.keywords)
        return probabilities


def _read_outcome(estimator: Any, y: Any, count: int) -> tuple[Outcome, Likelihood | None]:
    """Return the checked outcome, and the `family` of its `Cases`."""
    if holds_times(y) and not isinstance(estimator, BayesianEstimator):
        raise ValueError(
            "Survival times need a pyrogrove regressor itself, not a pipeline or search around one. It scales and "
            "encodes its own inputs."
        )
    if is_classifier(estimator):
        return Outcome.of_classes(y, count), None
    family = _our_setting(estimator, "family") or Gaussian()
    outcome = Outcome.of_numbers(y, count, family)
    # What "auto" learns from the outcome's values, each split must learn from its own training rows.
    chosen_by_split = family == "auto" and ordered_categories(y) is None
    return outcome, None if chosen_by_split or outcome.likelihood.is_normal else outcome.likelihood
