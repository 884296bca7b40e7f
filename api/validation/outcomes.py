"""Fit several outcomes to images that are read once."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.features.groupings import with_ids
from pyrogrove.datasets.features.labels import unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.maskers.stacks import take_images
from pyrogrove.datasets.rows.check import row_labels
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.inputs.images import reading_settings, stacked
from pyrogrove.utils.findings import Finding, finding_of, warn
from pyrogrove.validation.cases import takes_images
from pyrogrove.validation.comparison import OutcomeComparison, mark_rows
from pyrogrove.validation.cross_validation import cross_validate


def compare_outcomes(
    estimator: Any, X: Any, Y: Any, *, covariates: Any = None, cv: Any = None, groups: Any = None
) -> OutcomeComparison:
    """Fit each of several outcomes to the same images, which are read once.

    Each outcome gets a model of its own, with its own family, from the rows in which it is not missing.

    Parameters
    ----------
    estimator : estimator or dict of str to estimator
        An unfitted image estimator, which is not changed. For numbers beside classes, give one for each outcome by its
        name. They must then read the images alike.
    X : array-like, DataFrame or list of images
        The images, in any form that the estimator's `fit` takes.
    Y : DataFrame or dict of columns
        A column for each outcome. An outcome may be missing in some rows.
    covariates : DataFrame or array-like of shape (n_rows, n_covariates), default=None
        The covariates, unless they are columns of `X`.
    cv : int or splitter, default=None
        If given, each outcome is also cross-validated, as by `cross_validate`.
    groups : array-like of shape (n_rows,), default=None
        Each row's site, family or subject, which the cross-validation keeps together.

    Returns
    -------
    OutcomeComparison
        The fitted `models` by name. Its `difference` compares two outcomes' effects in each region, and its `report`
        sets them all side by side.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import STGPRegressor, compare_outcomes
    >>> rng = np.random.default_rng(0)
    >>> X, noise = rng.standard_normal((80, 2, 3)), rng.standard_normal((2, 80))
    >>> Y = {"naming": X[:, 0].sum(1) + noise[0], "fluency": X[:, 1].sum(1) + noise[1]}
    >>> model = STGPRegressor(length_scale=1, prior_inclusion=0.5, random_state=0, progress=False)
    >>> table = compare_outcomes(model, X, Y).difference("naming", "fluency", np.array([[1, 1, 1], [2, 2, 2]]))
    >>> np.sign(table[["lower", "upper"]]).values.tolist()
    [[1.0, 1.0], [-1.0, -1.0]]
    """
    Y, covariates, groups = match_rows(X, y=_as_frame(Y), covariates=covariates, groups=groups)
    if len(Y.columns) < 2 or Y.columns.astype(str).has_duplicates:
        raise ValueError(f"Y needs two or more outcomes with different names; got {list(Y.columns)}.")
    models = _estimators(estimator, Y := Y.rename(columns=str))
    first = next(iter(models.values()))
    given, table = split_frame(X, covariates, first.image_columns)
    table = with_ids(None if table is None else pd.DataFrame(table), X, Y)
    measured = {name: np.flatnonzero(Y[name].notna()) for name in models}
    for name, model in models.items():  # reading the images can take minutes
        with about_outcome(name), warnings.catch_warnings(action="ignore"):
            model._read_outcome(
                unify_spellings(Y[name].iloc[measured[name]], "the outcome"), len(measured[name])
            )
    images, validations = stacked(first, given), {}
    for what, part in (("Y", Y), ("`covariates`", table), ("`groups`", groups)):
        if part is not None and len(part) != len(images):
            raise ValueError(f"X has {len(images)} rows, but {what} has {len(part)}.")
    labels = row_labels(len(Y), X, table, Y)
    study = joblib.hash(Y)  # the models of another call must not seem to share these rows
    for name, rows in measured.items():
        own = images if len(rows) == len(Y) else take_images(images, rows)
        y = Y[name].set_axis(labels).iloc[rows]
        keywords = {} if table is None else {"covariates": table.set_axis(labels).iloc[rows]}
        with about_outcome(name):
            mark_rows(models[name].fit(own, y, **keywords), np.array([f"{study} {row}" for row in rows]))
            if cv is not None:
                units = None if groups is None else np.asarray(groups)[rows]
                validations[name] = cross_validate(models[name], own, y, cv=cv, groups=units, **keywords)
    return OutcomeComparison(models, validations)


def _as_frame(Y: Any) -> pd.DataFrame:
    """Join a dictionary's series in the order of the longest, since pandas would sort their ids."""
    if not isinstance(Y := as_pandas(Y), pd.DataFrame | Mapping):
        raise ValueError("Y must be a data frame or a dictionary, with a named column for each outcome.")
    indices = [x.index for _, x in Y.items() if isinstance(x, pd.Series)]
    longest = max(indices, key=len, default=None)
    if longest is not None and not all(index.isin(longest).all() for index in indices):
        raise ValueError(
            "No series of Y has every id, so their order is unknown. Give a data frame with a row for each image."
        )
    return pd.DataFrame(Y, longest)


def _estimators(estimator: Any, Y: pd.DataFrame) -> dict[str, Any]:
    """Return a copy for each outcome, with a checkpoint of its own."""
    given = estimator if isinstance(estimator, Mapping) else dict.fromkeys(Y.columns, estimator)
    if set(given) != set(Y.columns):
        raise ValueError(f"Give an estimator for each of {list(Y.columns)}; got one for {list(given)}.")
    if not all(map(takes_images, given.values())):
        raise ValueError("Outcomes are compared by their regions, so this needs an image estimator.")
    if len({joblib.hash((reading_settings(x), x.image_columns)) for x in given.values()}) > 1:
        raise ValueError(
            "The images are read once, so the estimators need the same `mask`, `voxel_mm`, `mesh` and so on."
        )
    models = {name: clone(given[name]) for name in Y.columns}
    for number, model in enumerate(models.values(), 1):
        model.checkpoint = model.checkpoint and f"{model.checkpoint}.outcome{number}"
    return models


@contextmanager
def about_outcome(name: str) -> Iterator[None]:
    """Name the outcome in the warnings and the refusals of a block."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
    except ValueError as error:
        raise ValueError(f"For the outcome {name!r}: {error}") from error
    finally:
        for found, category in {finding_of(x): x.category for x in caught}.items():
            warn(Finding(f"For the outcome {name!r}: {found}", found.kind, found.facts), category)
