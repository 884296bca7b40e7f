"""Linear models that a Bayesian model has to beat, tuned and fitted on the same training rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import COVARIATES, NO_PREDICTORS
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.maskers.reading import read_new_images
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.likelihoods.regression import Mode, as_latent, most_probable
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.torch_defaults import torch_defaults
from pyrogrove.utils.workers import on_cores
from pyrogrove.validation.cases import Cases

_PENALTIES = np.logspace(-5, 1, 7)  # per training row, on features whose variances sum to one
_COVARIATE_SCALE = 30.0  # beside voxels, covariates are scaled up so that the penalty hardly shrinks them
_INTERCEPT_PRECISION = 0.01
_INNER_FOLDS = 3
_NUMBERS_AT_ONCE = 2**22

Pair = tuple[np.ndarray, np.ndarray]  # an array for the training rows, and one for the held-out rows
ByName = dict[str, np.ndarray]


def predict_baselines(model: Any, train: Cases, test: Cases) -> tuple[ByName, ByName, tuple[str, ...]]:
    """Return the baselines' held-out predictions, their log scores, and the names of those that use all inputs.

    `model` is the fitted estimator, whose voxels and family the baselines share. Only baselines that are fitted
    under that family have log scores.
    """
    with warnings.catch_warnings(action="ignore"):  # the model's fit has warned about the data already
        reduced, full, inputs = _features(model, train, test)
        ridge = ("ridge regression" if train.classes is None else "logistic regression") + inputs
        family = train.family
        predictions, log_scores = ByName(), ByName()
        if family is None or family.outputs > 1:
            for name, features in (reduced | {ridge: full}).items():
                predictions[name] = _predict_by_ridge(features, train, test)
            return predictions, log_scores, (ridge,)
        glm = f"{family.known_as or type(family).__name__} regression{inputs}"
        for name, features in (reduced | {glm: full}).items():
            predictions[name], log_scores[name] = _predict_by_glm(
                model.posterior_.fit.outcome, features, train, test
            )
        if family.compared_by != "r2":  # squared errors say little about censored times or heavy tails
            return predictions, log_scores, (glm,)
        return predictions | {ridge: _predict_by_ridge(full, train, test)}, log_scores, (ridge, glm)


def _features(model: Any, train: Cases, test: Cases) -> tuple[dict[str, Pair], Pair, str]:
    """Return the features of each reduced model by name, those of a model of all inputs, and words for those inputs."""
    reduced = {NO_PREDICTORS: (np.zeros((len(train), 0)), np.zeros((len(test), 0)))}
    groupings = model.random_effects if train.levels is not None else ()
    keep = getattr(model, "keep_columns", None)
    if not train.images:
        return reduced, _encoded(train.X, test.X, groupings, keep), ""
    space, covariates = model.space_, []
    if train.covariates is not None:
        encoded = _encoded(train.covariates, test.covariates, groupings, keep)
        if encoded[0].shape[1]:
            reduced[COVARIATES] = encoded
            covariates.append(encoded)
    fitted, new = read_new_images(train.X, space), read_new_images(test.X, space)
    volumes = [
        _standardised(*(np.sqrt(images.sums[at].clip(0))[:, None] for images in (fitted, new)))
        for at, layer in enumerate(space.layers.values())
        if layer.sparse
    ]
    if volumes:
        name = next(layer.geometry.total_name for layer in space.layers.values() if layer.sparse)
        reduced[f"covariates and {name}" if covariates else name] = _joined(covariates + volumes)
    unpenalised = [(_COVARIATE_SCALE * pair[0], _COVARIATE_SCALE * pair[1]) for pair in covariates]
    inputs = f" on {space.geometry.noun[1]}{' and covariates' if covariates else ''}"
    with on_cores(model.n_jobs):
        return reduced, _joined([*unpenalised, _components(fitted.voxels, new.voxels)]), inputs


def _standardised(train: np.ndarray, test: np.ndarray) -> Pair:
    """Centre the features, and scale them so that their training variances sum to one."""
    if not train.shape[1]:
        return train, test
    scaler, root = StandardScaler().fit(train), np.sqrt(train.shape[1])
    return scaler.transform(train) / root, scaler.transform(test) / root


def _encoded(train: Any, test: Any, groupings: Any, keep: Any) -> Pair:
    """Encode a table as the model does, with an indicator for each random-effect level that is on both sides.

    Without those indicators, the model's random intercepts would be mistaken for predictive skill.
    """
    encoding = Encoding.learn(train, impute=True, groupings=groupings, keep=keep)
    train, test = encoding.apply(train), encoding.apply(test)
    parts = [(train[:, encoding.features], test[:, encoding.features])]
    for at in range(encoding.features.stop, train.shape[1]):
        shared = np.intersect1d(train[:, at], test[:, at])
        parts.append((train[:, [at]] == shared, test[:, [at]] == shared))
    return _standardised(*_joined(parts))


def _joined(pairs: list[Pair]) -> Pair:
    return np.hstack([train for train, _ in pairs]), np.hstack([test for _, test in pairs])


def _components(train: np.ndarray, test: np.ndarray) -> Pair:
    """Return the scores on all principal components, which give the voxels' ridge fit from fewer columns."""
    rows, voxels = train.shape
    mean = train.mean(0, dtype=float)
    if voxels <= rows:
        train, test = train - mean, test - mean
    else:
        gram, cross = np.zeros((rows, rows)), np.zeros((len(test), rows))

        def products(span: slice) -> Pair:
            block = train[:, span] - mean[span]
            return block @ block.T, (test[:, span] - mean[span]) @ block.T

        # Every thread holds a Gram matrix of its own, so large ones are made one at a time.
        each = in_threads if gram.size <= _NUMBERS_AT_ONCE else map
        for within, across in each(products, gen_batches(voxels, max(1, _NUMBERS_AT_ONCE // rows))):
            gram += within
            cross += across
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-10 * values[-1]
        vectors, roots = vectors[:, kept], np.sqrt(values[kept])
        train, test = vectors * roots, cross @ vectors / roots
    scale = np.sqrt(train.var(0).sum()) or 1.0
    return train / scale, test / scale


def _predict_by_ridge(features: Pair, train: Cases, test: Cases) -> np.ndarray:
    """Return the held-out predictions of ridge regression, or for classes of logistic regression."""
    penalties, folds = _PENALTIES * len(train), _inner_folds(train)
    if not features[0].shape[1]:
        model = DummyRegressor() if train.classes is None else DummyClassifier()
    elif train.classes is None:
        model = RidgeCV(penalties, cv=folds, scoring="neg_mean_squared_error")
    else:
        model = LogisticRegression(max_iter=300)
        if folds:
            model = GridSearchCV(model, {"C": 1 / penalties[:-1]}, scoring="neg_log_loss", cv=folds, n_jobs=1)
    return replace(test, X=features[1], covariates=None).predict(model.fit(features[0], train.y))


@torch_defaults()
def _predict_by_glm(outcome: Outcome, features: Pair, train: Cases, test: Cases) -> Pair:
    """Return the held-out predictions and log scores of a ridge regression under the family of `outcome`.

    Penalties are tried from the strongest down, each fit starting from the last, and the best log score in the
    inner folds decides.
    """
    design, new_design = (np.column_stack([x, np.ones(len(x))]) for x in features)
    likelihood, y = outcome.likelihood, outcome.coded
    penalties = (_PENALTIES * len(train))[::-1] / likelihood.signal_spread(y) ** 2
    shuffled = KFold(min(_INNER_FOLDS, len(train)), shuffle=True, random_state=0)
    folds = _inner_folds(train) or list(shuffled.split(y))

    def fit(rows: np.ndarray | slice, penalty: float, start: Mode | None) -> Mode:
        precision = np.append(np.full(design.shape[1] - 1, penalty), _INTERCEPT_PRECISION)
        return most_probable(likelihood, y[rows], design[rows], precision, start=start)

    def predict(mode: Any, design: np.ndarray, observed: np.ndarray) -> Pair:
        predictor = torch.tensor(design @ mode.weights)[None, :, None]
        summary = outcome.summarise(predictor, as_latent(likelihood, mode.sites[None]))
        return summary["fitted"][0], replace(outcome, observed=observed).log_density(summary)[0]

    best, best_score, modes = 0, -np.inf, dict[int, Mode]()
    for at, penalty in enumerate(penalties if features[0].shape[1] else ()):
        score = 0.0
        for fold, (fitted, held_out) in enumerate(folds):
            modes[fold] = fit(fitted, penalty, modes.get(fold))
            score += predict(modes[fold], design[held_out], outcome.observed[held_out])[1].sum()
        if score > best_score:
            best, best_score = at, score
        elif at > best + 1:  # the score keeps falling, and weaker penalties are the slowest to fit
            break
    mode = None
    for penalty in penalties[: best + 1]:
        mode = fit(slice(None), penalty, mode)
    return predict(mode, new_design, test.y)


def _inner_folds(train: Cases) -> list[Pair] | None:
    """Return folds for choosing the penalty. With None, ridge uses leave-one-out and logistic its default penalty."""
    classes = 0 if train.classes is None else len(np.unique(train.y))
    if train.units is not None and len(np.unique(train.units)) >= _INNER_FOLDS:
        folds = list(GroupKFold(_INNER_FOLDS).split(train.y, groups=train.units))
        if all(len(np.unique(train.y[part])) >= classes for fold in folds for part in fold):
            return folds
    if not classes or np.unique(train.y, return_counts=True)[1].min() < _INNER_FOLDS:
        return None
    return list(StratifiedKFold(_INNER_FOLDS, shuffle=True, random_state=0).split(train.y, train.y))
