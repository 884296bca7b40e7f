"""Simple models that a Bayesian one has to beat, tuned on the same training rows."""

import warnings
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import COVARIATES, NO_PREDICTORS
from pyrogrove.datasets.images.reading import read_images
from pyrogrove.datasets.images.stacks import image_totals
from pyrogrove.datasets.layers import each_image
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.family_baselines import predict_by_family

_PENALTIES = np.logspace(-5, 1, 7)  # for each training row, on features whose variances sum to one
_UNPENALISED = 30.0  # covariates are scaled up by this beside voxels, so that the penalty hardly touches them
_INNER_FOLDS = 3
_NUMBERS_AT_ONCE = 2**22

Pair = tuple[np.ndarray, np.ndarray]  # features of the training rows, and of the held-out rows
ByName = dict[str, np.ndarray]


def predict_baselines(model: Any, train: Cases, test: Cases) -> tuple[ByName, ByName, tuple[str, ...]]:
    """Held-out predictions, the log scores of those that have the model's family, and the names of rival methods.

    `model` is the fitted estimator, whose voxels and family the baselines share.
    """
    with warnings.catch_warnings(action="ignore"):  # the model has given those about the data
        simple, inputs, on = _features(model, train, test)
        rival = ("ridge regression" if train.classes is None else "logistic regression") + on
        if (family := train.family) is None or family.outputs > 1:
            features = simple | {rival: inputs}
            return {name: _fit_predict(pair, train, test) for name, pair in features.items()}, {}, (rival,)
        own = f"{family.known_as or type(family).__name__} regression{on}"
        folds = _inner_folds(train) or list(
            KFold(min(_INNER_FOLDS, len(train)), shuffle=True, random_state=0).split(train.y)
        )
        found = {
            name: predict_by_family(model._fit.outcome, pair, test.y, _PENALTIES * len(train), folds)
            for name, pair in (simple | {own: inputs}).items()
        }
        predictions, log_scores = ({name: both[at] for name, both in found.items()} for at in (0, 1))
        if family.compared_by != "r2":  # squared errors say little of censored times or long tails
            return predictions, log_scores, (own,)
        return predictions | {rival: _fit_predict(inputs, train, test)}, log_scores, (rival, own)


def _features(model: Any, train: Cases, test: Cases) -> tuple[dict[str, Pair], Pair, str]:
    """Those of the simpler explanations by name, those of a rival method, and the words for what that is fitted on."""
    simple = {NO_PREDICTORS: (np.zeros((len(train), 0)), np.zeros((len(test), 0)))}
    groupings = model.random_effects if train.levels is not None else ()
    keep = getattr(model, "keep_columns", None)
    if not train.images:
        return simple, _encoded(train.X, test.X, groupings, keep), ""
    given = [] if train.covariates is None else [_encoded(train.covariates, test.covariates, groupings, keep)]
    if given := [pair for pair in given if pair[0].shape[1]]:
        simple[COVARIATES] = given[0]
    voxels = read_images(train.X, model.space_), read_images(test.X, model.space_)
    layers = zip(
        model.space_.layers.values(), model.space_.spans, each_image(train.X), each_image(test.X), strict=True
    )
    if lesions := [(own.geometry.total_name, *rest) for own, *rest in layers if own.sparse]:
        volumes = [
            _standardised(_root_volume(fitted, voxels[0][:, span]), _root_volume(new, voxels[1][:, span]))
            for _, span, fitted, new in lesions
        ]
        simple["covariates and " * len(given) + lesions[0][0]] = _joined([*given, *volumes])
    boosted = [(_UNPENALISED * a, _UNPENALISED * b) for a, b in given]
    on = f" on {model.space_.geometry.noun[1]}{' and covariates' * len(given)}"
    return simple, _joined([*boosted, _components(*voxels)]), on


def _standardised(train: np.ndarray, test: np.ndarray) -> Pair:
    if not train.shape[1]:
        return train, test
    scaler, root = StandardScaler().fit(train), np.sqrt(train.shape[1])
    return scaler.transform(train) / root, scaler.transform(test) / root


def _encoded(train: Any, test: Any, groupings: Any, keep: Any) -> Pair:
    """A level on both sides of the split gets a column, or the model's intercepts would pass for skill."""
    encoding = Encoding.learn(train, impute=True, groupings=groupings, keep=keep)
    own, other = encoding.apply(train), encoding.apply(test)
    parts = [(own[:, encoding.features], other[:, encoding.features])]
    for at in range(encoding.features.stop, own.shape[1]):
        shared = np.intersect1d(own[:, at], other[:, at])
        parts.append((own[:, [at]] == shared, other[:, [at]] == shared))
    return _standardised(*_joined(parts))


def _joined(pairs: list[Pair]) -> Pair:
    return np.hstack([train for train, _ in pairs]), np.hstack([test for _, test in pairs])


def _root_volume(X: Any, voxels: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(image_totals(X, voxels), 0), dtype=float)[:, None]


def _components(train: np.ndarray, test: np.ndarray) -> Pair:
    """Centred voxels, rotated onto at most one axis a training row. A ridge penalty sees no difference."""
    rows, voxels = train.shape
    mean = train.mean(0, dtype=float)
    if voxels <= rows:
        own, other = train - mean, test - mean
    else:
        gram, cross = np.zeros((rows, rows)), np.zeros((len(test), rows))
        for span in gen_batches(voxels, max(1, _NUMBERS_AT_ONCE // rows)):
            block = train[:, span] - mean[span]
            gram += block @ block.T
            cross += (test[:, span] - mean[span]) @ block.T
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-10 * values[-1]
        own, other = (
            vectors[:, kept] * np.sqrt(values[kept]),
            cross @ vectors[:, kept] / np.sqrt(values[kept]),
        )
    scale = np.sqrt(own.var(0).sum()) or 1.0
    return own / scale, other / scale


def _fit_predict(features: Pair, train: Cases, test: Cases) -> np.ndarray:
    if not features[0].shape[1]:
        features = np.zeros((len(train), 1)), np.zeros((len(test), 1))
        model = DummyRegressor() if train.classes is None else DummyClassifier()
    elif train.classes is None:
        model = RidgeCV(_PENALTIES * len(train), cv=_inner_folds(train), scoring="neg_mean_squared_error")
    else:
        model, folds = LogisticRegression(max_iter=300), _inner_folds(train)
        if folds:
            model = GridSearchCV(
                model, {"C": 1 / (_PENALTIES[:-1] * len(train))}, scoring="neg_log_loss", cv=folds, n_jobs=1
            )
    return test.predict(model.fit(features[0], train.y), features[1])


def _inner_folds(train: Cases) -> list[Pair] | None:
    """Folds for choosing the penalty. None leaves ridge to leave-one-out, and logistic at its default."""
    classes = 0 if train.classes is None else len(np.unique(train.y))
    if (units := train.units) is not None and len(np.unique(units)) >= _INNER_FOLDS:
        folds = list(GroupKFold(_INNER_FOLDS).split(train.y, groups=units))
        if all(len(np.unique(train.y[part])) >= classes for fold in folds for part in fold):
            return folds
    if not classes or np.unique(train.y, return_counts=True)[1].min() < _INNER_FOLDS:
        return None
    return list(StratifiedKFold(_INNER_FOLDS, shuffle=True, random_state=0).split(train.y, train.y))
