"""Simple models that a Bayesian one has to beat, tuned on the same training rows."""

import warnings
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import COVARIATES, NO_PREDICTORS
from pyrogrove.datasets.images.reading import read_images
from pyrogrove.datasets.images.stacks import image_totals
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.validation.cases import Cases

_PENALTIES = np.logspace(-5, 1, 7)  # for each training row, on features whose variances sum to one
_UNPENALISED = 30.0  # covariates are scaled up by this beside voxels, so that the penalty hardly touches them
_INNER_FOLDS = 3
_NUMBERS_AT_ONCE = 2**22

Pair = tuple[np.ndarray, np.ndarray]  # features of the training rows, and of the held-out rows


def predict_baselines(model: Any, train: Cases, test: Cases) -> tuple[dict[str, np.ndarray], str]:
    """Held-out predictions by name, and the name of the rival method among them.

    `model` is the fitted estimator, whose voxels the baselines share.
    """
    rival = "ridge regression" if train.classes is None else "logistic regression"
    with warnings.catch_warnings(action="ignore"):  # the model has given those about the data
        features: dict[str, Pair | None] = {NO_PREDICTORS: None}
        if not train.images:
            features[rival] = _encoded(train.X, test.X)
        else:
            given = [] if train.covariates is None else [_encoded(train.covariates, test.covariates)]
            if given:
                features[COVARIATES] = given[0]
            voxels = read_images(train.X, model.space_), read_images(test.X, model.space_)
            if model.space_.sparse:
                volume = _standardised(_root_volume(train.X, voxels[0]), _root_volume(test.X, voxels[1]))
                name = model.space_.geometry.total_name
                features[f"covariates and {name}" if given else name] = _joined([*given, volume])
            boosted = [(_UNPENALISED * a, _UNPENALISED * b) for a, b in given]
            rival += " on voxels" + " and covariates" * len(given)
            features[rival] = _joined([*boosted, _components(*voxels)])
        return {name: _fit_predict(pair, train, test) for name, pair in features.items()}, rival


def _standardised(train: np.ndarray, test: np.ndarray) -> Pair:
    if not train.shape[1]:
        return train, test
    scaler, root = StandardScaler().fit(train), np.sqrt(train.shape[1])
    return scaler.transform(train) / root, scaler.transform(test) / root


def _encoded(train: Any, test: Any) -> Pair:
    encoding = Encoding.learn(train, impute=True)
    return _standardised(encoding.apply(train), encoding.apply(test))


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


def _fit_predict(features: Pair | None, train: Cases, test: Cases) -> np.ndarray:
    if features is None or not features[0].shape[1]:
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
