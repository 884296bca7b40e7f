"""A data set prepared once, from which any rows can be fitted and predicted."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pyrogrove.datasets.images.reading import read_training_images
from pyrogrove.datasets.images.stacks import take_images
from pyrogrove.datasets.rows.check import InputCheck, row_labels
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.datasets.tables.covariates import learn_covariates, split_frame
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import lies_within, people_of, with_ids
from pyrogrove.datasets.tables.identifiers import names_people
from pyrogrove.datasets.tables.labels import one_spelling
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.estimators.input_checks import check_features, check_study, warn_or_refuse
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.likelihoods.checks import holds_times, ordered_categories
from pyrogrove.models.likelihoods.outcome import Outcome

_BY_ROW = ("groups", "ids", "copies", "levels", "people")


def takes_images(estimator: Any) -> bool:
    return "voxel_mm" in estimator.get_params(deep=False)


def _own(estimator: Any, setting: str, default: Any = None) -> Any:
    """Another library's setting of that name may mean anything."""
    return getattr(estimator, setting, default) if isinstance(estimator, BayesianEstimator) else default


@dataclass(frozen=True, eq=False)
class Cases:
    """`X` is a table, or a stack if there are `images`. `y` holds numbers, or positions in `classes`.

    Rows that are copies of each other share their number in `copies`, which is None if there are none. `family` is
    that of a numeric outcome, unless it is Gaussian or chosen in each fit. `levels` are the codes of any random
    effects, (rows, groupings), and `people` those of any ids that repeat. Once the rows are `checked` as a whole,
    fits to some of them refuse none.
    """

    X: Any
    covariates: pd.DataFrame | None
    y: np.ndarray
    classes: np.ndarray | None
    groups: np.ndarray | None
    ids: np.ndarray
    images: bool
    copies: np.ndarray | None = None
    family: Likelihood | None = None
    levels: np.ndarray | None = None
    checked: bool = False
    people: np.ndarray | None = None

    @classmethod
    def prepare(cls, estimator: Any, X: Any, y: Any, covariates: Any, groups: Any) -> "Cases":
        """Check the data, read the images and look at the rows, before anything is fitted."""
        y, groups = one_spelling(y, "the outcome"), one_spelling(groups, "the groups")
        y, covariates, groups = match_rows(X, y=y, covariates=covariates, groups=groups)
        X = as_pandas(X)
        pictures, images = X, takes_images(estimator)
        if images:
            pictures, covariates = split_frame(X, covariates, estimator.image_columns)
            covariates = with_ids(None if covariates is None else pd.DataFrame(covariates), X, y)
            inputs = estimator._stacked(pictures)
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
        family = _own(estimator, "family") or Gaussian()
        if holds_times(y) and not isinstance(estimator, BayesianEstimator):
            raise ValueError(
                "Survival times need a pyrogrove regressor itself, not a pipeline or search around one. It scales and "
                "encodes its own inputs."
            )
        outcome = (
            Outcome.of_classes(y, count) if is_classifier(estimator) else Outcome.of_numbers(y, count, family)
        )
        # What "auto" learns from the outcome's values, each split must learn from its own training rows.
        chosen = family == "auto" and ordered_categories(y) is None
        plain = chosen or outcome.class_count or type(outcome.likelihood) is Gaussian
        for name, column in (("covariates", covariates), ("groups", groups)):
            if column is not None and len(column) != count:
                raise ValueError(f"X has {count} rows, but `{name}` has {len(column)}.")
        if (
            groups is not None
            and (groups := pd.factorize(np.asarray(groups).reshape(count), sort=True)[0]).min() < 0
        ):
            raise ValueError(f"The group of row {groups.argmin()} is missing.")
        labels = row_labels(count, X, y)
        known = outcome.observed, outcome.classes, groups, labels.to_numpy(), images
        cases = cls(inputs, covariates, *known, family=None if plain else outcome.likelihood, checked=True)
        cases = replace(cases, people=(found := people_of(covariates if images else inputs)) and found[1])
        with warnings.catch_warnings(record=True, action="always") as caught:
            look, encoding, matrix = cases._look(estimator, pictures, outcome, labels)
        for warning in caught:  # the fits will give the readers' other warnings
            if getattr(next(iter(getattr(warning.message, "args", ())), None), "kind", None) in ABOUT_ROWS:
                warnings.warn(warning.message, stacklevel=3)
        if not (own := isinstance(estimator, BayesianEstimator)):
            # A pipeline may mend its inputs, and the fits inside it judge what they are given.
            look = look._replace(refusals=tuple(x for x in look.refusals if x.kind != "far_inputs"))
        allowed = all(x for name, x in estimator.get_params().items() if name.endswith("allow_odd_rows"))
        warn_or_refuse(look, allowed, stacklevel=3)
        if own and encoding is not None:
            cases = cases._encoded_by(encoding, matrix)
        return replace(cases, copies=look.copies) if (look.copies != np.arange(count)).any() else cases

    def _look(
        self, estimator: Any, pictures: Any, outcome: Outcome, labels: pd.Index
    ) -> tuple[InputCheck, Encoding | None, np.ndarray]:
        """Also gives the encoding of the features or covariates, and their matrix."""
        groupings, keep = _own(estimator, "random_effects", ()), _own(estimator, "keep_columns")
        if not self.images:
            try:
                features = Encoding.learn(self.X, impute=True, groupings=groupings, keep=keep)
                matrix = features.apply(self.X)
            except (TypeError, ValueError):
                if isinstance(estimator, BayesianEstimator):
                    raise
                # A pipeline may take what we do not, such as dates.
                return InputCheck((), np.arange(len(self))), None, np.zeros((len(self), 0))
            return check_features(self.X, features, matrix, outcome, labels), features, matrix
        encoding, matrix = learn_covariates(self.covariates, estimator.impute, len(self), groupings, keep)
        images = read_training_images(self.X, **estimator._reading, by_voxel=False)
        look = check_study(images, pictures, (self.covariates, encoding, matrix), outcome, labels)
        return look, encoding, matrix

    def _encoded_by(self, encoding: Encoding, matrix: np.ndarray) -> "Cases":
        """With the `levels`, and with ids as text: a split may have too few rows to tell a serial number."""
        cases = replace(
            self, levels=matrix[:, encoding.features.stop :].astype(int) if encoding.groupings else None
        )
        # Those that name people are told in any split, and must still show which rows repeat.
        if not (ids := [at for at in encoding.left_out if not names_people(encoding.columns[at], len(self))]):
            return cases
        table = pd.DataFrame(self.covariates if self.images else self.X).copy()
        for at in ids:
            table.isetitem(at, np.array([f"row {row}" for row in range(len(self))], object))
        return replace(cases, covariates=table) if self.images else replace(cases, X=table)

    @property
    def target(self) -> Any:
        """The outcome as `fit` takes it."""
        given = self.y if self.family is None else self.family.as_given(self.y)
        if isinstance(given, pd.DataFrame):  # its row numbers must not be taken for ids
            return given.set_axis(row_labels(len(self), self.X, self.covariates))
        return given

    def grouped(self, fewest: int) -> "Cases":
        """Without groups of their own, the rows are grouped by the first random effect of at least so many levels.

        One that would part a person's rows is passed over, and the people themselves come last.
        """
        people = [] if self.people is None else [self.people]
        enough = [
            codes
            for codes in (*(() if self.levels is None else self.levels.T), *people)
            if len(np.unique(codes)) >= fewest and all(lies_within(own, codes) for own in people)
        ]
        return replace(self, groups=enough[0]) if self.groups is None and enough else self

    @property
    def units(self) -> np.ndarray | None:
        """What is split as a whole: the groups, or else sets of copies. None if each row stands alone."""
        return self.copies if self.groups is None else self.groups

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        """Tells joblib's Dask back end to send this to the cluster once, rather than with every task."""
        values = self.X.values if isinstance(self.X, pd.DataFrame) else self.X
        return values.nbytes + self.y.nbytes

    @property
    def keywords(self) -> dict[str, Any]:
        """What goes to `fit` and `predict` beside X."""
        return {} if self.covariates is None else {"covariates": self.covariates}

    def take(self, rows: np.ndarray) -> "Cases":
        if self.images:
            X = take_images(self.X, rows)
        else:
            X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        by_row: dict[str, Any] = {name: x[rows] for name in _BY_ROW if (x := getattr(self, name)) is not None}
        return replace(self.with_outcomes_of(rows), X=X, **by_row)

    def with_outcomes_of(self, rows: np.ndarray) -> "Cases":
        """The same X beside the outcomes and covariates of other rows."""
        return replace(
            self, y=self.y[rows], covariates=None if self.covariates is None else self.covariates.iloc[rows]
        )

    def predict(self, model: Any, X: Any = None) -> np.ndarray:
        """Expected outcomes, or the probabilities of all classes, also of any that the model never saw.

        `X` stands in for these rows' own inputs, for a model that takes other features of them.
        """
        X, keywords = (self.X, self.keywords) if X is None else (X, {})
        if self.classes is None:
            return np.asarray(model.predict(X, **keywords), float)
        probabilities = np.zeros((len(self), len(self.classes)))
        probabilities[:, model.classes_] = model.predict_proba(X, **keywords)
        return probabilities
