"""A fitted estimator as the plain data that its schema states."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.inference_data import arviz_groups
from pyrogrove.datasets.findings import finding
from pyrogrove.storage.consistency import check_fitted
from pyrogrove.storage.container import read_state, refusing, write_state
from pyrogrove.storage.routing import SCIKIT_LEARNS, requests_of, restore_requests
from pyrogrove.storage.schema import ESTIMATORS, RECORDS, attributes
from pyrogrove.storage.values import Encoder


def write_estimator(estimator: Any, fit: Fit, path: str | os.PathLike[str]) -> Path:
    """An earlier file at `path` stays whole until the new one is. Attributes that a user has added are kept."""
    cls = type(estimator)
    if cls.__name__ not in ESTIMATORS or not cls.__module__.startswith("pyrogrove."):
        raise TypeError(
            f"A {cls.__module__}.{cls.__qualname__} cannot be saved: only pyrogrove's own estimators can."
        )
    held, parameters = dict(vars(estimator)), estimator.get_params(deep=False)
    fitted = {
        name: held.pop(own) for name, own in attributes(ESTIMATORS[cls.__name__]).items() if own in held
    }
    groups = arviz_groups(fit, log_likelihood=True)
    state = {
        "estimator": cls.__name__,
        "parameters": parameters,
        "fitted": fitted,
        "extra": _plain({name: value for name, value in held.items() if name not in parameters}),
        "log_density": _by_row(groups["log_likelihood"]["y"]) if _has_own_family(fit) else None,
    }
    if requests := requests_of(estimator):
        state["requests"] = requests
    return write_state(state, path, groups)


@finding
def unsaved_attributes(names: list[str]) -> str:
    return (
        f"The file lacks the attributes {', '.join(map(repr, names))}, which were added to the estimator and are not "
        "plain data. Set them again after `load`."
    )


def _plain(added: dict[str, Any]) -> dict[str, Any]:
    """Those of the attributes that a file can hold. The others do not cost the user the model."""
    added, kept = {name: x for name, x in added.items() if not SCIKIT_LEARNS.fullmatch(name)}, {}
    for name, value in added.items():
        with suppress(TypeError, RecursionError):
            Encoder().encode(value)
            kept[name] = value
    if lost := [name for name in added if name not in kept]:
        warnings.warn(unsaved_attributes(lost), stacklevel=4)
    return kept


def read_estimator(path: str | os.PathLike[str], class_named: Callable[[str], type]) -> Any:
    """The estimator, once its parts have been found to fit each other."""
    state = read_state(path)
    if not isinstance(state, dict) or str(state.get("estimator")) not in ESTIMATORS:
        raise ValueError(f"{path} was written by pyrogrove, but holds no model.")
    with refusing(path):
        names, extra = attributes(ESTIMATORS[state["estimator"]]), state["extra"]
        fitted = {name: state["fitted"][name] for name in names if name in state["fitted"]}
        if clash := extra.keys() & {*names.values(), *state["parameters"]}:
            raise ValueError(f"it holds {min(clash)} among the added attributes")
        same = state["log_density"] is None or _same_family(fitted["fit"], state["log_density"])
    if not same:
        raise ValueError(
            f"{path} was fitted with another {type(fitted['fit'].outcome.likelihood).__name__} than the class of "
            "that name now states. Restore the class as it was, or fit again."
        )
    with refusing(path):
        check_fitted(fitted, images="model" in names)
        estimator = class_named(state["estimator"])(**state["parameters"])
        vars(estimator).update(extra | {names[name]: value for name, value in fitted.items()})
        restore_requests(estimator, state.get("requests", {}))
    return estimator


def _has_own_family(fit: Fit) -> bool:
    return all(type(fit.outcome.likelihood) is not record.cls for record in RECORDS.values())


def _by_row(log_likelihood: Any) -> np.ndarray:
    return log_likelihood.mean(("chain", "draw")).to_numpy()


def _same_family(fit: Fit, saved: np.ndarray) -> bool:
    """The code of a user's likelihood is not in the file, so check that it still gives the same densities."""
    try:
        return np.allclose(_by_row(fit.log_likelihood()), saved, rtol=1e-6, atol=1e-6, equal_nan=True)
    except KeyError:  # it has other sites
        return False
